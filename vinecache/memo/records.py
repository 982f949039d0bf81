"""Small checksummed files by key. Writers meet only through rename, so NFS is as safe as a disk."""

import os
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from vinecache.errors import VinecacheError
from vinecache.store.objects import write_all

BLOCK = 4096

_TOUCH_AFTER = 3600  # Seconds. The time of last use is a file's mtime, and need not be exact.
_ABANDONED_AFTER = 24 * 3600


class Stored(NamedTuple):
    used: float
    size: int  # On disk.
    key: str


def on_disk(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


class Records:
    def __init__(self, root: str) -> None:
        self._root = root

    def read(self, key: str, use: bool = True) -> bytes | None:
        """None if there is no such record, or it is torn or unreadable."""
        try:
            descriptor = os.open(self._path(key), os.O_RDONLY)
            try:
                info = os.fstat(descriptor)
                data = os.read(descriptor, info.st_size)
                if use and info.st_mtime < time.time() - _TOUCH_AFTER:
                    with suppress(OSError):
                        os.utime(descriptor)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        payload = data[4:]
        return payload if data[:4] == _checksum(key, payload) else None

    def write(self, key: str, payload: bytes) -> None:
        path = self._path(key)
        draft = f"{path}.{os.urandom(8).hex()}"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            descriptor = os.open(draft, flags, 0o600)
        except FileNotFoundError:
            for folder in (self._root, os.path.dirname(path)):
                os.makedirs(folder, 0o700, exist_ok=True)
            descriptor = os.open(draft, flags, 0o600)
        try:
            try:
                write_all(descriptor, _checksum(key, payload) + payload)
            finally:
                os.close(descriptor)
            os.rename(draft, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise

    def has(self, key: str) -> bool:
        return os.access(self._path(key), os.F_OK)

    def touch(self, key: str) -> bool:
        try:
            os.utime(self._path(key))
        except OSError:
            return False
        return True

    def remove(self, key: str) -> bool:
        try:
            os.unlink(self._path(key))
        except FileNotFoundError:
            return False
        return True

    def __iter__(self) -> Iterator[str]:
        return (entry.name for entry in self._entries() if entry.name.isalnum())

    def survey(self) -> list[Stored]:
        """Every record, least recently used first. Removes the drafts of writers that died."""
        found = []
        for entry in self._entries():
            with suppress(FileNotFoundError):
                info = entry.stat()
                if entry.name.isalnum():
                    found.append(Stored(info.st_mtime, on_disk(info.st_size), entry.name))
                elif info.st_mtime < time.time() - _ABANDONED_AFTER:
                    os.unlink(entry.path)
        return sorted(found)

    def shrink(self, survey: list[Stored], limit: int) -> list[Stored]:
        """Removes the least recently used until the rest fit, and returns those removed."""
        excess = sum(record.size for record in survey) - limit
        removed = []
        for record in survey:
            if excess <= 0:
                break
            self.remove(record.key)
            removed.append(record)
            excess -= record.size
        return removed

    def _entries(self) -> Iterator[os.DirEntry[str]]:
        for shard in _scan(self._root):
            yield from (entry for entry in _scan(shard.path) if entry.is_file())

    def _path(self, key: str) -> str:
        if not key.isalnum():
            raise VinecacheError(f"{key[:160]!r} is not a key")
        return f"{self._root}/{key[:2]}/{key}"


def _scan(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _checksum(key: str, payload: bytes) -> bytes:
    return zlib.crc32(payload, zlib.crc32(key.encode())).to_bytes(4)
