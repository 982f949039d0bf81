"""What happens when an input does not arrive.

TaskVine forsakes the task, benches the worker and tries again without end, telling no one. So the
manager looks for forsaken tasks, finds the cause, and renames, retries or fails them.
"""

import logging
import time
from typing import TYPE_CHECKING, Any

from ndcctools.taskvine import cvine

from vinecache.errors import ChangedError, TransientError, one_line
from vinecache.naming.names import Cachename
from vinecache.service.child import Failure
from vinecache.service.orders import EXIT_SPOILED, REPORT
from vinecache.service.wire import Level
from vinecache.taskvine import guarding
from vinecache.taskvine.delivery import Delivery
from vinecache.taskvine.file import UrlFile
from vinecache.taskvine.job import Job
from vinecache.taskvine.native import NativeTask
from vinecache.taskvine.retiring import reload
from vinecache.taskvine.sources import Source

if TYPE_CHECKING:
    from vinecache.taskvine.dispatcher import Dispatcher

log = logging.getLogger("vinecache")

RETRIES = 3  # After 1, 3 and 9 seconds. `set_max_forsaken` sets another number.
LONGEST_PAUSE = 60
MAX_RENAMES = 8
PATIENCE = 3  # Unexplained returns that are left to TaskVine: workers come and go.


