"""A tree whose name inotify keeps current.

The invariant: whatever might have changed since the last update has an event in the kernel's queue,
or is among the things that are looked at for every request. The kernel queues an event before the
call that caused it returns, and a request empties the queue first, so it sees every finished edit.
That needs the queue itself: watchdog's observers pass events on later, from threads of their own.

Every file is watched, not only its directory, which would not hear of a write through a hard link.
"""

import os
import re
import select
import struct
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import islice

from watchdog.observers.inotify_c import InotifyConstants as In
from watchdog.observers.inotify_c import (
    Mask,
    WatchDescriptor,
    inotify_add_watch,
    inotify_init,
    inotify_rm_watch,
)

from vinecache.naming.batch import Hashing
from vinecache.naming.directory import Directory
from vinecache.naming.local import view_of
from vinecache.naming.scan import Scan
from vinecache.naming.stamps import LOCAL, READ, has_writer, storage_of

_EVENT = struct.Struct("iIII")
_ITSELF = In.IN_ATTRIB | In.IN_DELETE_SELF | In.IN_MOVE_SELF | In.IN_DONT_FOLLOW | In.IN_MASK_ADD
_ENTRIES = In.IN_CREATE | In.IN_DELETE | In.IN_MOVE
_OF_A_DIRECTORY = Mask(_ITSELF | _ENTRIES | In.IN_ONLYDIR)
# A write through a mapping raises no event, so we want to know of whoever might make one.
_OF_A_FILE = Mask(_ITSELF | In.IN_MODIFY | In.IN_CLOSE_WRITE | In.IN_OPEN)
_PROBES_AT_ONCE = 128
_BACKLOG = 512  # Opened files that are left for a request to probe.
_PROBES_A_STAT = 1 / 8  # What fits into the time of one `stat` in a sweep.
_MOUNTS = "/proc/self/mountinfo"

Place = tuple[bytes, bytes]  # A directory's path, and a name in it or b"" for itself.


