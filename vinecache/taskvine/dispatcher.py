"""Moves jobs from submission, through the intake, to TaskVine and back."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ndcctools.taskvine import cvine

from vinecache.errors import VinecacheError
from vinecache.naming.namer import Namer
from vinecache.service.child import ChildService
from vinecache.taskvine.arrivals import Arrivals
from vinecache.taskvine.assembly import Assembler
from vinecache.taskvine.delivery import Mounted
from vinecache.taskvine.depot import Depot
from vinecache.taskvine.intake import Intake
from vinecache.taskvine.job import Job
from vinecache.taskvine.libraries import Library
from vinecache.taskvine.native import NativeTask, address_of, poll, wait
from vinecache.taskvine.outputs import Outputs
from vinecache.taskvine.plan import Plan
from vinecache.taskvine.producers import Producers
from vinecache.taskvine.push import Pusher
from vinecache.taskvine.recovery import Recovery
from vinecache.taskvine.remaking import absent_temp, remake
from vinecache.taskvine.retiring import blocker_of
from vinecache.taskvine.route import Route
from vinecache.taskvine.task import Outcome, Task

if TYPE_CHECKING:
    from vinecache.taskvine.memoizing import Memoizer

log = logging.getLogger("vinecache")


class Dispatcher:
    def __init__(
        self,
        vine: Any,
        service: ChildService,
        namer: Namer,
        staging: str,
        delivery: str | None,
        memoizer: "Memoizer | None",
        on_finish: Callable[[Task], None],
    ) -> None:
        self._vine = vine
        self.address = address_of(vine)
        self.service = service
        self.memoizer = memoizer
        self._on_finish = on_finish
        self.pusher = Pusher(namer, staging)
        self.depot = Depot(
            self.address, service, self.pusher, lambda: self.stats().workers_connected
        )
        self.outputs = Outputs(self.address, staging)
        self._producers = Producers()
        self.assembler = Assembler(vine, self.depot, self.outputs)
        self._arrivals = Arrivals(self.depot, self.outputs, self._producers, memoizer)
        self.intake = Intake(self, namer, self._producers)
        self.recovery = Recovery(self)
        self.route = Route(self, delivery)
        self.run_info = ""  # The folder of TaskVine's logs.
        self.libraries: dict[str, Library] = {}

        self.jobs: dict[int, Job] = {}  # The user's unfinished jobs.
        self.released: dict[int, Job] = {}  # By the address of TaskVine's copy.
        self.withdrawn: dict[int, NativeTask] = {}  # Until TaskVine has let go of them.
        self._returned: list[Any] = []
        self._expiring = False
        self.own: set[Job] = set()  # The manager's own jobs that TaskVine has.
        self._warned: set[str] = set()

    # Entry

    def admit(self, job: Job) -> None:
        self.jobs[job.number] = job
        self.depot.count_users(job.plan.inputs, 1)
        self._producers.add(job)
        self.intake.add(job)

    def run_own(self, plan: Plan, given: tuple[Mounted, ...], on_end: Callable[[Job], None]) -> Job:
        """Run a small task of the manager's own."""
        job = Job(Task._of_the_manager(plan), plan)
        job.given, job.on_end = given, on_end
        self._submit(job)
        return job

    def requeue(self, job: Job, delay: float = 0.0) -> None:
        job.returning = bool(job.native_id) and not job.strikes
        self.intake.add(job, delay)

    # The loop

    def turn(self, seconds: int) -> None:
        """Release what can be, then let TaskVine work for at most a second."""
        unfinished = len(self.jobs)
        self._collect()
        if self.release() or len(self.jobs) < unfinished:
            return
        wait(self._vine, seconds, self._returned)
        self._collect()
        self.recovery.look()
        self.route.look()

    def _collect(self) -> None:
        while self._returned:
            if pointer := self._returned[0]:
                self._receive(pointer)
                poll(self._vine, self._returned)
            del self._returned[0]

    @property
    def held(self) -> int:
        """How many of the user's unfinished tasks TaskVine does not have."""
        return len(self.jobs) - len(self.released) + len(self.own)

    def stats(self, category: str | None = None) -> Any:
        stats = cvine.vine_stats()
        if category is None:
            cvine.vine_get_stats(self._vine, stats)
        else:
            cvine.vine_get_stats_category(self._vine, category, stats)
        return stats

    def bench_workers_for(self, seconds: float) -> None:
        cvine.vine_tune(self._vine, "transient-error-interval", seconds)

    def release(self) -> bool:
        """Returns whether that has made more jobs ready to be named."""
        intake = self.intake
        intake.name_due()
        if intake.named and self.route.ready(intake.named):
            batch, intake.named, waiting = intake.named[::-1], [], len(intake.fresh)
            try:
                while batch:
                    self.attempt(self._submit, batch[-1])
                    batch.pop()
            finally:
                intake.named += batch[::-1]  # After Ctrl-C, the next wait goes on from here.
            self.depot.puller.publish()
            return len(intake.fresh) > waiting
        return False

    def catch_up(self) -> None:
        """Bring TaskVine's queue into line with ours, as far as can be done outside `wait`."""
        if self._expiring:
            self._expiring = False
            poll(self._vine, self._returned)
            self._collect()
            if self.withdrawn:
                wait(self._vine, 1, self._returned)
                self._collect()
        # The producer of an input may be the very next task submitted.
        if all(
            mount.file.internal
            for job in self.intake.fresh
            if not job.finished
            for mount in job.plan.inputs
        ):
            self.release()

    def attempt(self, step: Callable[..., None], job: Job, *arguments: Any) -> None:
        if not job.finished and job.native is None:
            try:
                step(job, *arguments)
            except (OSError, VinecacheError) as error:
                self.recovery.settle(job, error)

    # Giving to TaskVine

    def _submit(self, job: Job) -> None:
        library = job.library
        if library and (library.retired or library.sources is None):
            self.requeue(job)
            return
        if library and (blocker := blocker_of(self, library)):
            job.wait_for(blocker)
            return
        if absent := absent_temp(job.sources, self.address):
            job.wait_for(remake(self, absent))
            return
        native = self.assembler.assemble(job, self.route.pull)
        job.native = job.task._running = native
        job.native_id = native.submit(self.address)
        self.released[native.address] = job
        if not job.number:
            self.own.add(job)
        if job.task._max_forsaken is not None or any(
            one.fallible or one.temp for one in job.deliveries
        ):
            self.recovery.watch(job, native)

    # Taking back

    def _take_back(self, job: Job, clear: bool) -> NativeTask:
        native = job.native
        assert native is not None
        del self.released[native.address]
        self.own.discard(job)
        self.recovery.watched.pop(job, None)
        self.depot.drop(job.deliveries, clear)
        job.native = job.task._running = None
        return native

    def withdraw(self, job: Job) -> None:
        native = self._take_back(job, clear=False)
        self.withdrawn[native.address] = native
        if native.queued:
            native.expire()
            self._expiring = True
        else:
            cvine.vine_cancel_by_task_id(self._vine, job.native_id)
        self.outputs.discard(job.landings, set())
        job.landings = ()

    def cancel(self, job: Job) -> int:
        if job.finished or job.cancelled:
            return 0
        if job.native and not job.native.queued:
            job.cancelled = bool(cvine.vine_cancel_by_task_id(self._vine, job.native_id))
            return int(job.cancelled)
        if job.native:
            self.withdraw(job)
        job.task._outcome = Outcome("cancelled")
        self._arrivals.none(job, f"task {job.number}, which produces it, was cancelled")
        self.finish(job)
        # Queues may hold the job for longer than the user holds the task.
        del job.task, job.plan
        return 1

    def fail(self, job: Job, cause: str, result: str = "input missing") -> None:
        if job.finished:
            return
        if job.native is not None:
            self.withdraw(job)
        if job.number and cause not in self._warned:
            self._warned.add(cause)
            log.warning("%s cannot run: %s", str(job), cause)
        job.failure = cause
        job.task._outcome = Outcome(result, stdout=cause + "\n")
        self._arrivals.none(job, f"task {job.number}, which produces it, could not run")
        self.finish(job)

    def _receive(self, pointer: Any) -> None:
        address = address_of(pointer)
        if self.withdrawn.pop(address, None) or not (job := self.released.get(address)):
            return
        task, result = job.task, cvine.vine_task_get_result(pointer)
        if result == cvine.VINE_RESULT_INPUT_MISSING and job.renames < 2 and not job.given:
            # Naming it again finds the cause, or that a worker now needs what was not prepared.
            for delivery in job.deliveries:
                if delivery.placeholder:
                    self.depot.prepare(delivery)
            self.start_over(job)
            return
        if self.recovery.reruns_if_spoiled(job, pointer):
            return
        self._take_back(job, clear=result != cvine.VINE_RESULT_CANCELLED).surrender()
        job.template = NativeTask(address_of(task._task))
        task._task = pointer
        if job.landings or job.key:
            self._arrivals.accept(job)
        self.finish(job)

    def start_over(self, job: Job) -> None:
        self._take_back(job, clear=False)
        self.outputs.discard(job.landings, set())
        job.renames += 1
        self.requeue(job)

    def finish(self, job: Job) -> None:
        job.finished = True
        job.task._state = "DONE"
        if self.memoizer:
            self.memoizer.leave(job)
        if job.on_end:
            job.on_end(job)
        else:
            del self.jobs[job.number]
            self._producers.remove(job)
            self.depot.count_users(job.plan.inputs, -1)
            self._on_finish(job.task)
        self.intake.fresh += job.waiters
        job.waiters = job.sources = job.deliveries = job.landings = job.given = ()

    def close(self) -> None:
        for job in self.released.values():
            job.task._running = None
            self.outputs.discard(tuple(one for one in job.landings if one.path), set())
        self.depot.close()
        self.service.close()
        if self.memoizer:
            self.memoizer.memo.close()
        for holder in (self.jobs, self.released, self.libraries, self.recovery.watched):
            holder.clear()
        self.intake.clear()
