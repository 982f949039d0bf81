"""One output of a task: taking a copy of it, and giving the user a copy back."""

import os
import stat
from contextlib import suppress
from typing import NamedTuple

from vinecache.errors import VinecacheError
from vinecache.naming.algorithms import digest_of
from vinecache.naming.names import Cachename
from vinecache.settings import StrPath
from vinecache.store.objects import write_all
from vinecache.store.scratch import remove
from vinecache.store.store import Store

INLINE_LIMIT = 16 << 10


class Output(NamedTuple):
    name: Cachename  # Of its content.
    size: int
    data: bytes | None  # None if it is in the store.


def keep(source: bytes | StrPath, store: Store, algorithm: str) -> Output:
    executable = False
    if not isinstance(source, bytes):
        info = os.stat(source)
        if stat.S_ISDIR(info.st_mode):
            name = store.add_path(source, algorithm)
            return Output(name, store.tree(name).size, None)
        if not stat.S_ISREG(info.st_mode):
            raise VinecacheError(f"{os.fspath(source)}: is neither a file nor a directory")
        if info.st_size > INLINE_LIMIT:
            return Output(store.add_path(source, algorithm), info.st_size, None)
        executable = bool(info.st_mode & stat.S_IXUSR)
        source = _read(source)
    if len(source) > INLINE_LIMIT:
        return Output(store.add_bytes(source, algorithm, executable), len(source), None)
    name = Cachename("file", algorithm, digest_of(algorithm, source).hex(), executable)
    return Output(name, len(source), source)


def restore(output: Output, destination: str, store: Store) -> None:
    """The destination never holds a part of the output: the copy is made beside it."""
    present = _status(destination)
    if present and stat.S_ISLNK(present.st_mode):  # TaskVine writes through a link, too.
        destination = os.path.realpath(destination)
        present = _status(destination)
    if present and _is_copy(output, destination, present):
        os.utime(destination)
        return
    is_tree = output.name.kind == "dir"
    if present and stat.S_ISDIR(present.st_mode) and not is_tree:
        raise VinecacheError(f"{destination}: is a directory, but the output is a file")
    if present and not (stat.S_ISDIR(present.st_mode) or stat.S_ISREG(present.st_mode)):
        raise VinecacheError(f"{destination}: is neither a file nor a directory")
    destination = destination.rstrip(os.sep)
    folder = os.path.dirname(destination)
    if folder and not present and not os.access(folder, os.F_OK):
        os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".vinecache-{os.urandom(8).hex()}")
    try:
        if output.data is None:
            store.materialise(output.name, draft, private=True)
        else:
            write_new(draft, output.data, output.name.executable)
        if present and is_tree:
            os.rename(destination, f"{draft}.old")
        os.rename(draft, destination)
    except BaseException:
        with suppress(OSError):
            remove(draft)
        raise
    if present and is_tree:
        with suppress(OSError):
            remove(f"{draft}.old")


def _is_copy(output: Output, path: str, info: os.stat_result) -> bool:
    """Reading a small file is much quicker than replacing it."""
    wanted = stat.S_IFREG | 0o600 | (stat.S_IXUSR if output.name.executable else 0)
    return (
        output.data is not None
        and (info.st_size, info.st_nlink, info.st_mode & ~0o077) == (output.size, 1, wanted)
        and _read(path) == output.data
    )


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _read(path: StrPath) -> bytes:
    with open(path, "rb", buffering=0) as stream:
        return stream.readall()


def write_new(path: str, data: bytes, executable: bool) -> None:
    mode = 0o777 if executable else 0o666
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        write_all(descriptor, data)
    finally:
        os.close(descriptor)