class WatchedScan(Scan):
    """For one thread at a time. Once `lost` is set, it is of no more use."""

    patience = 0.0  # Events, not stamps, tell us of the next edit.

    def __init__(self, path: bytes, spare_watches: Callable[[], int]) -> None:
        super().__init__(path)
        self.lost = False
        self.view = view_of(path)
        self.swept: set[bytes] = set()  # Directories that events do not cover.
        self._spare_watches = spare_watches
        self._watches: dict[bytes, dict[bytes, WatchDescriptor]] = {}  # Directory, name.
        self._places: dict[WatchDescriptor, list[Place]] = {}
        self._opened: set[Place] = set()  # Files that may be open for writing.
        self._unprobed: dict[Place, None] = {}  # Those of them not yet looked at, in order.
        self._foreign: set[bytes] = set()  # Directories with files whose writers we cannot see.
        with ExitStack() as stack:
            self._mounting = select.poll()
            self._mounting.register(stack.enter_context(open(_MOUNTS, "rb")), select.POLLPRI)
            self._mounts = _mounts_below(self.root)
            self.events = inotify_init()
            if self.events < 0:
                raise OSError("this user has too many inotify instances")
            stack.callback(os.close, self.events)
            os.set_blocking(self.events, False)
            os.set_inheritable(self.events, False)
            self.close = stack.pop_all().close

    @property
    def watches(self) -> int:
        return len(self._places)

    @property
    def is_idle(self) -> bool:
        return super().is_idle and len(self._unprobed) <= _BACKLOG

    @property
    def is_slower_than_a_sweep(self) -> bool:
        """As it is just after somebody has read the whole tree."""
        most = max(_BACKLOG, self.watches * _PROBES_A_STAT)
        return len(self._unprobed) > most or 2 * len(self.swept) > len(self.directories)

    def work_ahead(self, hashing: Hashing) -> None:
        """Do some of what the next request would have to."""
        if len(self._unprobed) > _BACKLOG:
            self._find_writers(list(islice(self._unprobed, 4 * _BACKLOG)))
        if not self.lost:
            self.update(hashing)

    def catch_up(self, hashing: Hashing) -> None:
        """Take in every edit that has finished by now."""
        self.read_events()
        self._find_writers(list(self._opened))
        if not self.lost:
            self.unlisted |= self.swept
            self.update(hashing)

    def update(self, hashing: Hashing) -> None:
        self._check_view()
        try:
            super().update(hashing)
        finally:
            self._check_view()

    def read_events(self) -> bool:
        """Empty the kernel's queue. Whether anything was edited."""
        edited = False
        with suppress(BlockingIOError):
            while not self.lost:
                data, start = os.read(self.events, 1 << 20), 0
                while start < len(data):
                    watch, mask, _, size = _EVENT.unpack_from(data, start)
                    start += _EVENT.size + size
                    self._note(watch, mask, data[start - size : start].rstrip(b"\0"))
                    edited |= mask != In.IN_OPEN
                if len(data) < 1 << 19:  # It gave all that it had.
                    break
        return edited

    def before_listing(self, directory: Directory) -> None:
        # Only the parent's watch tells us that a directory was replaced, so it needs one first.
        parent = self._watches.get(directory.path.rpartition(b"/")[0], {})
        if b"" not in self._watches.get(directory.path, {}) and (
            b"" in parent or not directory.depth
        ):
            self._watch(directory.path, b"")

    def after_listing(self, directory: Directory) -> None:
        path = directory.path
        names = {name for _, run in directory.runs() for name in run[0].split(b"/")}
        watches = self._watches.setdefault(path, {})
        for name in watches.keys() - names - {b""}:
            self._unwatch(path, name)
        covered = (
            b"" in watches
            and path not in self._foreign
            and len(names - watches.keys()) <= self._spare_watches()
            and all(name in watches or self._watch(path, name) for name in names)
        )
        (self.swept.discard if covered else self.swept.add)(path)

    def after_forgetting(self, directory: Directory) -> None:
        for name in list(self._watches.get(directory.path, ())):
            self._unwatch(directory.path, name)
        self._watches.pop(directory.path, None)
        self.swept.discard(directory.path)
        self._foreign.discard(directory.path)

    def _check_view(self) -> None:
        """A new mount, or a move of a directory above the tree, raises no event in it."""
        try:
            self.lost |= view_of(self.root) != self.view
            if self._mounting.poll(0):
                self.lost |= _mounts_below(self.root) != self._mounts
        except OSError:
            self.lost = True

    def _note(self, watch: WatchDescriptor, mask: int, entry: bytes) -> None:
        if mask & (In.IN_Q_OVERFLOW | In.IN_UNMOUNT):
            self.lost = True
        for place in list(self._places.get(watch, ())):
            path, name = place
            if path not in self.directories:
                continue
            if mask & (In.IN_IGNORED | In.IN_MOVE_SELF | In.IN_DELETE_SELF) and not name:
                self.lost |= path == self.root
            elif mask & In.IN_IGNORED:
                self._unwatch(path, name)
                self.unlisted.add(path)
            elif name and mask == In.IN_OPEN:
                self._note_opened(place)
            elif name:
                self._recheck(place)
            elif mask & _ENTRIES:
                self._unwatch(path, entry)
                self.forget(path + b"/" + entry)
            elif not entry:
                self.unlisted.add(path)

    def _note_opened(self, place: Place) -> None:
        if place not in self._opened:
            self._opened.add(place)
            self._unprobed[place] = None

    def _recheck(self, place: Place) -> None:
        path, name = place
        if path not in self.unlisted:  # Listing rechecks everything.
            self.unchecked.setdefault(path, set()).add(self.directories[path].place_of(name))

    def _find_writers(self, places: list[Place]) -> None:
        """Look at files that were opened, and keep those in mind that may have a writer."""
        for start in range(0, len(places), _PROBES_AT_ONCE):
            descriptors = {}
            try:
                for place in places[start : start + _PROBES_AT_ONCE]:
                    if place in self._opened:
                        self._unprobed.pop(place, None)
                        self._recheck(place)
                        path = b"/".join(place)
                        try:
                            descriptors[place] = os.open(path, READ | os.O_NOFOLLOW)
                        except OSError:
                            if os.path.islink(path):
                                self._opened.discard(place)
                # Takes in our own opens. Whoever opened a file before this shows in the probe, and
                # whoever does so later, in a new event.
                self.read_events()
                for place, descriptor in descriptors.items():
                    writer = has_writer(descriptor)
                    if not writer:
                        self._opened.discard(place)
                        self._unprobed.pop(place, None)
                    if writer is None and place[0] in self.directories:
                        self._foreign.add(place[0])
                        self.swept.add(place[0])
            finally:
                for descriptor in descriptors.values():
                    os.close(descriptor)

    def _watch(self, path: bytes, name: bytes) -> bool:
        if name:
            watch = inotify_add_watch(self.events, path + b"/" + name, _OF_A_FILE)
        elif self._spare_watches() > 0 and storage_of(path) == LOCAL:
            watch = inotify_add_watch(self.events, path, _OF_A_DIRECTORY)
        else:
            return False
        if watch < 0:
            return False
        self._watches.setdefault(path, {})[name] = watch
        self._places.setdefault(watch, []).append((path, name))
        if name:
            self._note_opened((path, name))
        return True

    def _unwatch(self, path: bytes, name: bytes) -> None:
        self._opened.discard((path, name))
        self._unprobed.pop((path, name), None)
        if watch := self._watches.get(path, {}).pop(name, None):
            self._places[watch].remove((path, name))
            if not self._places[watch]:
                del self._places[watch]
                inotify_rm_watch(self.events, watch)


def _mounts_below(root: bytes) -> list[bytes]:
    escaped = re.sub(rb"[ \t\n\\]", lambda match: b"\\%03o" % match[0][0], root) + b"/"
    with open(_MOUNTS, "rb") as lines:
        return [line for line in lines if line.split(b" ")[4].startswith(escaped)]
