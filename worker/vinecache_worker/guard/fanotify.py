"""One fanotify group, as any user may have since Linux 5.13.

TaskVine links files all the time, and inotify says the same of that as of `chmod`. Here a change
to the number of links stands out, since it comes without a directory.
"""

import contextlib
import ctypes
import os
import select
import struct

WRITTEN = 0x2  # FAN_MODIFY
ATTRIBUTES = 0x4  # FAN_ATTRIB: the mode, the owner or the times were set.
CLOSED = 0x8  # FAN_CLOSE_WRITE
DISPLACED = 0x2C0  # FAN_MOVED_FROM, FAN_MOVED_TO, FAN_DELETE
RELISTED = DISPLACED | 0x4000_0100  # FAN_CREATE, FAN_ONDIR
LOST = 0x4000  # FAN_Q_OVERFLOW

_CLOEXEC_NONBLOCK, _REPORT_FID, _REPORT_DIR_FID = 0x3, 0x200, 0x400
_ADD, _REMOVE = 0x1, 0x2
_AT_EMPTY_PATH, _AT_HANDLE_FID = 0x1000, 0x200
_EVENT = struct.Struct("I4xQ8x")  # Its length and mask. Up to two records follow.
_RECORD = struct.Struct("BxH8x")  # Its type and length. A handle follows.
_OF_FILE = 1
_HANDLE = struct.Struct("I4x")  # The length of the bytes that follow.
_LONGEST_HANDLE = 128
_BUFFER = 1 << 14
_libc = ctypes.CDLL(None)
_mark = _libc.fanotify_mark
_mark.argtypes = [ctypes.c_int, ctypes.c_uint, ctypes.c_uint64, ctypes.c_int, ctypes.c_char_p]


def handle_of(descriptor: int) -> bytes | None:
    """What events call this file."""
    for flags in (_AT_HANDLE_FID, 0):  # Overlayfs needs it; before Linux 6.5 it is refused.
        handle = ctypes.create_string_buffer(_HANDLE.pack(_LONGEST_HANDLE) + bytes(_LONGEST_HANDLE))
        mount = ctypes.byref(ctypes.c_int())
        if not _libc.name_to_handle_at(descriptor, b"", handle, mount, _AT_EMPTY_PATH | flags):
            return _handle_in(handle.raw)
    return None


def _handle_in(data: bytes) -> bytes:
    return data[: _HANDLE.size + _HANDLE.unpack_from(data)[0]]


class Fanotify:
    def __init__(self, names_files: bool) -> None:
        """Only without `names_files` does the kernel itself leave out the events for links."""
        self._names_files = names_files
        flags = _CLOEXEC_NONBLOCK | _REPORT_DIR_FID | _REPORT_FID * names_files
        self.descriptor: int = _libc.fanotify_init(flags, os.O_RDONLY)

    def mark(self, descriptor: int, mask: int) -> bool:
        """False if the kernel or the file system cannot, or the user's limits are reached."""
        return not _mark(self.descriptor, _ADD, mask, descriptor, None)

    def unmark(self, descriptor: int) -> None:
        _mark(self.descriptor, _REMOVE, WRITTEN | ATTRIBUTES | CLOSED | RELISTED, descriptor, None)

    def poller(self) -> "select.poll":
        poll = select.poll()
        poll.register(self.descriptor, select.POLLIN)
        return poll

    def pending(self) -> list[tuple[bytes | None, int]]:
        """The handle and mask of each event so far. Equal ones of a process are merged.

        There is no handle for a link, for lost events, or without `names_files`.
        """
        events, end = [], _BUFFER
        with contextlib.suppress(BlockingIOError):
            while self.descriptor >= 0 and end > _BUFFER // 2:  # Else the queue was emptied.
                data, end = os.read(self.descriptor, _BUFFER), 0
                while (start := end) < len(data):
                    length, mask = _EVENT.unpack_from(data, start)
                    end += length
                    events.append((self._subject(data[start + _EVENT.size : end], mask), mask))
        return events

    def _subject(self, records: bytes, mask: int) -> bytes | None:
        if not (records and self._names_files):
            return None
        kind, size = _RECORD.unpack_from(records)
        if kind == _OF_FILE and mask == ATTRIBUTES:
            return None
        return _handle_in((records[size:] or records)[_RECORD.size :])

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
        self.descriptor = -1
