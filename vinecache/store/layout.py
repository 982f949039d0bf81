"""Making a directory equal to a tree: building, checking and patching are one walk."""

import os
import stat
from collections.abc import Callable, Sequence

from vinecache.errors import VinecacheError
from vinecache.naming.listing import Entry, Kind, decode
from vinecache.naming.names import Cachename
from vinecache.naming.tree import MAX_DEPTH
from vinecache.store.objects import (
    SEAL_NS,
    SEAL_TIMES,
    SEALED_MODES,
    Missing,
    Objects,
    footprint,
    member_name,
)
from vinecache.store.scratch import remove

_MODES = {Kind.FILE: SEALED_MODES[False], Kind.EXECUTABLE: SEALED_MODES[True]}
_DIRECTORY_MODE = stat.S_IFDIR | 0o700


def seal_directory(path: bytes) -> None:
    """Any entry that is added, removed or renamed afterwards moves the directory's mtime."""
    os.chmod(path, stat.S_IMODE(_DIRECTORY_MODE))
    os.utime(path, ns=SEAL_TIMES)


def _is_sealed_directory(path: bytes) -> bool:
    info = os.lstat(path)
    return info.st_mtime_ns == SEAL_NS and info.st_mode & ~stat.S_ISGID == _DIRECTORY_MODE


class Layout:
    """One walk. Afterwards `missing` says where files are lacking, and `size` sums the others."""

    def __init__(
        self,
        objects: Objects,
        tree: Cachename,
        listing: Callable[[bytes], bytes | None],
        sources: Sequence[Objects] = (),
        private: bool = False,
    ) -> None:
        self._objects = objects
        self._tree = tree
        self._listing = listing
        self._sources = sources
        self._private = private
        self._unsealed: list[bytes] = []
        self.missing: dict[Cachename, list[bytes]] = {}
        self.size = 0
        self.taken_bytes = 0  # Added to the store from `sources`.

    def fill(self, path: str, was: Cachename | None = None) -> None:
        """Lay the tree out at `path`, which is free, or holds what was once the tree `was`."""
        old = bytes.fromhex(was.hex) if was else None
        self._directory(os.fsencode(path), bytes.fromhex(self._tree.hex), old, 0)

    def place(self, name: Cachename, path: bytes) -> bool:
        size = self._objects.place(name, path, self._private)
        if size is None:
            for source in self._sources:
                if self._objects.take(name, source):
                    size = self._objects.place(name, path, self._private)
                    self.taken_bytes += footprint(size or 0)
                    break
            if size is None:
                return False
        self.size += size
        return True

    def seal(self) -> None:
        if not self._private:
            for path in self._unsealed:
                seal_directory(path)

    def _directory(self, path: bytes, digest: bytes, was: bytes | None, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise VinecacheError(f"{self._tree}: nested deeper than {MAX_DEPTH} directories")
        if (data := self._listing(digest)) is None:
            raise Missing(self._tree)
        entries = decode(data, self._tree.basis)
        old = None
        if was and _is_sealed_directory(path):
            if was == digest:
                old = entries
            elif earlier := self._objects.listing(self._tree.basis, was):
                old = decode(earlier, self._tree.basis)
        children: dict[bytes, tuple[bytes, bytes]] = {}
        if old is None:
            if was:
                remove(path)
            os.mkdir(path)
            lacking = entries
        else:
            lacking, children = self._keep_unchanged(path, entries, old)
        if lacking or old is not entries:
            self._unsealed.append(path)
        prefix = path + b"/"
        for entry in lacking:
            if entry.kind is Kind.LINK:
                os.symlink(entry.value, prefix + entry.name)
            elif entry.kind is Kind.DIRECTORY:
                self._directory(prefix + entry.name, entry.value, None, depth + 1)
            else:
                name = member_name(self._tree.basis, entry)
                if name in self.missing or not self.place(name, prefix + entry.name):
                    self.missing.setdefault(name, []).append(prefix + entry.name)
        for child, (now, before) in children.items():
            if not _is_sealed_directory(prefix + child):
                self._unsealed.append(path)
            self._directory(prefix + child, now, before, depth + 1)

    def _keep_unchanged(
        self, path: bytes, entries: list[Entry], old: list[Entry]
    ) -> tuple[list[Entry], dict[bytes, tuple[bytes, bytes]]]:
        """Remove what is stale or damaged. Gives what is lacking, and the directories to enter."""
        lacking: list[Entry] = []
        children: dict[bytes, tuple[bytes, bytes]] = {}
        if old is not entries:
            stale = {entry.name: entry for entry in set(old).difference(entries)}
            unchanged = set(old).intersection(entries)
            for entry in entries:
                if entry in unchanged:
                    continue
                before = stale.get(entry.name)
                if before and before.kind is entry.kind is Kind.DIRECTORY:
                    children[entry.name] = entry.value, stale.pop(entry.name).value
                else:
                    lacking.append(entry)
            for name in stale:
                remove(path + b"/" + name)
            entries = [entry for entry in entries if entry in unchanged]
        descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)
        try:
            size, lstat = 0, os.lstat
            for entry in entries:
                name, kind, value = entry
                if mode := _MODES.get(kind):
                    info = lstat(name, dir_fd=descriptor)
                    if info.st_mtime_ns == SEAL_NS and info.st_mode == mode:
                        size += info.st_size
                    else:
                        remove(path + b"/" + name)
                        lacking.append(entry)
                elif kind is Kind.DIRECTORY:
                    children[name] = value, value
            self.size += size
        finally:
            os.close(descriptor)
        return lacking, children
