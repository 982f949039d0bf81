"""The modes and times of shared files. A lease does not hear of `chmod` or `touch`."""

import contextlib
import os
import stat
from collections.abc import Callable, Collection, Mapping

from vinecache.settings import trusts_tasks
from vinecache_worker.guard.events import File, Tally
from vinecache_worker.guard.fanotify import ATTRIBUTES, WRITTEN

_SET = ATTRIBUTES | WRITTEN  # To set an mtime alone counts as a write.


def rights(mode: int) -> int:
    """What of a mode can decide a result. Writes are found anyway, and root heeds any x."""
    return mode & (stat.S_IRUSR | stat.S_IXUSR) | bool(mode & 0o111)


RIGHTS = rights(stat.S_IRUSR), rights(stat.S_IRUSR | stat.S_IXUSR)  # Indexed by "executable".


class Modes:
    def __init__(self, files: Collection[File], on_stir: Callable[[], None]) -> None:
        self.found: dict[str, tuple[int, int, int]] = {}  # Each one's inode, mode and mtime.
        self.changed: set[str] = set()
        self._tally = Tally(files, _SET, on_stir)
        self.watched = self._tally.complete
        self._always_look = trusts_tasks() and not self.watched
        self._seen = 0

    def add(self, path: str, info: os.stat_result) -> None:
        self.found[path] = info.st_ino, info.st_mode, info.st_mtime_ns

    def stirs(self, descriptors: Mapping[str, int], thorough: bool) -> int:
        """It grows whenever one of them is set. No event says to what, or if it was put back.

        A `chmod` can wait for the disk between its change and its report. `thorough` finds that.
        """
        before, self._seen = self._seen, self._tally.count(_SET)
        if not (thorough or self._seen != before or self._always_look):
            return self._seen
        for path, found in self.found.items():
            try:
                info = os.stat(file := descriptors.get(path, path))
            except OSError:  # The worker has let go of it.
                continue
            if (info.st_ino, info.st_mode, info.st_mtime_ns) != found:
                self._compare(path, file, info)
        return self._tally.count(_SET)  # A mode may have been put back since the first count.

    def _compare(self, path: str, file: File, info: os.stat_result) -> None:
        inode, mode, mtime = self.found[path]
        differs = (rights(info.st_mode), info.st_mtime_ns) != (rights(mode), mtime)
        if differs and info.st_ino == inode and path not in self.changed:
            self.changed.add(path)
            with contextlib.suppress(OSError):
                os.utime(file)  # Without its seal, no later guard takes that mode for its own.

    def close(self, descriptors: Mapping[str, int]) -> None:
        self._tally.close(descriptors.get(path, path) for path in self.found)
