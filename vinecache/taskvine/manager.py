"""`Manager`: TaskVine's interface for submitting, awaiting and cancelling tasks."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import ndcctools.taskvine as stock
from ndcctools.taskvine import cvine

from vinecache.errors import VinecacheError
from vinecache.naming.names import Unnameable
from vinecache.taskvine.dispatcher import Dispatcher
from vinecache.taskvine.job import Job
from vinecache.taskvine.locking import locked
from vinecache.taskvine.rebinding import rebound
from vinecache.taskvine.reporting import Reporting
from vinecache.taskvine.serverless import Serverless
from vinecache.taskvine.task import FunctionCall, PythonTask, Task, adopt

log = logging.getLogger("vinecache")

Timeout = int | float | str
# They find a temp's users by the address of its file, and our readers mount a twin of that.
_PRUNING_TUNES = ("clean-redundant-replicas", "shift-disk-load")


class Manager(Serverless, Reporting):
    """`ndcctools.taskvine.Manager`, with a cache. The options are in docs/taskvine.md."""

    _next_id = 1

    @locked
    def submit(self, task: Task) -> int:
        dispatcher = self._dispatcher
        task = adopt(task)
        if task._number:
            raise ValueError(f"invalid task description: task {task._number} was submitted before")
        task.manager = self
        if isinstance(task, PythonTask):
            self._submit_call(task, dispatcher)
        else:
            self._finalize(task)
            job = self._new_job(task)
            self._admit(job, dispatcher.memoizer.keys.facts(task) if dispatcher.memoizer else None)
        task._number = self._next_id
        self._next_id += 1
        self._submitted += 1
        if task.cached:
            task._state = "DONE"
            self._finished.add(task)
        return task._number

    def _submit_call(self, task: PythonTask, dispatcher: Dispatcher) -> None:
        memoizer = dispatcher.memoizer
        facts = memoizer.keys.facts(task) if memoizer else None
        if isinstance(facts, dict) and self._answered(task, facts, dispatcher):
            return
        job = self._new_job(task)
        if not isinstance(task, FunctionCall):
            function = task._fn_def[0]
            while isinstance(function, partial):
                function = function.func
            job.label = getattr(function, "__qualname__", None) or type(function).__qualname__
        self._finalize(task)
        self._admit(job, facts)

    @staticmethod
    def _answered(task: PythonTask, facts: dict[str, str], dispatcher: Dispatcher) -> bool:
        assert dispatcher.memoizer is not None
        plan, library = task._added, None
        if task._tmp_output_enabled or (plan and (plan.inputs or plan.outputs)):
            return False
        if name := task._library_name("get_library_required"):
            library = dispatcher.libraries.get(name)
            if not (library and dispatcher.intake.names_early(library)):
                return False
        command = cvine.vine_task_get_command(task._task) or ""
        return dispatcher.memoizer.answer(task, command, facts, library)

    def _new_job(self, task: Task) -> Job:
        plan = task._plan
        job = Job(task, plan, self._next_id)
        job.label = plan.command = cvine.vine_task_get_command(task._task) or ""
        job.needs_library = task._library_name("get_library_required")
        if self._dispatcher.memoizer:
            job.own_mounts = len(plan.inputs), len(plan.outputs)
        return job

    def _admit(self, job: Job, facts: dict[str, str] | Unnameable | None) -> None:
        dispatcher = self._dispatcher
        if dispatcher.memoizer and facts is not None:
            dispatcher.memoizer.enrol(job, facts)
        job.task._number, job.task._state = job.number, "READY"
        dispatcher.admit(job)

    def wait_for_tag(self, tag: str | None, timeout: Timeout = "wait_forever") -> Task | None:
        return self._take(tag, None) or self._wait(tag, None, timeout)

    def wait_for_task_id(self, task_id: int, timeout: Timeout = "wait_forever") -> Task | None:
        return self._take(None, task_id) or self._wait(None, task_id, timeout)

    @locked
    def _take(self, tag: str | None, number: int | None) -> Task | None:
        return self._finished.take(tag, number)

    @locked
    def _turn(self, seconds: int) -> None:
        self._dispatcher.turn(seconds)
        self._report()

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
            self._turns.give_way()
            self._turn(1 if before < deadline else 0)
            task = self._take(tag, number)
            now = time.time()
            if task or now >= deadline or (idle and int(now) == before):
                return task

    def empty(self) -> int:
        return int(not (self._dispatcher.jobs or self._finished))

    @locked
    def hungry(self) -> int:
        self._dispatcher.catch_up()  # TaskVine goes by the sizes of its own tasks.
        return max(0, int(super().hungry()) - self._dispatcher.held)

    def task_state(self, task_id: int) -> str:
        job = self._dispatcher.jobs.get(task_id)
        return job.task.state if job else "DONE" if 0 < task_id < self._next_id else "UNKNOWN"

    def set_min_task_id(self, minid: int) -> int:
        super().set_min_task_id(minid)
        self._next_id = max(self._next_id, minid)
        return self._next_id

    @locked
    def _cancel(self, wanted: Callable[[Task], bool]) -> int:
        jobs = [job for job in self._dispatcher.jobs.values() if wanted(job.task)]
        return sum(map(self._dispatcher.cancel, jobs))

    @locked
    def cancel_by_task_id(self, id: int) -> int:
        job = self._dispatcher.jobs.get(id)
        return self._dispatcher.cancel(job) if job else 0

    @locked
    def cancel_by_task_tag(self, tag: str) -> int:
        tagged = (job for job in self._dispatcher.jobs.values() if job.task.tag == tag)
        return int(any(map(self._dispatcher.cancel, tagged)))

    def cancel_all_by_tag(self, tag: str) -> int:
        return self._cancel(lambda task: bool(task.tag == tag))

    def cancel_by_category(self, category: str) -> int:
        return self._cancel(lambda task: bool(task.category == category))

    def cancel_all(self) -> int:
        return self._cancel(lambda task: True)

    map = rebound(stock.Manager.map, PythonTask=PythonTask)
    pair = rebound(stock.Manager.pair, PythonTask=PythonTask)
    tree_reduce = rebound(stock.Manager.tree_reduce, PythonTask=PythonTask)

    def enable_tasks_cache(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise VinecacheError(
            "enable_tasks_cache can give one function's value for another's: "
            "use Manager(memoize=True)"
        )

    def tune(self, name: str, value: float) -> Any:
        if name in _PRUNING_TUNES and value:
            log.warning("tune(%r) is ignored: it would delete temp files that are in use", name)
            return 0
        if name == "transient-error-interval":
            self._dispatcher.recovery.bench_seconds = value if value >= 1 else 15
        return super().tune(name, value)
