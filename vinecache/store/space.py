"""Keeping a store within its bound: the least recently used names go first."""

import contextlib
import fcntl
import os
import time
from typing import NamedTuple

from vinecache.naming.names import Cachename
from vinecache.store.folders import COLLECTION, Folders
from vinecache.store.objects import BLOCK, footprint
from vinecache.store.scratch import names_in, remove

_RESERVE = 1 << 30  # Left free on the disk, or a twentieth of the disk if that is less.
_RESERVED_INODES = 1000
_PARTIAL_SECONDS = 24 * 3600


class Collected(NamedTuple):
    entries: int
    bytes: int


class Space:
    def __init__(self, folders: Folders, limit: int | None) -> None:
        self._folders = folders
        self.limit = limit

    def usage(self, more: int = 0) -> int:
        """A running estimate, to which `more` is added. Every collection makes it exact."""
        try:
            descriptor = os.open(f"{self._folders.top}/usage", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError:  # No store yet, or no room even for this.
            return more
        total = more
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        with contextlib.suppress(OSError):
            total = max(0, int.from_bytes(os.pread(descriptor, 8, 0)) + more) % 2**63
            if more:
                os.pwrite(descriptor, total.to_bytes(8), 0)
        os.close(descriptor)
        return total

    def measure(self) -> int:
        return sum(sum(sizes.values()) for sizes in self._contents())

    def _contents(self) -> tuple[dict[str, int], dict[str, int]]:
        """The disk that each object takes, and each partial file."""
        folder = self._folders.partials
        partials = [f"{folder}/{name}" for name in names_in(folder)]
        return _sizes(list(self._folders.objects.paths())), _sizes(partials)

    def make_room(self, size: int, files: int = 1) -> None:
        """Evict as needed before so much is added, and count it. Never refuses."""
        wanted = footprint(size, files)
        if self.limit is not None:
            # What exceeds the bound by itself displaces nothing, and goes after its use.
            bounded = wanted if wanted <= self.limit else 0
            exceeds = self.usage() + bounded > self.limit
            shortfall = self._shortfall(wanted, files)
            if (exceeds or shortfall) and (wanted > self.limit // 100 or self._rested()):
                # A tenth more than needed, so that the next additions cost no collection.
                room = max(0, self.limit * 9 // 10 - bounded)
                self.collect(room if exceeds else self.limit, shortfall)
        self.usage(wanted)

    def free_up(self, size: int) -> None:
        """Evict until so much of the disk is free for others, if evicting can achieve that."""
        usage = self.usage()
        if usage and (shortfall := self._shortfall(size, 0)) and (size <= self._free() + usage):
            self.collect(self.limit or usage, shortfall)

    def _free(self) -> int:
        disk = os.statvfs(self._folders.top)
        return disk.f_bavail * disk.f_frsize

    def _shortfall(self, size: int, files: int) -> int:
        """How many bytes must go for so much to fit on the disk."""
        disk = os.statvfs(self._folders.top)
        reserve = min(_RESERVE, disk.f_blocks * disk.f_frsize // 20)
        lacks_inodes = disk.f_favail < files + _RESERVED_INODES < disk.f_files
        return max(size + reserve - self._free(), self.usage() // 2 if lacks_inodes else 0)

    def trim(self) -> None:
        if self.limit is not None and self.usage() > self.limit:
            self.collect(self.limit)

    def _rested(self) -> bool:
        """While all is in use no collection helps, so small additions must not each start one."""
        try:
            return time.time() > os.stat(f"{self._folders.top}/rest").st_mtime
        except FileNotFoundError:
            return True

    def collect(self, limit: int, shortfall: int = 0) -> Collected:
        """Evict until at most `limit` bytes are left, and at least `shortfall` bytes went."""
        self._folders.prepare()
        self._folders.sweep_abandoned()
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # The disk may be too full even for a lock.
                stack.enter_context(self._folders.locked(COLLECTION))
            return self._collect(limit, shortfall)

    def _collect(self, limit: int, shortfall: int) -> Collected:
        folders, started = self._folders, time.time()
        estimate = self.usage()
        # Objects are listed before their names, so one that arrives meanwhile is never an orphan.
        sizes, partials = self._contents()
        before = sum(sizes.values()) + sum(partials.values())
        if shortfall:
            limit = min(limit, before - shortfall)
        kept, evicted, crowded = self._choose(sizes, limit)
        # Names go before their objects, so a kill in between leaves only orphans.
        for name in evicted:
            remove(folders.records.path(name))
        for name in folders.checkouts.names():
            if name not in kept or name in evicted:
                folders.scratch.discard(folders.checkouts.path(name))
        after = sum(sizes.pop(folders.objects.path(name), 0) for name in kept)
        for path in sizes:
            remove(path)
        for path, size in partials.items():
            with contextlib.suppress(FileNotFoundError):
                if after + size > limit or os.stat(path).st_mtime < started - _PARTIAL_SECONDS:
                    remove(path)
                else:
                    after += size
        self.usage(after - estimate)
        with contextlib.suppress(OSError), open(f"{folders.top}/rest", "wb") as mark:
            until = time.time() + 10 * (time.time() - started) if crowded else 0
            os.utime(mark.fileno(), (until, until))
        return Collected(len(evicted), before - after)

    def _choose(
        self, sizes: dict[str, int], limit: int
    ) -> tuple[set[Cachename], set[Cachename], bool]:
        """The objects to keep, the names to evict, and whether those in use exceed the limit."""
        folders = self._folders
        in_use = folders.names_in_use()
        names = [name for _, name in folders.records.by_last_use()]
        contents = {
            name: record.content for name in names if (record := folders.records.read(name))
        }
        kept: set[Cachename] = set()
        chosen: set[Cachename] = set()
        total = oversized = 0
        for name in [*in_use, *contents]:
            content = contents.get(name, name)
            added = list(folders.objects.members(content, kept))
            cost = sum(sizes.get(folders.objects.path(member), 0) for member in added)
            if name in in_use and self.limit is not None and cost > self.limit:
                oversized += cost
            elif name in in_use or total + cost <= limit > 0:
                total += cost
            elif content not in chosen:
                kept.difference_update(added)
                if cost <= max(limit, self.limit or 0):
                    break
                continue  # It could never fit, which is no reason to evict older ones.
            chosen.add(content)
        evicted = {name for name in names if contents.get(name) not in chosen}
        return kept, evicted, total + oversized > limit


def _sizes(paths: list[str]) -> dict[str, int]:
    sizes = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            sizes[path] = max(1, -(-os.lstat(path).st_size // BLOCK)) * BLOCK
    return sizes
