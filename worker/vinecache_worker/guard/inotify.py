"""One inotify instance. Importing watchdog's binding would hold up a worker's first task."""

import contextlib
import ctypes
import os
import struct
import threading
from collections.abc import Iterator

WRITTEN = 0x2  # IN_MODIFY
ATTRIBUTES = 0x4  # IN_ATTRIB
CLOSED = 0x8  # IN_CLOSE_WRITE
RELISTED = 0x3C0  # IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE
LOST = -1  # In place of a watch: the queue has overflowed.
_EVENT = struct.Struct("iIII")
_libc = ctypes.CDLL(None)


class Inotify:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.descriptor = -1

    def watch(self, path: str, mask: int) -> int | None:
        """None if the user's watches or instances have run out."""
        with self._lock:
            if self.descriptor < 0:
                self.descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        number: int = _libc.inotify_add_watch(self.descriptor, os.fsencode(path), mask)
        return number if number >= 0 else None

    def unwatch(self, watch: int) -> None:
        _libc.inotify_rm_watch(self.descriptor, watch)

    def pending(self) -> Iterator[tuple[int, int]]:
        """The watch and the mask of each event so far."""
        with contextlib.suppress(BlockingIOError):
            while self.descriptor >= 0:
                data, offset = os.read(self.descriptor, 1 << 16), 0
                while offset < len(data):
                    watch, mask, _, length = _EVENT.unpack_from(data, offset)
                    offset += _EVENT.size + length
                    yield watch, mask
