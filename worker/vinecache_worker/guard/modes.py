"""The modes of shared files. A lease does not hear of `chmod`.

Inotify does, but says the same of each link that TaskVine makes, and not what changed. So a file
is looked at as soon as it has an event, before its mode can be put back.
"""

import contextlib
import os
import select
import stat
import threading
import time
from collections.abc import Callable, Mapping

from vinecache.settings import share_of_watches
from vinecache_worker.guard.inotify import ATTRIBUTES, LOST, Inotify

_GATHER_SECONDS = 0.001  # Waking for each link in a tree would slow the worker down.


def rights(mode: int) -> int:
    """What of a mode can decide a result. Writes are found anyway, and root heeds any x."""
    return mode & (stat.S_IRUSR | stat.S_IXUSR) | bool(mode & 0o111)


RIGHTS = rights(stat.S_IRUSR), rights(stat.S_IRUSR | stat.S_IXUSR)  # Indexed by "executable".
MOST_FOLLOWED = share_of_watches()


class Modes:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._found: dict[str, tuple[int, int]] = {}  # Each one's inode and mode.
        self._on_change = on_change
        self._watches: list[int] | None = None
        self._followed = False  # Each has a watch.
        self._losses_seen = -1
        self.changed = False

    def add(self, path: str, info: os.stat_result) -> None:
        self._found[path] = info.st_ino, info.st_mode

    def any_executable(self) -> bool:
        return any(mode & stat.S_IXUSR for _, mode in self._found.values())

    def follow(self) -> None:
        """Until then, every thorough check looks at every file."""
        if self._watches is None:
            self._watches = _follower.add(self, list(self._found))
            self._followed = len(self._watches) == len(self._found)

    def intact(self, descriptors: Mapping[str, int], thorough: bool) -> bool:
        """If not `thorough`, it goes by events alone. Open files are quicker to look at."""
        losses = _follower.catch_up() if self._followed else -1
        if thorough and (not self._followed or losses != self._losses_seen):
            for path, (_, mode) in self._found.items():
                descriptor = descriptors.get(path)
                if descriptor is None or os.fstat(descriptor).st_mode != mode:
                    self.look(path)
            self._losses_seen = losses
        return not self.changed

    def look(self, path: str) -> None:
        inode, mode = self._found[path]
        with contextlib.suppress(OSError):  # The worker has let go of it.
            info = os.lstat(path)
            if info.st_ino == inode and rights(info.st_mode) != rights(mode) and not self.changed:
                self.changed = True
                threading.Thread(target=self._on_change).start()  # It may wait for a check.
                os.utime(path)  # Without its seal, no later guard takes that mode for its own.

    def close(self) -> None:
        _follower.remove(self, self._watches or [])
        self._watches, self._followed = [], False


class _Follower:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inotify = Inotify()
        self._files: dict[int, dict[Modes, str]] = {}  # By watch: equal files can be one inode.
        self._losses = 0
        self._listener: threading.Thread | None = None

    def add(self, modes: Modes, paths: list[str]) -> list[int]:
        """Gives a watch for each, or none: the user's watches are too few to waste."""
        watches: list[int] = []
        if len(self._files) + len(paths) > MOST_FOLLOWED:
            return watches
        for path in paths:
            with self._lock:
                if (watch := self._inotify.watch(path, ATTRIBUTES)) is None:
                    break
                self._files.setdefault(watch, {})[modes] = path
                if self._listener is None:
                    self._listener = threading.Thread(target=self._listen, daemon=True)
                    self._listener.start()
            watches.append(watch)
        else:
            return watches
        self.remove(modes, watches)
        return []

    def remove(self, modes: Modes, watches: list[int]) -> None:
        for watch in set(watches):
            with self._lock:
                del self._files[watch][modes]
                if not self._files[watch]:
                    del self._files[watch]
                    self._inotify.unwatch(watch)

    def catch_up(self) -> int:
        """Gives how often events have been lost."""
        with self._lock:
            for watch, _ in self._inotify.pending():
                self._losses += watch == LOST
                for modes, path in self._files.get(watch, {}).items():
                    modes.look(path)
            return self._losses

    def _listen(self) -> None:
        poll = select.poll()
        poll.register(self._inotify.descriptor, select.POLLIN)
        while poll.poll():
            self.catch_up()
            time.sleep(_GATHER_SECONDS)


_follower = _Follower()
