"""The manager's methods for files. Declaring one reads and sends nothing."""

import os
import threading
from typing import Any

import ndcctools.taskvine as stock

from vinecache.naming.origins.names import checksum_name
from vinecache.service.wire import Level
from vinecache.taskvine import recipes
from vinecache.taskvine.fetching import fetch_cached, fetch_temp
from vinecache.taskvine.file import (
    BufferFile,
    File,
    MinitaskFile,
    PathFile,
    TempFile,
    Unlinker,
    UrlFile,
)
from vinecache.taskvine.lifecycle import Cache, Lifecycle, level_of
from vinecache.taskvine.locking import locked
from vinecache.taskvine.plan import Plan
from vinecache.taskvine.task import Task, adopt

_REMOTE = "nothing tells whether its source has changed"


class Declaring(Lifecycle):
    _finalizing_thread: int | None = None

    @property
    def _for_python_task(self) -> bool:
        """Whether the caller is a Python task that declares its function, arguments or result."""
        return self._finalizing_thread == threading.get_ident()

    def _level(self, cache: Cache) -> Level:
        level = level_of(cache)
        return max(level, self._min_level) if level and not self._for_python_task else level

    def _finalize(self, task: Task) -> None:
        task.manager = self
        if isinstance(task, stock.PythonTask):
            self._finalizing_thread = threading.get_ident()
        try:
            task.submit_finalize()
        finally:
            self._finalizing_thread = None

    def declare_file(
        self,
        path: str | os.PathLike[str],
        cache: Cache = False,
        peer_transfer: bool = True,
        unlink_when_done: bool = False,
    ) -> File:
        given = os.fsdecode(path)
        if not given or "\0" in given:
            raise ValueError(f"{given!r} is not a path")
        file = PathFile(given, self._level(cache), peer_transfer)
        file.internal = self._for_python_task
        if unlink_when_done:
            self._unlinkers[file] = Unlinker.find(file.place) or Unlinker(file.place)
        return file

    def declare_buffer(
        self, buffer: bytes | str | None = None, cache: Cache = False, peer_transfer: bool = True
    ) -> File:
        if buffer is not None and not isinstance(buffer, bytes):
            buffer = buffer.encode() if isinstance(buffer, str) else bytes(memoryview(buffer))
        file = BufferFile(buffer, self._level(cache), peer_transfer)
        file.internal = self._for_python_task
        return file

    def declare_temp(self) -> File:
        file = TempFile()
        file.internal = self._for_python_task
        return file

    def declare_url(
        self,
        url: str,
        cache: Cache = False,
        peer_transfer: bool = True,
        checksum: str | None = None,
    ) -> File:
        """With `checksum="sha256:HEX"`, the URL is named without a request."""
        if not isinstance(url, str):
            raise TypeError(f"url {url} is not a str")
        if checksum is not None:
            checksum_name(checksum)  # Refuses a malformed one here, not in `wait`.
        return UrlFile(url, checksum, self._level(cache), peer_transfer)

    @locked
    def declare_minitask(
        self,
        minitask: Task,
        source: str,
        cache: Cache = False,
        peer_transfer: bool = True,
        deterministic: bool = True,
    ) -> File:
        """With `deterministic=False`, the output is never reused beyond this workflow."""
        task = adopt(minitask)
        if task._adopted:
            raise TypeError("a minitask's environment must be known: use vinecache.taskvine.Task")
        self._finalize(task)
        plan = task._plan.copy()
        plan.command = task.command
        doubt = None if deterministic else "it is declared not deterministic"
        file = MinitaskFile(plan, source, self._level(cache), doubt)
        file.salt = task._salt
        return file

    def _recipe(self, plan: Plan, cache: Cache, doubt: str | None = None) -> File:
        return MinitaskFile(plan, recipes.OUTPUT, self._level(cache), doubt)

    def _package(self, package: File | str | os.PathLike[str]) -> File:
        return package if isinstance(package, File) else self.declare_file(package, cache=True)

    def declare_untar(
        self, tarball: File, cache: Cache = False, peer_transfer: bool = True
    ) -> File:
        return self._recipe(recipes.untar(tarball), cache)

    def declare_poncho(
        self, package: File | str, cache: Cache = False, peer_transfer: bool = True
    ) -> File:
        return self._recipe(recipes.poncho(self._package(package)), cache)

    def declare_starch(
        self, starch: File | str, cache: Cache = False, peer_transfer: bool = True
    ) -> File:
        return self._recipe(recipes.starch(self._package(starch)), cache)

    def declare_xrootd(
        self,
        source: str,
        proxy: File | None = None,
        env: File | None = None,
        cache: Cache = False,
        peer_transfer: bool = True,
    ) -> File:
        if proxy is None and (usual := recipes.default_proxy()):
            proxy = PathFile(usual, Level.WORKFLOW, False)
        return self._recipe(recipes.xrootd(source, proxy, env), cache, _REMOTE)

    def declare_chirp(
        self,
        server: str,
        source: str,
        ticket: File | None = None,
        env: File | None = None,
        cache: Cache = False,
        peer_transfer: bool = True,
    ) -> File:
        return self._recipe(recipes.chirp(server, source, ticket, env), cache, _REMOTE)

    @locked
    def undeclare_file(self, file: File | None) -> None:
        if file is None:
            return
        file.undeclared = True
        self._unlinkers.pop(file, None)
        if self._open and not file.users:
            self._open.depot.forget(file)

    @locked
    def prune_file(self, file: File) -> None:
        native = self._dispatcher.depot.on_workers(file)
        if native and not file.users:
            self._dispatcher.depot.prune(native)

    def get_file_replica_count(self, file: File) -> int:
        native = self._dispatcher.depot.on_workers(file)
        return (native and native.replicas(self._dispatcher.address)) or 0

    @locked
    def fetch_file(self, file: File) -> str | None:
        """As in TaskVine, the text up to the first NUL; `file.contents()` then has the bytes."""
        data: bytes | None
        if isinstance(file, TempFile):
            data = fetch_temp(self._dispatcher, file)
        elif isinstance(file, BufferFile):
            data = file.data
        elif isinstance(file, PathFile):
            data = file.contents() if os.path.isfile(file.path) else None
        else:
            data = fetch_cached(self._dispatcher, file)
        return None if data is None else data.partition(b"\0")[0].decode(errors="surrogateescape")

    def disable_peer_transfers(self) -> Any:
        self._dispatcher.outputs.peer_transfers = False
        return super().disable_peer_transfers()

    def enable_peer_transfers(self) -> Any:
        self._dispatcher.outputs.peer_transfers = True
        return super().enable_peer_transfers()
