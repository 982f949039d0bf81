"""Runs: stretches of a directory's files and links, the unit of work and of the index.

A run is kept as three strings of bytes, so that finding it unchanged costs one `lstat` an entry
and one comparison, and so that it is cheap to store and to send to a helper.
"""

import errno
import os
import resource
import stat
import time
from contextlib import suppress
from itertools import starmap

from vinecache.naming.algorithms import constructor
from vinecache.naming.files import SMALL, examine, refusal
from vinecache.naming.listing import HEAD, Kind, encode_entry, split_entries
from vinecache.naming.stamps import (
    LOCAL,
    NETWORK,
    NO_STAMP,
    READ,
    STAMP,
    UNTRUSTED,
    WRITEBACK,
    clock,
    has_passed,
    has_writer,
    revalidated,
    stamp_fields,
    wait_out,
)

LENGTH = 256

# Names joined by "/", their stamps, their encoded entries, bytes in regular files, regular files.
# Stamps and entries are empty if nothing is known. The last two are -1 until it has been checked.
Run = tuple[bytes, bytes, bytes, int, int]

_FILE, _EXECUTABLE = int(Kind.FILE), int(Kind.EXECUTABLE)
_UNKNOWN = (NO_STAMP, HEAD.pack(0, 0, 0))


def new_run(names: list[bytes], known: dict[bytes, tuple[bytes, bytes]]) -> Run:
    """An unchecked run, with whatever stamps and entries are known of these names."""
    if not known or known.keys().isdisjoint(names):
        return b"/".join(names), b"", b"", -1, -1
    stamps, entries = zip(*[known.get(name, _UNKNOWN) for name in names], strict=True)
    return b"/".join(names), b"".join(stamps), b"".join(entries), -1, -1


def take_apart(run: Run) -> dict[bytes, tuple[bytes, bytes]]:
    """Name -> stamp and encoded entry."""
    names, stamps, entries, _, _ = run
    if not stamps:
        return {}
    each = [stamps[start : start + STAMP.size] for start in range(0, len(stamps), STAMP.size)]
    return dict(zip(names.split(b"/"), zip(each, split_entries(entries), strict=True), strict=True))


def complete(run: Run, found: dict[bytes, tuple[bytes, bytes]], size: int) -> Run:
    """The run with the large files that `check` left out."""
    names, stamps, entries, _, _ = new_run(run[0].split(b"/"), take_apart(run) | found)
    return names, stamps, entries, run[3] + size, run[4] + len(found)


def check(
    path: bytes, run: Run, algorithm: str, storage: int, patience: float
) -> tuple[Run, list[bytes], int] | None:
    """None if the run is up to date. Else the new one, the large files that it lacks, which are
    better shared out on their own, and the bytes hashed."""
    directory = os.open(path, os.O_PATH | os.O_DIRECTORY)
    try:
        names = run[0].split(b"/")
        if not run[1] or storage == UNTRUSTED:
            return _read(directory, path, names, {}, algorithm, storage, patience)
        look = _network_lstat if storage == NETWORK else os.lstat
        try:
            infos = [look(name, dir_fd=directory) for name in names]
        except OSError:  # Reading them says which, and why.
            return _read(directory, path, names, {}, algorithm, storage, patience)
        stamps = list(starmap(STAMP.pack, map(stamp_fields, infos)))
        if run[3] >= 0 and b"".join(stamps) == run[1]:
            return None
        unchanged = {
            name: (stamp, entry, info)
            for (name, (old, entry)), stamp, info in zip(
                take_apart(run).items(), stamps, infos, strict=True
            )
            if stamp == old
        }
        return _read(directory, path, names, unchanged, algorithm, storage, patience)
    finally:
        os.close(directory)


def _network_lstat(name: bytes, *, dir_fd: int) -> os.stat_result:
    info = os.lstat(name, dir_fd=dir_fd)
    return revalidated(name, dir_fd, os.O_NOFOLLOW) if stat.S_ISREG(info.st_mode) else info


