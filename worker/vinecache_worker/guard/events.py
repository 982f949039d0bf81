"""Counts of inotify events. They are read when asked for, so none is ever late."""

import threading
from collections import Counter

from vinecache_worker.guard.inotify import ATTRIBUTES, CLOSED, LOST, RELISTED, WRITTEN, Inotify

IN_DIRECTORY = RELISTED | ATTRIBUTES


class Events:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inotify = Inotify()
        self.watch = self._inotify.watch
        self._counts: Counter[tuple[int, bool]] = Counter()  # By watch, and whether it is a close.
        self._in_directories = 0

    def of_file(self, watch: int) -> tuple[int, int]:
        """Its writes, and the writers that have closed it. Lost events count as such closes."""
        self.read()
        return self._counts[watch, False], self._counts[watch, True] + self._counts[LOST, False]

    def in_directories(self) -> int:
        self.read()
        return self._in_directories

    def read(self) -> None:
        with self._lock:
            for watch, mask in self._inotify.pending():
                self._in_directories += bool(mask & IN_DIRECTORY) or watch == LOST
                if mask & (WRITTEN | CLOSED) or watch == LOST:
                    self._counts[watch, bool(mask & CLOSED)] += 1


events = Events()
