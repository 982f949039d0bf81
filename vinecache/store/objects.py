"""Files and listings under their content names.

An object appears by one link or rename, after it was checked. It is *sealed*: read-only, with one
fixed mtime. Any write breaks the seal, so one `stat` shows whether it can be handed out.
"""

import contextlib
import errno
import functools
import itertools
import os
import stat
from collections.abc import Iterator

from vinecache.errors import ChangedError, VinecacheError
from vinecache.naming.algorithms import digest_of, new_hasher
from vinecache.naming.files import hash_file
from vinecache.naming.listing import Entry, Kind, decode, listing_digest
from vinecache.naming.names import Cachename
from vinecache.store.scratch import Scratch, names_in, remove

SEAL_NS = 946_684_800 * 10**9  # 2000-01-01. One time for all, so that `make` sees no order.
SEAL_TIMES = (SEAL_NS, SEAL_NS)
SEALED_MODES = (stat.S_IFREG | 0o400, stat.S_IFREG | 0o500)  # Indexed by "executable".
BLOCK = 4096
SHARDS = "0123456789abcdef"
CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
NO_LINK = (errno.EXDEV, errno.EMLINK, errno.EPERM, errno.ENOTSUP)

# ext4 allows 65,000 links to a file. Every sandbox multiplies ours, and at the limit TaskVine
# silently makes symlinks instead. So a small object that has many links is replaced by a copy.
_MAX_LINKS = 100
_SMALL = 1 << 20
_CHUNK = 1 << 20

AnyPath = str | bytes


class Missing(VinecacheError):
    """The store does not hold this name, or held a damaged copy."""

    def __init__(self, name: Cachename) -> None:
        super().__init__(f"{name}: not in the store")
        self.name = name


def mismatch(subject: object, expected: Cachename, actual: Cachename) -> ChangedError:
    return ChangedError(f"{subject}: expected {expected} but got {actual}; nothing was kept")


def footprint(size: int, files: int = 1) -> int:
    """At most this much disk is taken by so many files."""
    return size + files * BLOCK


def member_name(algorithm: str, entry: Entry) -> Cachename:
    kind = "dir" if entry.kind is Kind.DIRECTORY else "file"
    return Cachename(kind, algorithm, entry.value.hex(), entry.kind is Kind.EXECUTABLE)


def is_sealed(info: os.stat_result, executable: bool) -> bool:
    return info.st_mtime_ns == SEAL_NS and info.st_mode == SEALED_MODES[executable]


def seal(file: int | AnyPath, executable: bool) -> None:
    os.chmod(file, stat.S_IMODE(SEALED_MODES[executable]))
    os.utime(file, ns=SEAL_TIMES)


def write_all(descriptor: int, data: bytes | bytearray | memoryview) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


def write_sealed(path: AnyPath, data: bytes | memoryview, executable: bool) -> None:
    descriptor = os.open(path, CREATE, 0o500 if executable else 0o400)
    try:
        write_all(descriptor, data)
        os.utime(descriptor, ns=SEAL_TIMES)
    finally:
        os.close(descriptor)


def copy_out(source: AnyPath, destination: AnyPath, name: Cachename, private: bool) -> None:
    """Copy an object to a new file: sealed, or with the mode and mtime of any new file."""
    with open(source, "rb", buffering=0) as stream:
        mode = (0o777 if name.executable else 0o666) if private else 0o600
        descriptor = os.open(destination, CREATE, mode)
        try:
            copy_with_holes(stream.fileno(), descriptor)
            if not private:
                seal(descriptor, name.executable)
        finally:
            os.close(descriptor)
        if not is_sealed(os.fstat(stream.fileno()), name.executable):
            os.unlink(destination)
            raise Missing(name)


def copy_with_holes(source: int, destination: int) -> None:
    info = os.fstat(source)
    start, end = 0, info.st_size
    sparse = info.st_blocks * 512 + _CHUNK < info.st_size
    while start < info.st_size:
        if sparse:
            try:
                start = os.lseek(source, start, os.SEEK_DATA)
            except OSError as error:
                if error.errno != errno.ENXIO:
                    raise
                os.ftruncate(destination, info.st_size)  # It ends with a hole.
                return
            end = os.lseek(source, start, os.SEEK_HOLE)
            os.lseek(destination, start, os.SEEK_SET)
        if not (sent := os.sendfile(destination, source, start, end - start)):
            return
        start += sent


def _is_empty(name: Cachename) -> bool:
    """Such a file is never linked: most inputs have one, and a `touch` would reach them all."""
    return name.hex == _hex_of_nothing(name.basis)


@functools.cache
def _hex_of_nothing(algorithm: str) -> str:
    return digest_of(algorithm, b"").hex()


def object_path(directory: str, name: Cachename) -> str:
    return f"{directory}/{name.hex[0]}/{name}"


def read_listing(directory: str, algorithm: str, digest: bytes) -> bytes | None:
    """A listing is hashed whenever it is read."""
    try:
        with open(
            object_path(directory, Cachename("dir", algorithm, digest.hex())), "rb", 0
        ) as stream:
            data = stream.read()
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        return None
    return data if listing_digest(algorithm, data) == digest else None


