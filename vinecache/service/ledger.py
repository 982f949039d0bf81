"""Counters and events in a file that a service shares with the process that started it.

That process reads them without a round trip, and still has them if the service is killed.
"""

import json
import mmap
import os
import struct
import threading
from typing import NamedTuple


class Counters(NamedTuple):
    bytes_served: int = 0
    bytes_from_origins: int = 0
    bytes_reused: int = 0


_COUNTERS = struct.Struct("3Q")


class Ledger:
    """The counters come first. A line of JSON for each event follows."""

    def __init__(self, descriptor: int | None) -> None:
        """Without a file, events are dropped."""
        self._descriptor = descriptor
        self._end = _COUNTERS.size
        self._lock = threading.Lock()
        if descriptor is not None and not os.fstat(descriptor).st_size:
            os.write(descriptor, bytes(_COUNTERS.size))
        shared = mmap.mmap(-1 if descriptor is None else descriptor, _COUNTERS.size)
        self._counters = memoryview(shared).cast("Q")

    def counters(self) -> Counters:
        return Counters(*self._counters)

    def count(self, served: int = 0, from_origins: int = 0, reused: int = 0) -> None:
        with self._lock:
            self._counters[0] += served
            self._counters[1] += from_origins
            self._counters[2] += reused

    def append(self, *event: str) -> None:
        if self._descriptor is not None:
            self._end += os.pwrite(self._descriptor, json.dumps(event).encode() + b"\n", self._end)

    def new_events(self) -> list[list[str]]:
        events: list[list[str]] = []
        while self._descriptor is not None and (
            data := os.pread(self._descriptor, 1 << 16, self._end)
        ):
            *lines, unfinished = data.split(b"\n")
            if not lines:
                break
            self._end += len(data) - len(unfinished)
            events += map(json.loads, lines)
        return events
