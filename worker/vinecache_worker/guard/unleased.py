"""A file without a lease: a temp, one that a task has opened for writing, or one on NFS."""

import contextlib
import os

from vinecache.errors import VinecacheError
from vinecache.naming.files import hash_file
from vinecache.naming.stamps import has_writer, is_settled, stamp_of, storage_of
from vinecache.service.orders import FINGERPRINT
from vinecache.store.scratch import remove
from vinecache_worker.guard.events import Tally
from vinecache_worker.guard.fanotify import CLOSED, WRITTEN
from vinecache_worker.guard.suspects import Suspects


def fingerprint_of(path: str) -> str:
    return hash_file(path, FINGERPRINT)[0].hex()


class Unleased:
    """Three signs are needed. Events miss a mapping, an mtime can be put back, and so can bytes."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._tally = Tally([path], WRITTEN | CLOSED)
        self.watched = self._tally.complete
        self._closes = 0
        self.status = os.lstat(path)
        self.fingerprint = fingerprint_of(path)
        self._stamp: bytes | None = None  # While the file has this, it has that fingerprint.
        self._link: str | None = None
        self._changed = False
        self.is_open = False  # For writing, at the last look.

    def denounce(self) -> None:
        """Tell the node's other workers that its seal proves nothing."""
        self._link = Suspects().add(self.path, self.fingerprint)

    def unchanged(self) -> bool:
        try:
            self._changed = self._changed or self._has_changed()
        except (OSError, VinecacheError):
            self._changed = True
        if self._changed and self._link:
            with contextlib.suppress(OSError):
                os.utime(self._link)  # No store may hand it out again.
        return not self._changed

    def _has_changed(self) -> bool:
        with open(self._link or self.path, "rb", buffering=0) as stream:
            descriptor, before = stream.fileno(), self.status
            info, writer = os.fstat(descriptor), has_writer(descriptor)
            closes = self._tally.count(CLOSED)
            self.is_open = writer is not False
            moved = (info.st_ino, info.st_mtime_ns) != (before.st_ino, before.st_mtime_ns)
            if moved or self._tally.count(WRITTEN):
                return True
            was_left_alone = self.watched and closes == self._closes and not writer
            if was_left_alone or stamp_of(info) == self._stamp:
                return False
            storage = storage_of(os.fsencode(self.path))
            settled = is_settled(descriptor, info.st_ctime_ns, storage, patience=0)
        self._closes, self._stamp = closes, stamp_of(info) if settled else None
        return fingerprint_of(self._link or self.path) != self.fingerprint

    def close(self) -> None:
        if self._link:
            self.unchanged()
        self._tally.close([self._link or self.path])
        if self._link:
            remove(self._link)