def _read(
    directory: int,
    path: bytes,
    names: list[bytes],
    unchanged: dict[bytes, tuple[bytes, bytes, os.stat_result]],
    algorithm: str,
    storage: int,
    patience: float,
) -> tuple[Run, list[bytes], int]:
    # This loop is most of the cost of a cold tree, so it is written out flat.
    hasher, pack, head, flags = constructor(algorithm), STAMP.pack, HEAD.pack, READ | os.O_NOFOLLOW
    stamps, entries, large = [], [], []
    size = files = hashed = 0
    now, began = clock(), time.time_ns()
    blocks, cold = _blocks_read(), False
    for position, name in enumerate(names):
        if name in unchanged:
            stamp, entry, info = unchanged[name]
            stamps.append(stamp)
            entries.append(entry)
            if stat.S_ISREG(info.st_mode):
                size += info.st_size
                files += 1
            continue
        if position % 16 == 1 and not cold and (cold := _blocks_read() > blocks):
            _read_ahead(directory, [each for each in names[position:] if each not in unchanged])
        try:
            descriptor = os.open(name, flags, dir_fd=directory)
        except OSError as error:
            stamp, entry = _link(path + b"/" + name, error, storage)
            stamps.append(stamp)
            entries.append(entry)
            continue
        try:
            mode, _, length, _, ctime = fields = stamp_fields(os.fstat(descriptor))
            if not stat.S_ISREG(mode):  # It was when the directory was listed.
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
            if length > SMALL:
                large.append(name)
                stamps.append(NO_STAMP)
                entries.append(_UNKNOWN[1])
                continue
            settled = has_passed(ctime, now, storage)
            if storage == LOCAL and ctime + WRITEBACK >= now:
                if not settled and ctime <= began:  # So all the waits of a run end in one tick.
                    settled, now = wait_out(ctime, storage, patience), clock()
                settled = settled and has_writer(descriptor) is False
            data = os.read(descriptor, length + 1)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fsdecode(path + b"/" + name)) from None
        finally:
            os.close(descriptor)
        if len(data) == length:
            digest = hasher(data).digest()
        else:
            digest, length, _, _ = examine(path + b"/" + name, algorithm, UNTRUSTED, os.O_NOFOLLOW)
            settled = False
        stamps.append(pack(*fields) if settled else NO_STAMP)
        kind = _EXECUTABLE if mode & stat.S_IXUSR else _FILE
        entries.append(head(kind, len(name), len(digest)) + name + digest)
        hashed += length
        files += 1
    run = (b"/".join(names), b"".join(stamps), b"".join(entries), size + hashed, files)
    return run, large, hashed


def _blocks_read() -> int:
    """By this thread so far, from storage and not from the page cache."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock


def _read_ahead(directory: int, names: list[bytes]) -> None:
    """Ask the disk for all these files at once, rather than wait for each in turn."""
    for name in names:
        with suppress(OSError):
            descriptor = os.open(name, READ | os.O_NOFOLLOW, dir_fd=directory)
            try:
                if os.fstat(descriptor).st_size <= SMALL:  # Others may be in the index.
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


def _link(path: bytes, error: OSError, storage: int) -> tuple[bytes, bytes]:
    """The stamp and entry of what could not be opened, if that is because it is a link."""
    now, info = clock(), os.lstat(path)
    if stat.S_ISREG(info.st_mode):
        raise OSError(error.errno, error.strerror, os.fsdecode(path))
    if not stat.S_ISLNK(info.st_mode):
        raise refusal(path, info.st_mode)
    settled = has_passed(info.st_ctime_ns, now, storage)
    entry = encode_entry(os.path.basename(path), Kind.LINK, os.readlink(path))
    return STAMP.pack(*stamp_fields(info)) if settled else NO_STAMP, entry
