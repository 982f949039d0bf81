"""`Manager`: TaskVine's interface in front of the dispatcher."""

import atexit
import logging
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ndcctools.taskvine as stock
from ndcctools.taskvine import cvine

from vinecache import settings
from vinecache.naming.namer import Namer
from vinecache.service.child import ChildService
from vinecache.taskvine import libraries
from vinecache.taskvine.declaring import Cache, Declaring, level_of
from vinecache.taskvine.dispatcher import Dispatcher
from vinecache.taskvine.file import BufferFile, File, PathFile, TempFile
from vinecache.taskvine.finished import Finished
from vinecache.taskvine.job import Job, count_users
from vinecache.taskvine.rebinding import rebound
from vinecache.taskvine.reporting import CacheStats
from vinecache.taskvine.task import FunctionCall, LibraryTask, PythonTask, Task, adopt

log = logging.getLogger("vinecache")

Timeout = int | float | str
_OURS = {"PythonTask": PythonTask, "FunctionCall": FunctionCall, "LibraryTask": LibraryTask}
_open_managers: "weakref.WeakSet[Manager]" = weakref.WeakSet()


class Manager(Declaring):
    """`ndcctools.taskvine.Manager`, with a cache. The options are in docs/taskvine.md."""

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
        service_host: str | None = None,
        service_port: int | tuple[int, int] | None = None,
        status_port: int | None = None,
        cache_dir: settings.StrPath | None = None,
        algorithm: str = "blake3",
        init_fn: Callable[["Manager"], object] | None = None,
        **kwargs: Any,
    ) -> None:
        if delivery not in (None, "pull", "push"):
            raise ValueError(f'delivery is "pull", "push" or None, not {delivery!r}')
        if not 0 <= audit <= 1 or (audit and not memoize):
            raise ValueError(f"audit is a share from 0 to 1 and needs memoize=True, not {audit!r}")
        self._min_level = level_of(min_cache)
        self._namer = Namer(cache_dir, algorithm)
        self._unlinkers = {}
        self._finished = Finished()
        self._next_id = 1
        self._submitted = 0
        self._tasks_left = 0
        self._told_left = 0
        self._next_report = 0.0
        self._last_stats = CacheStats()
        self._pid = os.getpid()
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

    def _setup_ssl(self, ssl: Any, run_info_path: str) -> Any:
        key, certificate = super()._setup_ssl(ssl, run_info_path)
        self._tls = (key, certificate) if key else None
        return key, certificate

    def _free(self) -> None:
        if self._taskvine is None or os.getpid() != self._pid:
            return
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

    # Tasks

    def submit(self, task: Task) -> int:
        dispatcher = self._dispatcher
        task = adopt(task)
        if task._number:
            raise ValueError(f"invalid task description: task {task._number} was submitted before")
        plan = task._plan
        plan.command = cvine.vine_task_get_command(task._task) or ""
        job = Job(task, plan, self._next_id)
        job.needs_library = task._library_name("get_library_required")
        task.manager = self
        if dispatcher.memoizer:
            dispatcher.memoizer.describe(job, self._function_buffers)
        plain_call = isinstance(task, PythonTask) and not task._tmp_output_enabled
        task._number = job.number
        try:
            if not (
                job.facts is not None
                and plain_call
                and job.own_mounts == (0, 0)
                and dispatcher.answer_at_once(job)
            ):
                self._finalize_noting(task, dispatcher)
                task._state = "READY"
                dispatcher.admit(job)
        except BaseException:
            task._number = 0
            if dispatcher.memoizer:
                dispatcher.memoizer.leave(job)
            raise
        self._next_id += 1
        self._submitted += 1
        return job.number

    def _finalize_noting(self, task: Task, dispatcher: Dispatcher) -> None:
        plain = isinstance(task, PythonTask) and not isinstance(task, FunctionCall)
        if dispatcher.memoizer and plain and task._fn_def[0] not in self._function_buffers:
            dispatcher.memoizer.note_pickled(task._fn_def[0])
        self._finalize(task)

    def wait_for_tag(self, tag: str | None, timeout: Timeout = "wait_forever") -> Task | None:
        return self._finished.take(tag, None) or self._wait(tag, None, timeout)

    def wait_for_task_id(self, task_id: int, timeout: Timeout = "wait_forever") -> Task | None:
        return self._finished.take(None, task_id) or self._wait(None, task_id, timeout)

    def _wait(self, tag: str | None, number: int | None, timeout: Timeout) -> Task | None:
        dispatcher = self._dispatcher
        if isinstance(timeout, str) and timeout != "wait_forever":
            raise TypeError(f'timeout is a number of seconds or "wait_forever", not {timeout!r}')
        forever = isinstance(timeout, str) or timeout == cvine.VINE_WAIT_FOREVER
        # TaskVine counts in whole seconds of the wall clock.
        deadline = float("inf") if forever else int(time.time()) + float(timeout)
        while True:
            idle = not dispatcher.jobs
            before = int(time.time())
            dispatcher.turn(1 if before < deadline else 0)
            self._report()
            task = self._finished.take(tag, number)
            now = time.time()
            if task or now >= deadline or (idle and int(now) == before):
                return task

    def empty(self) -> int:
        return int(not (self._dispatcher.jobs or self._finished))

    def hungry(self) -> int:
        self._dispatcher.release()  # TaskVine goes by the sizes of the tasks that it has.
        return max(0, int(super().hungry()) - self._dispatcher.held)

    def task_state(self, task_id: int) -> str:
        job = self._dispatcher.jobs.get(task_id)
        return job.task.state if job else "DONE" if 0 < task_id < self._next_id else "UNKNOWN"

    def set_min_task_id(self, minid: int) -> int:
        super().set_min_task_id(minid)
        self._next_id = max(self._next_id, minid)
        return self._next_id

    def _cancel(self, wanted: Callable[[Task], bool]) -> int:
        jobs = [job for job in self._dispatcher.jobs.values() if wanted(job.task)]
        return sum(map(self._dispatcher.cancel, jobs))

    def cancel_by_task_id(self, id: int) -> int:
        job = self._dispatcher.jobs.get(id)
        return self._dispatcher.cancel(job) if job else 0

    def cancel_by_task_tag(self, tag: str) -> int:
        tagged = (job for job in self._dispatcher.jobs.values() if job.task.tag == tag)
        return int(any(map(self._dispatcher.cancel, tagged)))

    def cancel_all_by_tag(self, tag: str) -> int:
        return self._cancel(lambda task: bool(task.tag == tag))

    def cancel_by_category(self, category: str) -> int:
        return self._cancel(lambda task: bool(task.category == category))

    def cancel_all(self) -> int:
        return self._cancel(lambda task: True)

    map = rebound(stock.Manager.map, **_OURS)
    pair = rebound(stock.Manager.pair, **_OURS)
    tree_reduce = rebound(stock.Manager.tree_reduce, **_OURS)

    def tune(self, name: str, value: float) -> Any:
        if name == "transient-error-interval":
            self._dispatcher.recovery.bench_seconds = value if value >= 1 else 15
        return super().tune(name, value)

    def tasks_left_count(self, ntasks: int) -> None:
        self._tasks_left = self._told_left = ntasks
        super().tasks_left_count(ntasks)

    # Libraries

    def install_library(self, task: LibraryTask) -> None:
        if not isinstance(task, stock.LibraryTask):
            raise TypeError(f"Given task is of type {type(task)}. Please provide a LibraryTask.")
        ours = adopt(task)
        name = ours._library_name("get_libray_provided")
        if name in self._dispatcher.libraries:
            self.remove_library(name)
        ours._plan.command = ours.command
        ours._manager_will_free = False  # TaskVine gets a copy.
        self._library_table[name] = ours
        self._dispatcher.libraries[name] = libraries.Library(name, ours)
        count_users(ours._plan.inputs, 1, self._dispatcher.depot.forget)

    def remove_library(self, name: str) -> None:
        del self._library_table[name]
        library = self._dispatcher.libraries.pop(name)
        self._dispatcher.assembler.uninstall(library)
        count_users(library.plan.inputs, -1, self._dispatcher.depot.forget)

    def check_library_exists(self, library_name: str) -> bool:
        library = self._dispatcher.libraries.get(library_name)
        if library and library.deliveries is None:
            return True
        return bool(super().check_library_exists(library_name))

    _generate_library = rebound(stock.Manager.create_library_from_functions, **_OURS)
    create_library_from_command = rebound(stock.Manager.create_library_from_command, **_OURS)
    create_library_from_serverized_files = rebound(
        stock.Manager.create_library_from_serverized_files, **_OURS
    )

    def create_library_from_functions(
        self, library_name: str, *functions: Any, **options: Any
    ) -> Task:
        task = libraries.freshly_generated(
            lambda: self._generate_library(library_name, *functions, **options)
        )
        if memoizer := self._dispatcher.memoizer:
            by_name = {function.__name__: function for function in functions}
            options.pop("poncho_env", None)  # It is among the library's inputs.
            task._functions = memoizer.library_facts(by_name, sorted(options.items()))
        return task

    # Files

    def undeclare_file(self, file: File | None) -> None:
        if file is None:
            return
        file.undeclared = True
        self._unlinkers.pop(file, None)
        if self._open and not file.users:
            self._open.depot.forget(file)

    def prune_file(self, file: File) -> None:
        native = self._dispatcher.depot.on_workers(file)
        if native and not file.users:
            self._dispatcher.depot.prune(native)

    def get_file_replica_count(self, file: File) -> int:
        native = self._dispatcher.depot.on_workers(file)
        return (native and native.replicas(self._dispatcher.address)) or 0

    def fetch_file(self, file: File) -> str | None:
        """As in TaskVine, the text up to the first NUL; `file.contents()` then has the bytes."""
        data: bytes | None
        if isinstance(file, TempFile):
            data = self._dispatcher.fetch_temp(file)
        elif isinstance(file, BufferFile):
            data = file.data
        elif isinstance(file, PathFile):
            data = file.contents() if os.path.isfile(file.path) else None
        else:
            native = self._dispatcher.depot.on_workers(file)
            data = native.fetch(self._dispatcher.address) if native else None
        return None if data is None else data.partition(b"\0")[0].decode(errors="surrogateescape")

    # Figures

    @property
    def stats(self) -> Any:
        """TaskVine's figures, with the task counts those of the user's tasks."""
        dispatcher, results = self._dispatcher, self._finished.results
        stats = super().stats
        own_waiting = sum(1 for job in dispatcher.own if job.native and job.native.queued)
        stats.tasks_waiting += dispatcher.held - own_waiting
        stats.tasks_submitted = self._submitted
        stats.tasks_cancelled = results["cancelled"]
        stats.tasks_done = results.total() - results["cancelled"]
        stats.tasks_failed = results.total() - results["success"]
        return stats

    @property
    def cache_stats(self) -> CacheStats:
        if dispatcher := self._open:
            served = dispatcher.service.counters()
            memo = dispatcher.memoizer.memo if dispatcher.memoizer else None
            stats = CacheStats(
                bytes_hashed=self._namer.bytes_hashed + dispatcher.pusher.bytes_hashed,
                bytes_served=served.bytes_served,
                bytes_pushed=dispatcher.stats().bytes_sent,
                bytes_from_origins=served.bytes_from_origins,
                task_hits=memo.hits if memo else 0,
                task_misses=memo.misses if memo else 0,
                seconds_saved=memo.seconds_saved if memo else 0.0,
            )
            unmoved = dispatcher.depot.bytes_named - stats.bytes_moved
            self._last_stats = stats._replace(bytes_saved=max(unmoved, served.bytes_reused))
        return self._last_stats

    def _report(self) -> None:
        """Tell the factory, the notebook and the status page, twice a second."""
        now = time.monotonic()
        if now < self._next_report:
            return
        self._next_report = now + 0.5
        dispatcher = self._dispatcher
        if (left := self._tasks_left + dispatcher.held) != self._told_left:
            self._told_left = left
            super().tasks_left_count(left)
        self._update_status_display()
        if dispatcher.service.status_port is not None:
            stats = self.cache_stats
            misses = dispatcher.memoizer.memo.new_misses() if dispatcher.memoizer else []
            dispatcher.service.show(
                stats.task_hits,
                stats.task_misses,
                stats.seconds_saved,
                stats.bytes_hashed,
                stats.bytes_pushed,
                misses,
            )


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
