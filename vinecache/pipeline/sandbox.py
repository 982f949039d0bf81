"""A run's folder, and the private copies that steps work on there."""

import contextlib
import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from vinecache.errors import ChangedError
from vinecache.naming import stamps
from vinecache.naming.files import hash_file
from vinecache.naming.names import Cachename
from vinecache.naming.scan import scan_tree
from vinecache.pipeline.hashes import ALGORITHM
from vinecache.settings import StrPath
from vinecache.store import scratch
from vinecache.store.objects import footprint

_FOLDER_LABEL = "vinecache-pipeline"
_LEAST_HOLE = 1 << 20


class Look(NamedTuple):
    stamp: bytes  # Any change shows in it, once the clock has passed `ctime`.
    size: int  # On disk.
    ctime: int  # The newest.


def copy_checked(content: bytes | StrPath, destination: str, name: str) -> None:
    """It is the copy that is checked, so a step reads exactly the bytes of that name."""
    expected = Cachename.parse(name)
    try:
        if isinstance(content, bytes):
            with open(destination, "wb") as stream:
                stream.write(content)
        elif expected.kind == "dir":
            shutil.copytree(content, destination, symlinks=True, copy_function=_copy_member)
        else:
            _copy_file(content, destination)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        raise ChangedError from error
    if expected.kind == "dir":
        _unlock(destination)
    elif expected.executable:
        os.chmod(destination, 0o755)
    if not holds(destination, name):
        raise ChangedError


def holds(path: str, name: str) -> bool:
    """By reading all of it."""
    expected = Cachename.parse(name)
    if expected.kind == "dir":
        return scan_tree(path, ALGORITHM).name == expected
    return hash_file(path, ALGORITHM)[0].hex() == expected.hex


def _copy_member(source: str, destination: str) -> None:
    _copy_file(source, destination)
    shutil.copymode(source, destination)


def _copy_file(source: StrPath, destination: str) -> None:
    """Holes stay holes: a sparse file may be far larger than the disk."""
    info = os.stat(source)
    if info.st_size - info.st_blocks * 512 < _LEAST_HOLE:
        shutil.copyfile(source, destination)
        return
    with open(source, "rb", 0) as reader, open(destination, "wb", 0) as writer:
        writer.truncate(info.st_size)
        for start, end in _extents(reader.fileno()):
            writer.seek(start)
            while sent := os.sendfile(writer.fileno(), reader.fileno(), start, end - start):
                start += sent


def _extents(descriptor: int) -> Iterator[tuple[int, int]]:
    end = 0
    try:
        while True:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
            end = os.lseek(descriptor, start, os.SEEK_HOLE)
            yield start, end
    except OSError as error:
        if error.errno != errno.ENXIO:  # No more data.
            raise


def everything_in(path: str) -> list[str]:
    """The path itself and all below it."""
    walk = os.walk(path)
    return [path] + [f"{top}/{name}" for top, folders, files in walk for name in folders + files]


def look(path: str) -> Look:
    """At a copy and all below it."""
    info = os.lstat(path)
    if not stat.S_ISDIR(info.st_mode):
        return Look(stamps.stamp_of(info), footprint(info.st_size), info.st_ctime_ns)
    found = list(map(os.lstat, everything_in(path)))
    size = footprint(sum(info.st_size for info in found), len(found))
    stamp = b"".join(sorted(map(stamps.stamp_of, found)))
    return Look(stamp, size, max(info.st_ctime_ns for info in found))


def _unlock(path: str) -> None:
    mode = os.lstat(path).st_mode
    if stat.S_ISDIR(mode):
        os.chmod(path, mode | 0o700)
        for name in os.listdir(path):
            _unlock(f"{path}/{name}")
    elif stat.S_ISREG(mode) and os.lstat(path).st_nlink == 1:
        os.chmod(path, mode | 0o600)


def new_folder() -> str:
    """For one run's jobs. Its name tells other runs whose it is."""
    folder = scratch.Scratch(tempfile.gettempdir()).new_path(_FOLDER_LABEL)
    os.mkdir(folder, 0o700)
    return folder


def clear_abandoned() -> None:
    """The folders of this user's runs that were killed."""
    with contextlib.suppress(OSError):
        for path, label in scratch.Scratch(tempfile.gettempdir()).contents():
            ours = label == _FOLDER_LABEL and os.lstat(path).st_uid == os.geteuid()
            if ours and scratch.is_abandoned(path):
                remove(path)


def remove(folder: str) -> None:
    with contextlib.suppress(OSError):  # A step may have left a process that still writes there.
        scratch.remove(folder)
