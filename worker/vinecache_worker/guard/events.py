"""Counts of what happens to files. The kernel is asked each time, so none is ever late."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

from vinecache.naming.stamps import READ
from vinecache_worker import processes
from vinecache_worker.guard.fanotify import LOST, Fanotify, handle_of

File = int | str  # A descriptor or a path.

_MANY = 1000  # Files. The events for their links could fill the queue, which holds 16,384.
_BURST, _GATHER_SECONDS = 3, 0.001  # Waking for each link in a tree would slow the worker down.


def _descriptors(files: Iterable[File]) -> Iterator[int]:
    """-1 for a file that cannot be opened."""
    for file in files:
        if isinstance(file, int):
            yield file
            continue
        try:
            descriptor = os.open(file, READ | os.O_NOFOLLOW)
        except OSError:
            yield -1
            continue
        try:
            yield descriptor
        finally:
            os.close(descriptor)


class Tally:
    """The events of these kinds for some files. Unless it is `complete`, it hears nothing."""

    def __init__(
        self, files: Collection[File], kinds: int, on_event: Callable[[], None] | None = None
    ) -> None:
        """The listener calls `on_event`, unless the files are many."""
        self.on_event = on_event
        self.masks: Counter[int] = Counter()
        self._handles: set[bytes] = set()
        self._lock = threading.Lock()
        self._own = Fanotify(names_files=False) if len(files) > _MANY else None
        self.complete = all(self._add(one, kinds) for one in _descriptors(files))
        if not self.complete:
            self.close(files)

    def _add(self, descriptor: int, kinds: int) -> bool:
        if self._own:
            return self._own.mark(descriptor, kinds)
        if handle := _common.add(self, descriptor, kinds):
            self._handles.add(handle)
        return handle is not None

    def count(self, kinds: int = -1) -> int:
        """It grows with each such event, and when some may have been lost."""
        with self._lock if self._own else _common.lock:
            if self._own:
                self.masks.update(mask for _, mask in self._own.pending())
            else:
                _common.catch_up()
            return sum(times for mask, times in self.masks.items() if mask & (kinds | LOST))

    def close(self, files: Iterable[File]) -> None:
        """Marks are limited, and only those of `files` can be given back."""
        with self._lock:
            if self._own:
                self._own.close()
            elif self._handles:
                _common.remove(self, self._handles, files)
                self._handles = set()


class _Common:
    """The group for all of this process's small tallies, since a user may have only 128."""

    def __init__(self) -> None:
        self.lock = threading.Condition(threading.Lock())
        self.listener: threading.Thread | None = None
        self._group: Fanotify | None = None
        self._tallies: dict[bytes | None, set[Tally]] = {}  # Equal files can be one inode.

    def add(self, tally: Tally, descriptor: int, kinds: int) -> bytes | None:
        handle = handle_of(descriptor)
        with self.lock:
            if self._group is None and (group := Fanotify(names_files=True)).descriptor >= 0:
                self.listener = threading.Thread(target=self._listen, args=(group,), daemon=True)
                self.listener.start()
                self._group = group
            if not (handle and self._group and self._group.mark(descriptor, kinds)):
                return None
            self._tallies.setdefault(handle, set()).add(tally)
        return handle

    def remove(self, tally: Tally, handles: set[bytes], files: Iterable[File]) -> None:
        with self.lock:
            for handle in handles:
                self._tallies[handle].remove(tally)
                if not self._tallies[handle]:
                    del self._tallies[handle]
            freed = {handle for handle in handles if handle not in self._tallies}
            for descriptor in _descriptors(files):
                if self._group and handle_of(descriptor) in freed:
                    self._group.unmark(descriptor)

    def catch_up(self) -> None:
        """Only the listener reads, so that whenever it polls, every event has been dealt with."""
        if self._group and self._group.poller().poll(0):
            self.lock.wait()

    def _listen(self, group: Fanotify) -> None:
        poller = group.poller()
        try:
            while poller.poll():
                with self.lock:
                    for handle, mask in (events := group.pending()):
                        self._count(handle, mask)
                    self.lock.notify_all()
                if len(events) >= _BURST:
                    time.sleep(_GATHER_SECONDS)
        except OSError as error:
            processes.complain(error)
        finally:
            os._exit(1)  # Checks would wait for ever. Those of a guard that has died fail.

    def _count(self, handle: bytes | None, mask: int) -> None:
        concerned = self._tallies.get(handle, ())
        for tally in set().union(*self._tallies.values()) if mask & LOST else concerned:
            tally.masks[mask] += 1
            if tally.on_event:
                tally.on_event()


_common = _Common()


def listener() -> int | None:
    """The id of its thread, once there is one."""
    return _common.listener.native_id if _common.listener else None
