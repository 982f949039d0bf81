"""Files that TaskVine brings by push or peer transfer are verified, and enter the store too."""

import contextlib
import os
import queue
import re
import select
import stat
import threading
import time
from typing import NamedTuple

from watchdog.observers.inotify_c import InotifyConstants, inotify_add_watch, inotify_init

from vinecache.errors import ChangedError, VinecacheError
from vinecache.naming.names import Cachename
from vinecache.service.wire import Entry, Level, Ticket
from vinecache.store.objects import SEAL_NS
from vinecache.store.records import is_content
from vinecache.store.scratch import remove
from vinecache_worker import processes
from vinecache_worker.courier import Courier
from vinecache_worker.node import Run
from vinecache_worker.verifying import verify
from vinecache_worker.workspace import parse_entry

_SWEEP_SECONDS = 10  # Events can be lost, and a user's inotify instances can run out.
_GATHER_SECONDS = 0.02  # Most events are about tasks' own files; waking for each slows tasks down.
# vine_worker writes an entry's .meta once the entry is in place. It drops workflow-level ones.
_LASTING = re.compile(rb"((?:file|dir|url|task)-[a-z0-9-]+)(?<!-workflow)\.meta\0")


class Arrival(NamedTuple):
    entry: Entry
    held: str | None  # Our own link: TaskVine drops what came from a peer when the manager leaves.
    ticket: Ticket | None


class Adopter:
    def __init__(self, run: Run, courier: Courier) -> None:
        self._run, self._workspace, self._courier = run, run.workspace, courier
        self._arrivals: queue.SimpleQueue[Arrival | None] = queue.SimpleQueue()
        self._seen: dict[Entry, int] = {}  # Inodes.

    def run_until_told(self, pipe: int) -> None:
        threading.Thread(target=self._listen, args=(pipe,), daemon=True).start()
        while arrival := self._arrivals.get():
            with contextlib.suppress(VinecacheError, OSError):  # Not adopted: a miss later.
                self._adopt(arrival)
            if arrival.held:
                remove(arrival.held)

    def _listen(self, pipe: int) -> None:
        """Reads the kernel's queue itself: an observer takes three threads for each event."""
        sources, next_sweep = [pipe], 0.0
        if (events := inotify_init()) >= 0:
            cache = os.fsencode(self._workspace.cache)
            inotify_add_watch(events, cache, InotifyConstants.IN_CLOSE_WRITE)
            sources.append(events)
        try:
            while True:
                if time.monotonic() > next_sweep:
                    self._sweep()
                    next_sweep = time.monotonic() + _SWEEP_SECONDS
                ready, _, _ = select.select(sources, [], [], _SWEEP_SECONDS)
                if pipe in ready:
                    self._sweep()
                    return
                names = _LASTING.findall(os.read(events, 1 << 16)) if ready else []
                for entry in filter(None, map(parse_entry, map(bytes.decode, names))):
                    self._workspace.distrust(entry)
                    self._notice(entry)
                if not names:
                    time.sleep(_GATHER_SECONDS)
        finally:
            self._arrivals.put(None)

    def _sweep(self) -> None:
        entries = {entry for entry in self._workspace.entries() if entry.level > Level.WORKFLOW}
        self._seen = {entry: seen for entry, seen in self._seen.items() if entry in entries}
        for entry in entries:
            self._notice(entry)

    def _notice(self, entry: Entry) -> None:
        path = f"{self._workspace.cache}/{entry}"
        with contextlib.suppress(VinecacheError, OSError):
            info = os.lstat(path)
            if not stat.S_ISREG(info.st_mode) or self._seen.get(entry) == info.st_ino:
                return
            if info.st_mtime_ns == SEAL_NS:
                return
            self._seen[entry] = info.st_ino
            folders = self._run.stores[entry.level].folders
            folders.prepare()
            held: str | None
            try:
                os.link(path, held := folders.scratch.new_path())
            except OSError:
                held = None
            ticket = None if is_content(entry.name) else self._workspace.ticket()
            self._arrivals.put(Arrival(entry, held, ticket))

    def _adopt(self, arrival: Arrival) -> None:
        entry, held, ticket = arrival
        content: Cachename | None = entry.name
        if not is_content(entry.name):
            content = self._courier.remote(ticket).digest_of(entry.name) if ticket else None
        if content is None:
            return
        path = f"{self._workspace.cache}/{entry}"
        try:
            verify(entry, held or path, content, self._run.stores[entry.level])
        except ChangedError as error:
            processes.complain(error)
