"""Making a directory equal to a tree: building, checking and patching are one walk."""

import os
import stat
from collections.abc import Iterable, Sequence

from vinecache.errors import VinecacheError
from vinecache.naming.listing import Entry, Kind, decode
from vinecache.naming.names import Cachename
from vinecache.naming.processes import spread
from vinecache.naming.tree import MAX_DEPTH
from vinecache.store.objects import (
    SEAL_NS,
    SEAL_TIMES,
    SEALED_MODES,
    Missing,
    Objects,
    footprint,
    member_name,
    read_listing,
)
from vinecache.store.scratch import remove

_MODES = {Kind.FILE: SEALED_MODES[False], Kind.EXECUTABLE: SEALED_MODES[True]}
_DIRECTORY_MODE = stat.S_IFDIR | 0o700
_SECONDS_A_DIRECTORY = 5e-5


def seal_directory(path: bytes) -> None:
    """Any entry that is added, removed or renamed afterwards moves the directory's mtime."""
    os.chmod(path, stat.S_IMODE(_DIRECTORY_MODE))
    os.utime(path, ns=SEAL_TIMES)


def _is_sealed_directory(path: bytes) -> bool:
    info = os.lstat(path)
    return info.st_mtime_ns == SEAL_NS and info.st_mode & ~stat.S_ISGID == _DIRECTORY_MODE


def _check_files(path: bytes, entries: Iterable[Entry]) -> tuple[int, list[Entry]]:
    """The bytes in the files whose seals are whole, and the other files."""
    size, damaged, lstat = 0, [], os.lstat
    descriptor = os.open(path, os.O_PATH | os.O_DIRECTORY)
    try:
        for entry in entries:
            if mode := _MODES.get(entry[1]):
                info = lstat(entry[0], dir_fd=descriptor)
                if info.st_mtime_ns == SEAL_NS and info.st_mode == mode:
                    size += info.st_size
                else:
                    damaged.append(entry)
    finally:
        os.close(descriptor)
    return size, damaged


def check_directory(
    objects: str, algorithm: str, path: bytes, digest: bytes
) -> tuple[int, list[tuple[bytes, bytes]]] | None:
    """The bytes in its files, and its subdirectories; None unless all is sound. Runs in helpers."""
    if not _is_sealed_directory(path) or not (data := read_listing(objects, algorithm, digest)):
        return None
    entries, directory = decode(data, algorithm), Kind.DIRECTORY
    size, damaged = _check_files(path, entries)
    children = [(name, value) for name, kind, value in entries if kind is directory]
    return None if damaged else (size, children)


class Layout:
    """One walk. Afterwards `missing` says where files are lacking, and `size` sums the others."""

    def __init__(
        self,
        objects: Objects,
        tree: Cachename,
        sources: Sequence[Objects] = (),
        private: bool = False,
    ) -> None:
        self._objects = objects
        self._tree = tree
        self._sources = sources
        self._private = private
        self._unsealed: list[bytes] = []
        self._unchecked: list[tuple[bytes, bytes, int]] = []  # Path, digest and depth.
        self._present: set[str] | None = None
        self._latest: tuple[bytes, list[Entry]] = b"", []
        self.missing: dict[Cachename, list[bytes]] = {}
        self.size = 0
        self.taken_bytes = 0  # Added to the store from `sources`.

    def expect_few_of(self, files: int) -> None:
        """Listing a small store once is cheaper than asking it in vain for each of many files."""
        if not self._sources:
            self._present = self._objects.digests(most=files)

    def fill(self, path: str, was: Cachename | None = None) -> None:
        """Lay the tree out at `path`, which is free, or holds what was once the tree `was`."""
        root, digest = os.fsencode(path), bytes.fromhex(self._tree.hex)
        if was:
            self._patch(root, digest, bytes.fromhex(was.hex), 0)
        else:
            self._build(root, digest, 0)
        while self._unchecked:
            self._check_next_level()

    def place(self, name: Cachename, path: bytes) -> bool:
        size = self._objects.place(name, path, self._private)
        if size is None:
            if not any(self._objects.take(name, source) for source in self._sources):
                return False
            if (size := self._objects.place(name, path, self._private)) is None:
                return False
            self.taken_bytes += footprint(size)
        self.size += size
        return True

    def seal(self) -> None:
        if not self._private:
            for path in self._unsealed:
                seal_directory(path)

    def _entries(self, digest: bytes) -> list[Entry]:
        if digest != self._latest[0]:  # Neighbours are often equal, above all when empty.
            if (data := self._objects.listing(self._tree.basis, digest)) is None:
                raise Missing(self._tree)
            self._latest = digest, decode(data, self._tree.basis)
        return self._latest[1]

    def _build(self, path: bytes, digest: bytes, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise VinecacheError(f"{self._tree}: nested deeper than {MAX_DEPTH} directories")
        os.mkdir(path)
        self._add(path, self._entries(digest), depth)

    def _add(self, directory: bytes, entries: Iterable[Entry], depth: int) -> None:
        self._unsealed.append(directory)
        prefix, algorithm, present = directory + b"/", self._tree.basis, self._present
        for entry in entries:
            path = prefix + entry.name
            if entry.kind in _MODES:
                name = member_name(algorithm, entry)
                if name in self.missing:
                    self.missing[name].append(path)
                elif (present and name.hex not in present) or not self.place(name, path):
                    self.missing[name] = [path]
            elif entry.kind is Kind.LINK:
                os.symlink(entry.value, path)
            else:
                self._build(path, entry.value, depth + 1)

    def _patch(self, path: bytes, digest: bytes, was: bytes, depth: int) -> None:
        earlier = self._objects.listing(self._tree.basis, was)
        if not earlier or not _is_sealed_directory(path):
            remove(path)
            self._build(path, digest, depth)
            if depth:
                self._unsealed.append(os.path.dirname(path))
            return
        entries = self._entries(digest)
        old = decode(earlier, self._tree.basis) if was != digest else entries
        stale, unchanged, lacking = {entry.name: entry for entry in old}, [], []
        for entry in entries:
            before = stale.get(entry.name)
            if before and before.kind is entry.kind is Kind.DIRECTORY:
                child = path + b"/" + stale.pop(entry.name).name
                if before == entry:
                    self._unchecked.append((child, entry.value, depth + 1))
                else:
                    self._patch(child, entry.value, before.value, depth + 1)
            elif before == entry:
                unchanged.append(stale.pop(entry.name))
            else:
                lacking.append(entry)
        size, damaged = _check_files(path, unchanged)
        self.size += size
        for entry in [*stale.values(), *damaged]:
            remove(path + b"/" + entry.name)
        if stale or damaged or lacking:
            self._add(path, lacking + damaged, depth)

    def _check_next_level(self) -> None:
        """Most of a checkout needs only looking at, which all cores can share."""
        level, self._unchecked = self._unchecked, []
        jobs = [(self._objects.directory, self._tree.basis, *where[:2]) for where in level]
        results = spread(check_directory, jobs, [_SECONDS_A_DIRECTORY] * len(jobs))
        for (path, digest, depth), result in zip(level, results, strict=True):
            if isinstance(result, tuple):
                self.size += result[0]
                self._unchecked += [(path + b"/" + n, value, depth + 1) for n, value in result[1]]
            else:
                self._patch(path, digest, digest, depth)
