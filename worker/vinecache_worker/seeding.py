"""Lending the latest entries to a workspace, so that TaskVine schedules by them."""

import contextlib
import os

from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename
from vinecache.service.wire import MARKER, Level
from vinecache.store.records import is_content
from vinecache.store.scratch import remove
from vinecache_worker.node import Run

MIB = 1 << 20
MAX_ENTRIES = 200
MAX_FILES = 20_000  # We and vine_worker each walk them before it can connect.


class Seeds:
    def __init__(self, run: Run, disk: int | None) -> None:
        """`disk` is the worker's --disk, in MiB."""
        self._run, self._workspace = run, run.workspace
        self._store = run.stores[Level.FOREVER]
        self._witnesses: dict[Cachename, tuple[str, int]] = {}
        status = os.statvfs(self._workspace.path)
        free = status.f_bavail * status.f_frsize
        # --disk grows by the seeds, and vine_worker quits if it is more than is free.
        self._budget = min(disk * MIB // 4, (free - disk * MIB) // 2) if disk else free // 20
        # Seeds cannot be evicted, so they must leave room in the store.
        self._budget = min(self._budget, (self._store.space.limit or 0) // 2)

    def sow_first(self, disk: int | None) -> int | None:
        """Gives the --disk that leaves tasks as much as `disk` would without seeds."""
        added = -(-self.sow() // MIB)
        if disk is None:
            return None
        self._budget = added * MIB
        return disk + added

    def sow(self) -> int:
        """Gives the bytes that were seeded."""
        marker = f"{self._workspace.cache}/{MARKER}"
        remove(marker)
        os.close(os.open(marker, os.O_CREAT, 0o400))
        self._workspace.announce(MARKER, 0)
        if not self._can_link():
            return 0
        records, size, files = self._store.folders.records, 0, 0
        latest = [(used, records.read(name)) for used, name in records.by_last_use(MAX_ENTRIES)]
        aliased = {record.content for _, record in latest if record and not is_content(record.name)}
        for used, record in latest:
            if not record or record.name in aliased:
                continue
            if size + record.size <= self._budget and files + record.files <= MAX_FILES:
                if self._sow_one(record.name, record.size):
                    size, files = size + record.size, files + record.files
                records.touch(record.name, used)  # To be seeded is not to be used.
        return size

    def _sow_one(self, name: Cachename, size: int) -> bool:
        path = f"{self._workspace.cache}/{name}"
        try:
            self._store.materialise(name, path, private=False)
            self._workspace.announce(str(name), size)
        except (VinecacheError, OSError):
            remove(f"{path}.meta")
            remove(path)
            return False
        witness = _a_file_in(path)
        self._witnesses[name] = witness, os.lstat(witness).st_ctime_ns
        return True

    def _can_link(self) -> bool:
        """Copying seeds from another file system would delay the start. The hook serves them."""
        try:
            with self._store.folders.scratch.path() as path:
                os.link(f"{self._workspace.cache}/{MARKER}", path)
        except OSError:
            return False
        return True

    def take_back(self) -> None:
        """Empty the workspace of our names. Trees go back, to be checked when next lent."""
        for name, (witness, changed) in self._witnesses.items():
            # Nothing tells us when a task gets a seed, but its link into the sandbox moves a ctime.
            with contextlib.suppress(OSError):
                if os.lstat(witness).st_ctime_ns != changed:
                    self._store.touch(name)
        self._witnesses.clear()
        for entry in list(self._workspace.entries()):
            self._workspace.distrust(entry)
            store = self._run.stores[Level.WORKER]
            if entry.level is Level.FOREVER or self._store.resolve(entry.name):
                store = self._store
            store.take_back(entry.name, f"{self._workspace.cache}/{entry}")


def _a_file_in(path: str) -> str:
    for folder, _, names in os.walk(path):
        if names:
            return f"{folder}/{names[0]}"
    return path