class Objects:
    def __init__(self, directory: str, scratch: Scratch) -> None:
        self.directory = directory
        self.scratch = scratch

    def path(self, name: Cachename) -> str:
        return object_path(self.directory, name)

    def paths(self) -> Iterator[str]:
        for shard in SHARDS:
            for name in names_in(f"{self.directory}/{shard}"):
                yield f"{self.directory}/{shard}/{name}"

    def digests(self, most: int) -> set[str] | None:
        """The hex of every object, or None if one shard suggests that there are over `most`."""
        sample = most // len(SHARDS)
        with os.scandir(f"{self.directory}/{SHARDS[0]}") as shard:
            if next(itertools.islice(shard, sample, None), None):
                return None
        return {path.removesuffix("-x").rpartition("-")[2] for path in self.paths()}

    def sealed(self, name: Cachename) -> os.stat_result | None:
        """The object's status, if it is there and its seal is whole."""
        try:
            info = os.lstat(self.path(name))
        except FileNotFoundError:
            return None
        return info if is_sealed(info, name.executable) else None

    def rehash(self, name: Cachename) -> int | None:
        """The file's size if its bytes match its name. If they do not, it is dropped."""
        with contextlib.suppress(FileNotFoundError):
            if self.sealed(name):
                digest, size = hash_file(self.path(name), name.basis)
                if digest.hex() == name.hex:
                    return size
            remove(self.path(name))
        return None

    def listing(self, algorithm: str, digest: bytes) -> bytes | None:
        return read_listing(self.directory, algorithm, digest)

    def members(self, tree: Cachename, seen: set[Cachename]) -> Iterator[Cachename]:
        """The tree and all below it, as far as its listings are here, leaving out what was seen."""
        pending = [tree]
        while pending:
            name = pending.pop()
            if name in seen:
                continue
            seen.add(name)
            yield name
            if name.kind == "dir" and (data := self.listing(name.basis, bytes.fromhex(name.hex))):
                entries = decode(data, name.basis)
                pending += [member_name(name.basis, e) for e in entries if e.kind is not Kind.LINK]

    def add_data(self, name: Cachename, data: bytes) -> None:
        """Store bytes that the caller has hashed."""
        with self.scratch.path() as path:
            write_sealed(path, data, name.executable)
            os.rename(path, self.path(name))

    def add_copy(
        self, source: AnyPath, algorithm: str, executable: bool, expect: Cachename | None
    ) -> tuple[Cachename, int]:
        """Copy a file in, hashing the very bytes that are written."""
        hasher, size = new_hasher(algorithm), 0
        with self.scratch.path() as path:
            with open(source, "rb", 0) as stream, open(path, "xb", 0) as copy:
                before = os.fstat(stream.fileno())
                while chunk := stream.read(_CHUNK):
                    hasher.update(chunk)
                    write_all(copy.fileno(), chunk)
                    size += len(chunk)
                after = os.fstat(stream.fileno())
                seal(copy.fileno(), executable)
            name = Cachename("file", algorithm, hasher.hexdigest(), executable)
            if expect and name != expect:
                raise mismatch(os.fsdecode(source), expect, name)
            if not expect and before.st_mtime_ns != after.st_mtime_ns:
                raise ChangedError(f"{os.fsdecode(source)}: changed while it was being stored")
            self.commit(path, name)
        return name, size

    def commit(self, path: AnyPath, name: Cachename) -> bool:
        """Make a checked and sealed file the object. False if an equal one is there already."""
        if _is_empty(name):
            if is_new := not self.sealed(name):
                self._replace(path, name, link=False)
            return is_new
        try:
            os.link(path, self.path(name))
            return True
        except FileExistsError:
            if (info := self.sealed(name)) and info.st_size == os.lstat(path).st_size:
                return False
        except OSError as error:
            if error.errno not in NO_LINK:
                raise
        self._replace(path, name, link=True)
        return True

    def _replace(self, source: AnyPath, name: Cachename, link: bool) -> None:
        with self.scratch.path() as path:
            if link:
                link_or_copy(source, path, name)
            else:
                copy_out(source, path, name, private=False)
            if os.path.isdir(self.path(name)):
                remove(self.path(name))
            os.rename(path, self.path(name))

    def take(self, name: Cachename, source: "Objects") -> bool:
        """Get one object from another store."""
        with contextlib.suppress(FileNotFoundError, Missing):
            if source.sealed(name):
                self.commit(source.path(name), name)
                return True
        return False

    def place(self, name: Cachename, destination: AnyPath, private: bool) -> int | None:
        """Put one file at `destination`, and give its size; None if it is absent or damaged."""
        if not (info := self.sealed(name)):
            return None
        path = self.path(name)
        try:
            if private:
                copy_out(path, destination, name, private=True)
            elif _is_empty(name):
                write_sealed(destination, b"", name.executable)
            else:
                if info.st_nlink >= _MAX_LINKS and info.st_size <= _SMALL:
                    self._replace(path, name, link=False)
                link_or_copy(path, destination, name)
        except (FileNotFoundError, Missing):
            if not os.path.isdir(os.path.dirname(os.path.abspath(destination))):
                raise
            return None
        return info.st_size


def link_or_copy(source: AnyPath, destination: AnyPath, name: Cachename) -> None:
    try:
        os.link(source, destination)
    except OSError as error:
        if error.errno not in NO_LINK:
            raise
        copy_out(source, destination, name, private=False)


def check_data(name: Cachename, data: bytes | memoryview) -> None:
    if (actual := digest_of(name.basis, data).hex()) != name.hex:
        raise mismatch("received bytes", name, name._replace(hex=actual))
