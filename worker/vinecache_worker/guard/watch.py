"""One entry of the worker's cache, from the first task that is given it."""

import os
import stat
import threading
import time
from typing import TYPE_CHECKING

from vinecache.errors import VinecacheError
from vinecache.service.orders import Shared
from vinecache.settings import trusts_tasks
from vinecache_worker.guard import leases
from vinecache_worker.guard.directories import Directories
from vinecache_worker.guard.holders import Holder, hold_all, look_at_all

if TYPE_CHECKING:
    from vinecache_worker.courier import Courier

ALL_ALONG = 0.0  # A time before any task.


def inode_at(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None


class Watch:
    def __init__(self, path: str, inode: int | None) -> None:
        self.path, self.inode = path, inode
        self.last_used = time.monotonic()
        self.directories: Directories | None = None
        self.lasting = False  # It ends only with its entry.
        self.sound = True
        self.unwatched: dict[int, leases.Original] = {}
        self._lock = threading.Lock()
        self._files: list[Holder | leases.Files] = []
        self._begun = False
        self._linked = False
        self._stirs, self._stirred_at = 0, ALL_ALONG - 1  # When the last one was noticed.
        self._looked_through_at = ALL_ALONG  # When the last thorough look began.
        self._sole_user: str | None = None

    def enter(self, user: str, shared: Shared, courier: "Courier") -> bool:
        """Whether it is sound."""
        with self._lock:
            self._linked |= shared.linked
            self._sole_user = None
            try:
                if not self._begun:
                    self._begun = True
                    self._begin(shared, courier)
                    for files in self._files:
                        self.unwatched |= files.unwatched()
                if self.directories and shared.linked:
                    self.directories.expose()
                is_lone_temp = shared.fingerprint and not self._linked  # Its copies can be checked.
                # The two links are the cache's and this sandbox's.
                if is_lone_temp and os.lstat(self.path).st_nlink == 2:
                    self._sole_user = user
            except (OSError, VinecacheError):
                self.sound = False
            self.last_used = time.monotonic()
            if not self._intact(thorough=False):
                return False
            self._vouch(shared)
            return True

    def _vouch(self, shared: Shared) -> None:
        """Tasks that trust a voucher come and go unseen, so a temp could have no sole user."""
        is_plain = shared.fingerprint is None and not (shared.linked or self.directories)
        if is_plain and not self.unwatched and leases.has_room_to_spare():
            for files in self._files:
                self.lasting |= isinstance(files, leases.Files) and files.vouch(str(shared))

    def _begin(self, shared: Shared, courier: "Courier") -> None:
        mode = os.lstat(self.path).st_mode
        if temp := shared.fingerprint:
            files = leases.Files([self.path], [self.path] * temp.executable, sealed=False)
            self._files, self.sound = [files], files.fingerprints() == [temp.digest]
        elif stat.S_ISDIR(mode):
            self.lasting = True  # What it should hold cannot be learned again.
            directories = Directories(self.path)
            self._files = hold_all(directories.survey(), courier.executables(shared.entry))
            self.directories = directories
        elif stat.S_ISREG(mode):
            courier.verify(shared.entry)
            self._files = [
                leases.Files([self.path], courier.executables(shared.entry), sealed=True)
            ]

    def spared(self, user: str, since: float, final: bool) -> bool:
        """Whether nothing was done to it, but by a task that had it to itself.

        A result may rest only on a `final` answer. Those who wait for one share the next look.
        """
        self.last_used = asked = time.monotonic()
        if not final and self._lock.locked():
            return self.sound
        with self._lock:
            thorough = final and self._looked_through_at <= asked and not trusts_tasks()
            return self._sole_user == user or (self._intact(thorough) and self._stirred_at < since)

    def _intact(self, thorough: bool) -> bool:
        if thorough:
            self._looked_through_at = time.monotonic()
        sound, stirs = look_at_all(self._files, thorough)
        if stirs != self._stirs:
            self._stirs, self._stirred_at = stirs, time.monotonic()
        if self.directories:
            sound &= self.directories.intact(thorough)
        replaced = self._linked and inode_at(self.path) != self.inode
        return self.sound and sound and not replaced

    def check_directories(self) -> None:
        if self.directories:
            self.directories.intact(thorough=False)

    def close(self) -> None:
        with self._lock:
            while self._files:
                self._files.pop().close()
            if self.directories:
                self.directories.close()
