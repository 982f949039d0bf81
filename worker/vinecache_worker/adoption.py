"""Files that TaskVine brings by push or peer transfer are verified, and enter the store too."""

import contextlib
import os
import queue
import stat
import threading
from typing import NamedTuple

from watchdog.events import FileClosedEvent, FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from vinecache.errors import ChangedError, VinecacheError
from vinecache.naming.names import Cachename
from vinecache.service.wire import Entry, Level, Ticket
from vinecache.store.objects import is_sealed, seal
from vinecache.store.records import is_content
from vinecache.store.scratch import remove
from vinecache_worker import processes
from vinecache_worker.delivery import Delivery
from vinecache_worker.node import Run
from vinecache_worker.workspace import parse_entry

_SWEEP_SECONDS = 10  # Events can be lost, and a user's inotify instances can run out.


class Arrival(NamedTuple):
    entry: Entry
    held: str | None  # Our own link: TaskVine drops what came from a peer when the manager leaves.
    ticket: Ticket | None


class Adopter(FileSystemEventHandler):
    def __init__(self, run: Run, delivery: Delivery) -> None:
        self._run, self._workspace, self._delivery = run, run.workspace, delivery
        self._arrivals: queue.SimpleQueue[Arrival | None] = queue.SimpleQueue()
        self._seen: dict[Entry, tuple[int, int]] = {}
        self._noticing = threading.Lock()

    def run_until_told(self, pipe: int) -> None:
        def stop_when_told() -> None:
            os.read(pipe, 1)
            self._sweep()
            self._arrivals.put(None)

        with contextlib.suppress(OSError):
            observer = Observer()
            observer.schedule(self, self._workspace.cache, event_filter=[FileClosedEvent])
            observer.start()
        self._sweep()
        threading.Thread(target=stop_when_told, daemon=True).start()
        while True:
            try:
                arrival = self._arrivals.get(timeout=_SWEEP_SECONDS)
            except queue.Empty:
                self._sweep()
                continue
            if arrival is None:
                return
            with contextlib.suppress(VinecacheError, OSError):  # Not adopted: a miss later.
                self._adopt(arrival)
            if arrival.held:
                remove(arrival.held)

    def on_closed(self, event: FileSystemEvent) -> None:
        """vine_worker writes an entry's .meta once the entry is in place."""
        name, _, suffix = os.path.basename(os.fsdecode(event.src_path)).rpartition(".")
        if suffix == "meta" and (entry := parse_entry(name)):
            self._workspace.distrust(entry)
            self._notice(entry)

    def _sweep(self) -> None:
        with self._noticing:
            entries = set(self._workspace.entries())
            self._seen = {entry: seen for entry, seen in self._seen.items() if entry in entries}
        for entry in entries:
            self._notice(entry)

    def _notice(self, entry: Entry) -> None:
        if entry.level < Level.WORKER or entry.name.kind == "dir":
            return
        path = f"{self._workspace.cache}/{entry}"
        with self._noticing, contextlib.suppress(VinecacheError, OSError):
            info = os.lstat(path)
            if not stat.S_ISREG(info.st_mode) or is_sealed(info, bool(info.st_mode & stat.S_IXUSR)):
                return
            if self._seen.get(entry) == (info.st_ino, info.st_mtime_ns):
                return
            self._seen[entry] = info.st_ino, info.st_mtime_ns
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
        name, store = entry.name, self._run.stores[entry.level]
        path = held or f"{self._workspace.cache}/{entry}"
        content: Cachename | None = name
        if not is_content(name):
            content = self._delivery.remote(ticket).digest_of(name) if ticket else None
        if content is None:
            return
        seal(path, content.executable)
        try:
            store.add_path(path, expect=content, move=held is not None)
        except ChangedError:
            processes.complain(f"{name} arrived with other bytes than its name says; not kept")
            self._replace(entry)
            return
        store.alias(name, content)

    def _replace(self, entry: Entry) -> None:
        """Give later tasks the right bytes, if the service has them."""
        if ticket := self._workspace.ticket():
            path = f"{self._workspace.cache}/{entry}"
            self._delivery.fetch(entry, path, self._delivery.remote(ticket))
