"""What the hook's commands do."""

import contextlib
import errno
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from vinecache.errors import ChangedError, TransientError, VinecacheError, one_line
from vinecache.naming.names import Cachename
from vinecache.service.protocol import Crowded
from vinecache.service.wire import Entry, Level, Ticket, parse_source_url, read_ticket
from vinecache.store.objects import SEAL_NS
from vinecache.store.records import is_content
from vinecache.store.scratch import remove
from vinecache.store.store import Missing, Store
from vinecache_worker.guard.suspects import Suspects
from vinecache_worker.node import Run
from vinecache_worker.verifying import verify
from vinecache_worker.workspace import parse_entry

if TYPE_CHECKING:
    from vinecache.service.client import Remote

EXIT_MISMATCH = 3
_ATTEMPTS = 3  # Damage may show only after a fetch, and a full disk can be emptied.
_USAGE = "usage: probe TICKET_FILE | restore ENTRY DEST | keep ENTRY PATH"


class Courier:
    def __init__(self, run: Run, manager_host: Callable[[Ticket], str]) -> None:
        self._run = run
        self._manager_host = manager_host

    def answer(self, folder: str, arguments: list[str]) -> tuple[int, str]:
        """The hook's exit status, and what it prints."""
        try:
            match arguments:
                case ["deliver", url, path]:
                    self.deliver(*parse_source_url(url), os.path.join(folder, path))
                case ["probe", path]:
                    self.remote(read_ticket(os.path.join(folder, path))).ping()
                case ["restore", entry, path]:
                    found = self.restore(Entry.parse(entry), os.path.join(folder, path))
                    return int(found is None), ""
                case ["keep", entry, path]:
                    return self.keep(Entry.parse(entry), os.path.join(folder, path))
                case _:
                    return 2, _USAGE
        except (VinecacheError, OSError) as error:
            return 1, one_line(error)
        return 0, ""

    def remote(self, ticket: Ticket) -> "Remote":
        from vinecache.service.client import Remote

        return Remote(ticket, ticket.host or self._manager_host(ticket))

    def deliver(self, session: str, entry: Entry, path: str) -> None:
        if not (ticket := self._run.workspace.ticket(session)):
            raise VinecacheError(f"{entry.name}: this worker has no ticket for its service")
        remote = self.remote(ticket)
        try:
            if store := self.restore(entry, path):
                with contextlib.suppress(VinecacheError):
                    self._report_reuse(remote, store, entry.name)
            else:
                self.fetch(entry, path, remote)
            if entry.name.kind == "dir" and entry.level > Level.TASK:
                self._run.desk.announce_tree(str(entry))
        except (VinecacheError, OSError) as error:
            remove(path)
            cause = error
            if isinstance(error, OSError | Missing):  # This node's trouble: another may succeed.
                cause = TransientError(f"on {os.uname().nodename}: {one_line(error)}")
            with contextlib.suppress(VinecacheError):
                remote.report_failure(entry.name, cause)
            raise

    @staticmethod
    def _report_reuse(remote: "Remote", store: Store, name: Cachename) -> None:
        if record := store.record(name):
            remote.report_reuse(name, record.size)
            if not is_content(name):
                remote.report_digest(name, record.content)

    def _stores_for(self, entry: Entry) -> dict[Level, Store]:
        """No guard looks at a task's own copy, so it is not made while a seal may be false."""
        in_doubt = entry.level is Level.TASK and Suspects().fingerprints()
        return {} if in_doubt else self._run.stores

    def restore(self, entry: Entry, path: str) -> Store | None:
        """Deliver the entry if this node has it. Gives the store that it came from."""
        stores, name = self._stores_for(entry), entry.name
        remove(path)
        for level, store in stores.items():
            if level < entry.level and stores[entry.level].take(name, store):
                store = stores[entry.level]
            elif level < entry.level:
                continue
            with contextlib.suppress(Missing):
                store.materialise(name, path, private=entry.level is Level.TASK)
                return store
        return None

    def fetch(self, entry: Entry, path: str, remote: "Remote") -> None:
        from vinecache.service.fetch import fetch

        stores, private = self._run.stores, entry.level is Level.TASK
        # A store for one task is made where it goes with the workflow, should we be killed.
        with stores[Level.WORKFLOW].folders.scratch.path() as temporary:
            store = stores.get(entry.level) or Store(temporary)
            others = [other for other in self._stores_for(entry).values() if other is not store]
            store.folders.prepare()
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    with store.folders.pinned(entry.name):
                        fetch(entry.name, remote, store, others)
                        store.materialise(entry.name, path, private, just_fetched=True)
                    return
                except Missing:
                    if attempt == _ATTEMPTS:
                        raise
                except OSError as error:
                    if attempt > 1 or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                        raise
                    for each in stores.values():
                        each.collect(0)

    def verify(self, name: str) -> None:
        """A task waits for this. What stays unsealed ends that task, so nothing need be said."""
        path = f"{self._run.workspace.cache}/{name}"
        with contextlib.suppress(VinecacheError, OSError):
            entry = parse_entry(name) if os.lstat(path).st_mtime_ns != SEAL_NS else None
            if entry and (content := self._content_of(entry)):
                verify(entry, path, content, self._run.stores[entry.level])

    def executables(self, name: str) -> set[str] | None:
        """The paths in this entry of the cache that should be executable, if a name says so."""
        path = f"{self._run.workspace.cache}/{name}"
        if not (entry := parse_entry(name)):
            return None
        if entry.name.kind in ("file", "url"):
            return {path} if entry.name.executable else set()
        for store in self._run.stores.values():
            with contextlib.suppress(Missing):
                return store.executables(entry.name, path)
        return None

    def _content_of(self, entry: Entry) -> Cachename | None:
        from vinecache.service.fetch import fetch

        name, stores = entry.name, self._run.stores
        if is_content(name):
            return name
        if not (ticket := self._run.workspace.ticket()):
            return None
        remote = self.remote(ticket)
        for _ in range(_ATTEMPTS):
            if (content := remote.digest_of(name)) or name.kind != "url":
                return content
            # The peer had it from an earlier run. One download tells every node what it holds.
            with contextlib.suppress(Crowded):
                fetch(name, remote, stores[entry.level], list(stores.values()))
        return remote.digest_of(name)

    def keep(self, entry: Entry, path: str) -> tuple[int, str]:
        name = entry.name
        try:
            content = self._store(entry, path)
        except ChangedError as error:
            return (EXIT_MISMATCH if is_content(name) else 0), one_line(error)
        except (VinecacheError, OSError) as error:
            if is_content(name) and (actual := _name_of(path, name)) != name:
                return EXIT_MISMATCH, f"{path}: expected {name} but got {actual}"
            return 0, f"{name} was not kept: {one_line(error)}"
        if content != name and (ticket := self._run.workspace.ticket()):
            with contextlib.suppress(VinecacheError):
                self.remote(ticket).report_digest(name, content)
        return 0, ""

    def _store(self, entry: Entry, path: str) -> Cachename:
        name = entry.name
        if entry.level is Level.TASK or os.path.islink(path):
            raise VinecacheError("it is for one task, or is a symbolic link")
        store = self._run.stores[entry.level]
        if is_content(name):
            return store.add_path(path, expect=name, move=True)
        if name.executable and os.path.isfile(path) and not os.access(path, os.X_OK):
            raise VinecacheError("it is not executable")
        content = store.add_path(path, move=True)
        store.alias(name, content)
        return content


def _name_of(path: str, like: Cachename) -> Cachename | str:
    from vinecache.naming.files import hash_file
    from vinecache.naming.scan import scan_tree

    try:
        if os.path.isfile(path):
            return like._replace(kind="file", hex=hash_file(path, like.basis)[0].hex())
        return scan_tree(path, like.basis).name
    except (VinecacheError, OSError) as error:
        return one_line(error)
