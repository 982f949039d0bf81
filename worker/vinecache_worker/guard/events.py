"""Counts of inotify events. They are read when asked for, so none is ever late."""

import contextlib
import functools
import os
import struct
import threading
from collections import Counter

WRITTEN = 0x2  # IN_MODIFY
RELISTED = 0x3C0  # IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE
_IGNORED = 0x8000
_LOST = -1
_EVENT = struct.Struct("iIII")


class Events:
    def __init__(self) -> None:
        from watchdog.observers.inotify_c import inotify_add_watch, inotify_init

        self._add_watch, self._descriptor = inotify_add_watch, inotify_init()
        if self._descriptor >= 0:
            os.set_blocking(self._descriptor, False)
        self._lock = threading.Lock()
        self._counts: Counter[int] = Counter()
        self._total = 0

    def watch(self, path: str, mask: int) -> int | None:
        """None if the user's watches or instances have run out."""
        number = self._add_watch(self._descriptor, os.fsencode(path), mask)
        return int(number) if number >= 0 else None

    def count(self, watch: int | None = None) -> int:
        """Of one watch, or of all. It also rises when events were lost."""
        with self._lock:
            with contextlib.suppress(BlockingIOError):
                while self._descriptor >= 0:
                    self._take(os.read(self._descriptor, 1 << 16))
            return self._total if watch is None else self._counts[watch] + self._counts[_LOST]

    def _take(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            watch, mask, _, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            if not mask & _IGNORED:
                self._counts[watch] += 1
                self._total += 1


@functools.cache
def events() -> Events:
    return Events()
