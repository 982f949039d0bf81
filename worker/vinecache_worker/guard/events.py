"""Counts of inotify events. They are read when asked for, so none is ever late."""

import contextlib
import os
import struct
import threading
from collections import Counter

WRITTEN = 0x2  # IN_MODIFY
CLOSED = 0x8  # IN_CLOSE_WRITE
RELISTED = 0x3C0  # IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE
_LOST = -1
_EVENT = struct.Struct("iIII")


class Events:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._descriptor = -1
        self._counts: Counter[tuple[int, bool]] = Counter()  # By watch, and whether it is a close.
        self._relistings = 0

    def watch(self, path: str, mask: int) -> int | None:
        """None if the user's watches or instances have run out."""
        from watchdog.observers.inotify_c import inotify_add_watch, inotify_init

        with self._lock:
            if self._descriptor < 0 and (descriptor := inotify_init()) >= 0:
                os.set_blocking(descriptor, False)
                self._descriptor = descriptor
        number = inotify_add_watch(self._descriptor, os.fsencode(path), mask)
        return int(number) if number >= 0 else None

    def of_file(self, watch: int) -> tuple[int, int]:
        """Its writes, and the writers that have closed it. Lost events count as such closes."""
        self.read()
        return self._counts[watch, False], self._counts[watch, True] + self._counts[_LOST, False]

    def relistings(self) -> int:
        """In all watched directories."""
        self.read()
        return self._relistings

    def read(self) -> None:
        with self._lock, contextlib.suppress(BlockingIOError):
            while self._descriptor >= 0:
                self._take(os.read(self._descriptor, 1 << 16))

    def _take(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            watch, mask, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            self._relistings += bool(mask & RELISTED) or watch == _LOST
            if mask & (WRITTEN | CLOSED) or watch == _LOST:
                self._counts[watch, bool(mask & CLOSED)] += 1


events = Events()
