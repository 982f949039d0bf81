"""A manager's options, and what it starts and stops."""

import atexit
import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ndcctools.taskvine as stock
from ndcctools.taskvine import cvine

from vinecache import settings
from vinecache.naming.namer import Namer
from vinecache.service.child import ChildService
from vinecache.service.wire import Level
from vinecache.taskvine.dispatcher import Dispatcher
from vinecache.taskvine.file import File, Unlinker
from vinecache.taskvine.finished import Finished
from vinecache.taskvine.locking import Turns, locked

log = logging.getLogger("vinecache")

Cache = bool | str | None
_LEVELS = {level.name.lower(): level for level in Level}
_open_managers: "weakref.WeakSet[Lifecycle]" = weakref.WeakSet()


def level_of(cache: Cache) -> Level:
    if cache is True:
        return Level.WORKFLOW
    if cache and cache not in _LEVELS:
        raise ValueError(f"{cache} is not a valid cache level: use {', '.join(_LEVELS)}")
    return _LEVELS[cache] if cache else Level.TASK


class Lifecycle(stock.Manager):
    _open: Dispatcher | None = None
    _taskvine: Any = None
    _tls: tuple[str, str] | None = None
    _staging = ""

    def __init__(
        self,
        port: int | tuple[int, int] | list[int] = cvine.VINE_DEFAULT_PORT,
        *args: Any,
        memoize: bool = False,
        audit: float = 0.0,
        min_cache: Cache = None,
        delivery: str | None = None,
        copy_on_stock: bool = True,
        service_host: str | None = None,
        service_port: int | tuple[int, int] | None = None,
        status_port: int | None = None,
        cache_dir: settings.StrPath | None = None,
        algorithm: str = "blake3",
        init_fn: Callable[[Any], object] | None = None,
        **kwargs: Any,
    ) -> None:
        if delivery not in (None, "pull", "push"):
            raise ValueError(f'delivery is "pull", "push" or None, not {delivery!r}')
        if not 0 <= audit <= 1 or (audit and not memoize):
            raise ValueError(f"audit is a share from 0 to 1 and needs memoize=True, not {audit!r}")
        self._min_level = level_of(min_cache)
        self._namer = Namer(cache_dir, algorithm)
        self._unlinkers: dict[File, Unlinker] = {}
        self._finished = Finished()
        self._submitted = 0
        self._pid = os.getpid()
        self._turns = Turns()
        with _port_range_kept_from_children():
            super().__init__(port, *args, **kwargs)
        try:
            self._open = self._start(
                _service_ports(service_port, port),
                service_host,
                status_port,
                delivery,
                memoize,
                audit,
            )
            self._open.run_info = self._folder_of_logs()
            self._open.depot.copy_on_stock = copy_on_stock
            # The progress bar of `as_completed` counts these two.
            self._task_table, self._cached_queue = self._open.jobs, self._finished
            _open_managers.add(self)
            if init_fn:
                init_fn(self)
        except BaseException:
            self._free()
            raise

    def _start(
        self,
        ports: tuple[int, int] | None,
        host: str | None,
        status_port: int | None,
        delivery: str | None,
        memoize: bool,
        audit: float,
    ) -> Dispatcher:
        # Two of TaskVine's managers can share a staging folder, which either then deletes.
        shared = os.path.abspath(super().staging_directory)
        beside = shared if self._staging_explicit else os.path.dirname(shared)
        self._private = tempfile.mkdtemp(prefix="staging-", dir=beside)
        self._staging = shared if self._staging_explicit else self._private
        for folder in ("outputs", "arguments", "functions"):
            os.makedirs(os.path.join(self._staging, folder), exist_ok=True)
        memoizer = None
        if memoize:
            from vinecache.memo.memo import Memo
            from vinecache.taskvine.memoizing import Memoizer

            memo = Memo(self._namer.cache_dir, self._namer, audit)
            memoizer = Memoizer(memo, self._namer, self._staging)
        service = ChildService(
            host=host,
            ports=ports,
            manager_port=self.port,
            tls=self._tls,
            status_port=status_port,
        )
        return Dispatcher(
            self._taskvine,
            service,
            self._namer,
            self._private,
            delivery,
            memoizer,
            self._finished.add,
        )

    def _folder_of_logs(self) -> str:
        """This run's, or the one for all runs if that is surely TaskVine's alone."""
        this_run = os.path.realpath(f"{self.logging_directory}/..")
        all_runs, _ = os.path.split(this_run)
        return all_runs if os.path.basename(all_runs) == "vine-run-info" else this_run

    def _setup_ssl(self, ssl: Any, run_info_path: str) -> Any:
        key, certificate = super()._setup_ssl(ssl, run_info_path)
        self._tls = (key, certificate) if key else None
        return key, certificate

    def _free(self) -> None:
        if self._taskvine is not None and os.getpid() == self._pid:
            self._stop()

    @locked
    def _stop(self) -> None:
        dispatcher = self._open
        if dispatcher:
            log.info("%s", self.cache_stats.summary())
        super()._free()
        self._open = None
        if dispatcher:
            dispatcher.close()
            self._namer.close()
        self._unlinkers.clear()
        if self._staging:
            shutil.rmtree(self._private, ignore_errors=True)

    def close(self) -> None:
        """Release the workers and stop the service, as leaving a `with` block does."""
        self._free()

    @property
    def _dispatcher(self) -> Dispatcher:
        if self._open is None:
            raise RuntimeError("the manager is closed")
        return self._open

    @property
    def staging_directory(self) -> str:
        return self._staging or str(super().staging_directory)

    @property
    def service_port(self) -> int:
        return self._dispatcher.service.ticket.port

    @property
    def status_port(self) -> int | None:
        return self._dispatcher.service.status_port


@contextmanager
def _port_range_kept_from_children() -> Iterator[None]:
    """TaskVine leaves its range in the environment, where workers started later trip over it."""
    before = {name: os.environ.get(name) for name in ("TCP_LOW_PORT", "TCP_HIGH_PORT")}
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


def _service_ports(asked: Any, manager_ports: Any) -> tuple[int, int] | None:
    """A range for the service: the one asked for, else the manager's if that has room."""
    if asked is not None:
        return (asked, asked) if isinstance(asked, int) else tuple(asked)
    if isinstance(manager_ports, int) or manager_ports[0] == manager_ports[1]:
        return None
    return tuple(manager_ports)


@atexit.register
def _close_all() -> None:
    """While the interpreter is still whole."""
    for manager in list(_open_managers):
        manager._free()
