"""`Manager`: TaskVine's interface for submitting, awaiting and cancelling tasks."""

import time
from collections.abc import Callable
from typing import Any

import ndcctools.taskvine as stock
from ndcctools.taskvine import cvine

from vinecache.taskvine.dispatcher import Dispatcher
from vinecache.taskvine.job import Job
from vinecache.taskvine.locking import locked
from vinecache.taskvine.rebinding import rebound
from vinecache.taskvine.reporting import Reporting
from vinecache.taskvine.serverless import Serverless
from vinecache.taskvine.task import FunctionCall, PythonTask, Task, adopt

Timeout = int | float | str


class Manager(Serverless, Reporting):
    """`ndcctools.taskvine.Manager`, with a cache. The options are in docs/taskvine.md."""

    _next_id = 1

    @locked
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

    def tune(self, name: str, value: float) -> Any:
        if name == "transient-error-interval":
            self._dispatcher.recovery.bench_seconds = value if value >= 1 else 15
        return super().tune(name, value)
