"""Which task has which shared inputs, and whether they stayed sound while it ran."""

import os
import threading
import time
from typing import NamedTuple

from vinecache.service.orders import Orders, Shared
from vinecache.settings import trusts_tasks
from vinecache_worker.courier import Courier
from vinecache_worker.guard import copies, leases, outputs
from vinecache_worker.guard.suspects import Suspects
from vinecache_worker.guard.watch import ALL_ALONG, Watch, inode_at
from vinecache_worker.workspace import Workspace

_IDLE_SECONDS = 60  # Then a file's descriptor is given back.


class _Task(NamedTuple):
    watches: dict[str, Watch]
    orders: Orders
    began: float


class Warden:
    """A task is known by the name of its sandbox. Each check gives the entries that failed it."""

    def __init__(self, workspace: Workspace, courier: Courier) -> None:
        self.workspace = workspace
        self._courier = courier
        self._lock = threading.Lock()
        self._watches: dict[str, Watch] = {}
        self._replaced: list[Watch] = []  # Their tasks may still run.
        self._tasks: dict[str, _Task] = {}

    def start(self, sandbox: str, orders: Orders) -> list[str]:
        spoiled = self.enter(sandbox, orders)
        with self._lock:
            task = self._tasks[sandbox] = self._tasks[sandbox]._replace(began=time.monotonic())
        originals = {entry: one.unwatched for entry, one in task.watches.items() if one.unwatched}
        if originals and not (spoiled or trusts_tasks()):
            for entry in (spoiled := copies.swap_in(self.workspace, sandbox, originals)):
                task.watches[entry].sound = False  # A library hears of it from later checks.
        return spoiled

    def enter(self, sandbox: str, orders: Orders) -> list[str]:
        """For a task that began on vouchers, this comes at its end."""
        with self._lock:
            watches = {shared.entry: self._watch(shared.entry) for shared in orders.inputs}
            self._tasks[sandbox] = _Task(watches, orders, ALL_ALONG)
        return [
            shared.entry
            for shared in orders.inputs
            if not watches[shared.entry].enter(sandbox, shared, self._courier)
        ]

    def expect(self, entry: str) -> None:
        """For a tree that the worker is about to move into its cache."""
        while os.path.exists(f"{self.workspace.transfer}/{entry}"):
            time.sleep(0.01)
        self.enter(entry, Orders([Shared(entry, False, None)], {}))

    def _watch(self, entry: str) -> Watch:
        path = f"{self.workspace.cache}/{entry}"
        watch, inode = self._watches.get(entry), inode_at(path)
        if watch is None or watch.inode != inode:
            self._replaced += [watch] if watch else []
            watch = self._watches[entry] = Watch(path, inode)
        return watch

    def look(self, sandbox: str, final: bool) -> list[str]:
        """KeyError if the task was not started here."""
        watches, _, began = self._tasks[sandbox]
        return [entry for entry, one in watches.items() if not one.spared(sandbox, began, final)]

    def end(self, sandbox: str) -> list[str]:
        orders = self._tasks[sandbox].orders
        outputs.settle(f"{self.workspace.path}/{sandbox}", self.workspace.cache, orders)
        spoiled = self.look(sandbox, final=True)
        with self._lock:
            del self._tasks[sandbox]
        return spoiled

    def sweep(self) -> None:
        """Let go of what the worker has deleted, since a descriptor keeps its room on the disk."""
        with self._lock:
            for sandbox in list(self._tasks):
                if not os.path.exists(f"{self.workspace.path}/{sandbox}"):
                    del self._tasks[sandbox]
            used = {watch for task in self._tasks.values() for watch in task.watches.values()}
            idle = {entry: watch for entry, watch in self._watches.items() if watch not in used}
            done = [watch for watch in self._replaced if watch not in used]
            self._replaced = [watch for watch in self._replaced if watch in used]
            crowded = leases.room() < leases.capacity() // 4
            since = time.monotonic() - (0 if crowded else _IDLE_SECONDS)
            for entry, watch in idle.items():
                expired = not watch.lasting and watch.last_used < since
                if expired or inode_at(watch.path) != watch.inode:
                    done.append(self._watches.pop(entry))
        for watch in done:
            watch.close()

    def take_last_look(self) -> None:
        """Before trees go back to the store: a task that was killed has had no check."""
        with self._lock:
            watches = [*self._watches.values(), *self._replaced]
        for watch in watches:
            watch.check_directories()
        if Suspects().fingerprints():
            for watch in watches:
                watch.close()