class Recovery:
    def __init__(self, dispatcher: "Dispatcher") -> None:
        self._dispatcher = dispatcher
        self.watched: dict[Job, None] = {}
        self._reports: dict[Cachename, tuple[float, Failure]] = {}
        self._cleared: set[str] = set()  # Minitasks that worked when run as a task.
        self._next_look = 0.0
        self._hurried_until = 0.0
        self.bench_seconds = 15.0  # TaskVine's "transient-error-interval", as the user has it.

    def look(self) -> None:
        """Takes at most a twentieth of the manager's time."""
        start = time.monotonic()
        if start < self._next_look:
            return
        for failure in self._dispatcher.service.failures():
            self._reports[failure.name] = start, failure
        forsaken = [job for job in self.watched if self._was_forsaken(job)]
        stranded = [job for job in self.watched if self._lost_a_temp(job)]
        self._next_look = start + max(0.2, 20 * (time.monotonic() - start))
        if any(job.native and not job.native.queued for job in forsaken):
            # It was sent out again before we looked. After its next return it must stay longer.
            self._bench_for_a_while(2)
        for job in stranded:
            self._dispatcher.withdraw(job)
            self._dispatcher.requeue(job)
        for job in forsaken:
            if job.native and job.native.queued:
                self._examine(job)
        if self._hurried_until and start > self._hurried_until:
            self._hurried_until = 0.0
            self._dispatcher.bench_workers_for(self.bench_seconds)

    @staticmethod
    def _was_forsaken(job: Job) -> bool:
        assert job.native is not None
        if not job.native.mark_wiped:
            return False
        job.native.mark()
        before, job.executed = job.executed, job.native.metric(b"time_workers_execute_all")
        return job.executed == before  # If it ran, it lost its worker or needs more resources.

    def _lost_a_temp(self, job: Job) -> bool:
        manager = self._dispatcher.address
        lost = any(one.temp and one.native.is_lost(manager) for one in job.deliveries)
        return lost and not job.given and job.native is not None and job.native.queued

    def watch(self, job: Job, native: NativeTask) -> None:
        native.mark()
        job.released_at, job.executed = time.monotonic(), 0
        self.watched[job] = None

    def _unbench(self) -> None:
        """The worker did nothing wrong, and other tasks need it."""
        self._bench_for_a_while(1)

    def _bench_for_a_while(self, seconds: int) -> None:
        self._hurried_until = time.monotonic() + max(self.bench_seconds, 5)
        self._dispatcher.bench_workers_for(seconds)

    def _examine(self, job: Job) -> None:
        manager = self._dispatcher.address
        fallible = [delivery for delivery in job.deliveries if delivery.fallible]
        missing = [one for one in fallible if not one.native.replicas(manager)]
        if job.given:
            self._unbench()
            self._dispatcher.fail(job, "its own inputs did not arrive", "forsaken")
            return
        for delivery in fallible:
            when, report = self._reports.get(delivery.name or _NONE, (0.0, None))
            if report and when >= job.released_at:
                self._apply(report, delivery)
                return
            if delivery.changed and delivery in missing:
                self.spread(ChangedError(f"{delivery.label}: changed after it was named"), delivery)
                return
        job.patience += 1
        limit = job.task._max_forsaken
        if suspects := missing or (job.patience > PATIENCE and self._suspects(job, fallible)):
            self._investigate(job, suspects, len(fallible) - len(missing))
        elif limit is not None and job.patience > limit:
            self._dispatcher.fail(job, "its worker gave it back", "forsaken")
        elif fallible:
            self._unbench()  # Up to 7.16, peers are sent for a pushed file before it has arrived.

    def _suspects(self, job: Job, fallible: list[Delivery]) -> list[Delivery]:
        """A call also returns if its library fails, so only what a worker has to pull counts."""
        if not job.library:
            return fallible
        manager, workers = self._dispatcher.address, self._dispatcher.stats().workers_connected
        pulled = [one for one in fallible if one.pulled]
        return [one for one in pulled if (one.native.replicas(manager) or 0) < workers]

    def reruns_if_spoiled(self, job: Job, returned: Any) -> bool:
        """Whether the task's guard ended it. If so, it runs again, on a private copy."""
        # TaskVine 7.10 does not pass on the status of a call.
        stopped = job.needs_library or cvine.vine_task_get_exit_code(returned) == EXIT_SPOILED
        stdout = (stopped and cvine.vine_task_get_stdout(returned)) or ""
        if not stdout.startswith(REPORT) or job.renames >= MAX_RENAMES:
            return False
        guarded = [delivery for delivery in job.deliveries if delivery.guarded]
        # A report names nothing if the guard gave no answer, which need not happen again.
        spoiled = guarding.reported(stdout, guarded) or (guarded if job.renames > 1 else ())
        if not job.given:  # A minitask's trial concludes, and its tasks are named again.
            self._dispatcher.start_over(job)
        for delivery in spoiled:
            self._dispatcher.depot.stop_sharing(delivery)
            self._reload_libraries([job], delivery)
            for user in self._withdraw_users(delivery):
                self._dispatcher.requeue(user)
        return not job.given

    def _apply(self, report: Failure, delivery: Delivery) -> None:
        if report.kind != "crowded":
            kinds = {"changed": ChangedError, "transient": TransientError}
            error = kinds.get(report.kind, Exception)(_about(delivery, report.cause))
            self.spread(error, delivery)
        elif report.name.kind == "dir" and self._may_pack(delivery):
            for job in self._withdraw_users(delivery):
                self._dispatcher.requeue(job)
        else:
            self._unbench()  # TaskVine sends it again, and a peer or the service supplies it.

    def _may_pack(self, tree: Delivery) -> bool:
        try:
            return self._dispatcher.depot.puller.make_room_for(tree)
        except TransientError:  # The service has died, and the next attempt will show it.
            return False

    def _withdraw_users(self, delivery: Delivery) -> list[Job]:
        """Those that are running have their inputs, or will be forsaken in their turn."""
        self._unbench()
        self._dispatcher.depot.distrust(delivery)
        users = [job for job in self.watched if delivery in job.deliveries and not job.given]
        users = [job for job in users if job.native and job.native.queued]
        for job in users:
            self._dispatcher.withdraw(job)
        self._reload_libraries(users, delivery)
        return users

    def _reload_libraries(self, calls: list[Job], delivery: Delivery) -> None:
        for job in calls:
            if job.library and delivery in (job.library.deliveries or ()):
                reload(self._dispatcher, job.library)

    def spread(self, error: Exception, delivery: Delivery) -> None:
        self._settle_all(self._withdraw_users(delivery), error, delivery)

    def _settle_all(self, jobs: list[Job], error: Exception, delivery: Delivery) -> None:
        if jobs and isinstance(error, ChangedError):
            _count_disagreement(jobs[0].sources, delivery.label)
        for job in jobs:
            self.settle(job, error)

    def settle(self, job: Job, error: Exception) -> None:
        """Rename, retry or fail a job that TaskVine does not have."""
        limit = job.task._max_forsaken
        if job.library and job.library.deliveries is None:
            reload(self._dispatcher, job.library)
        if isinstance(error, ChangedError) and job.renames < MAX_RENAMES:
            job.renames += 1
            self._dispatcher.requeue(job, delay=0.1 * (job.renames - 1))
        elif isinstance(error, TransientError) and job.strikes < (
            RETRIES if limit is None else limit
        ):
            job.strikes += 1
            self._dispatcher.requeue(job, delay=min(3 ** min(job.strikes - 1, 9), LONGEST_PAUSE))
        else:
            # A program that limits forsaking looks for that result, as TaskVine would give it.
            forsaken = limit is not None and not isinstance(error, OSError)
            self._dispatcher.fail(job, one_line(error), "forsaken" if forsaken else "input missing")

    def _investigate(self, job: Job, suspects: list[Delivery], delivered: int) -> None:
        """Nothing was reported: a minitask failed, or the worker cannot reach the service."""
        pulled = [delivery for delivery in suspects if delivery.pulled]
        doubtful = [one for one in suspects if one.recipe and one.native.name not in self._cleared]
        loses_progress = any(one.level is Level.TASK for one in suspects) and not job.keep_inputs
        job.keep_inputs = True
        if pulled:
            log.warning("a worker could not pull %s, so it will be pushed", pulled[0].label)
            if job.library:  # Another of its calls may be the one to install it again.
                job.library.push_only = True
            for user in self._withdraw_users(pulled[0]):
                user.push_only = True
                self._dispatcher.requeue(user)
        elif loses_progress and len(suspects) > 1:
            self._unbench()
            self._dispatcher.withdraw(job)
            self._dispatcher.requeue(job)
        elif delivered > job.delivered:
            # A stock worker fails minitasks when too many start at once; each round adds some.
            job.delivered = delivered
            self._unbench()
        elif doubtful:
            self._diagnose(job, doubtful[0])
        else:
            self.spread(
                TransientError(f"{suspects[0].label}: did not reach the worker"), suspects[0]
            )

    def _diagnose(self, job: Job, suspect: Delivery) -> None:
        """Run the minitask as a task, since TaskVine keeps neither its status nor its output."""
        from vinecache.naming.origins.script import EXIT_CHANGED, EXIT_TRANSIENT

        assert suspect.recipe is not None
        users = self._withdraw_users(suspect)

        def conclude(trial: Job) -> None:
            task, waiting = trial.task, [user for user in users if not user.finished]
            if task.successful():
                self._cleared.add(suspect.native.name)
                for user in waiting:
                    self._dispatcher.requeue(user)
                return
            lines = (task.std_output or "").strip().splitlines()
            status = f"exit status {task.exit_code}" if task.completed() else task.result
            said = " | ".join(lines[-3:])[-500:] or "failed"
            cause = _about(suspect, f"{said} ({status})")
            kinds = {
                EXIT_TRANSIENT: TransientError,
                EXIT_CHANGED: ChangedError,
                EXIT_SPOILED: ChangedError,
            }
            kind = kinds.get(task.exit_code, Exception) if task.completed() else TransientError
            self._settle_all(waiting, kind(cause), suspect)

        plan = suspect.recipe.copy()
        plan.features = job.plan.features
        self._dispatcher.run_own(plan, suspect.parts, conclude)


_NONE = Cachename("", "", "")


def _about(delivery: Delivery, cause: str) -> str:
    return cause if delivery.label in cause else f"{delivery.label}: {cause}"


def _count_disagreement(sources: tuple[Source, ...], label: str) -> None:
    for source in sources:
        if isinstance(source.file, UrlFile) and source.file.label == label:
            source.file.disagreements += 1
        _count_disagreement(source.parts, label)
