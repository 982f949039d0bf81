"""A task on its way through the manager."""

import weakref
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from vinecache.taskvine.file import File, Production, Unlinker
from vinecache.taskvine.native import NativeTask
from vinecache.taskvine.plan import Plan
from vinecache.taskvine.task import Task

if TYPE_CHECKING:
    from vinecache.memo.results import Result
    from vinecache.naming.documents import TaskDocument
    from vinecache.taskvine.delivery import Delivery, Mounted
    from vinecache.taskvine.libraries import Library
    from vinecache.taskvine.outputs import Landing
    from vinecache.taskvine.sources import Source

_SHOWN = 60  # Characters of a command.


class Job:
    """Class attributes are defaults: most jobs never leave them, and there are many jobs."""

    finished = False
    cancelled = False
    label = ""  # Its command, or its function's name.
    failure = ""  # Why it could not run.
    on_end: Callable[["Job"], None] | None = None  # Set for the manager's own jobs.
    waiters: tuple["Job", ...] | list["Job"] = ()
    impatient = False  # It was in a cycle of producers, so it takes its inputs as they are.
    needs_library: str | None = None
    library: "Library | None" = None

    sources: "tuple[Source, ...]" = ()  # One for each of `plan.inputs`.
    given: "tuple[Mounted, ...]" = ()  # Inputs that need no naming.
    deliveries: "tuple[Delivery, ...]" = ()  # All that it needs on a worker, innermost first.
    anchors: tuple[Unlinker, ...] = ()  # The staged files that it needs.
    landings: "tuple[Landing, ...]" = ()
    template: NativeTask | None = None  # The task's settings, once the task holds its result.
    native: NativeTask | None = None
    native_id = 0
    released_at = 0.0
    complete = False  # Every output that was due has arrived.

    # How its deliveries have fared.
    executed = 0  # Microseconds on workers, when last looked at.
    patience = 0  # Returns that were left to TaskVine.
    forsaken = 0
    strikes = 0
    renames = 0
    delivered = 0
    push_only = False
    returning = False  # It had a place in TaskVine's queue, and was taken out through no fault.
    keep_inputs = False  # Uncached inputs outlast an attempt, so that the next one has less to do.

    # Memoization.
    facts: dict[str, str] | None = None  # None: it is not memoized.
    followed = False  # It has waited for an identical job.
    own_mounts = (0, 0)  # How many inputs and outputs the user added; a Python task adds more.
    key: str | None = None
    hit: "Result | None" = None
    document: "TaskDocument | None" = None

    # Its temp files.
    _productions: "Mapping[int, weakref.ref[Production]]" = MappingProxyType({})  # By output.
    made_from: "tuple[Source, ...]" = ()  # Its inputs, as they were then.
    remakes: "Job | None" = None  # The job whose temp files this one makes again.
    remade_by: "Job | None" = None

    def __init__(self, task: Task, plan: Plan, number: int = 0) -> None:
        self.task = task
        self.plan = plan
        self.number = number

    def __str__(self) -> str:
        """How messages refer to it, such as "task 3 (tag align, `bwa mem ref.fa`)"."""
        from vinecache.memo.changes import safe_label

        job = self.remakes or self
        tag = f"tag {safe_label(job.task.tag)}, " if job.task.tag else ""
        label = safe_label(job.label or job.plan.command)
        shown = label if len(label) <= _SHOWN else f"{label[:_SHOWN]}..."
        return f"task {job.number} ({tag}`{shown}`)"

    @property
    def settings(self) -> Any:
        """TaskVine's task with all but the files, never submitted itself."""
        if self.remakes:
            return self.remakes.settings
        return self.template.address if self.template else self.task._task

    def wanted(self) -> list[tuple[File, bool]]:
        """Its inputs, each with whether the job's key needs that input's name."""
        keyed = 0 if self.facts is None else self.own_mounts[0]
        return [(mount.file, index < keyed) for index, mount in enumerate(self.plan.inputs)]

    def produces(self, index: int, production: Production) -> None:
        """Only the temp's handles keep the production, and through it this job."""
        production.producer, self.made_from = self, self.sources
        self._productions = {**self._productions, index: weakref.ref(production)}

    def production_at(self, index: int) -> Production | None:
        return self._productions[index]() if index in self._productions else None

    def wait_for(self, other: "Job") -> None:
        if not isinstance(other.waiters, list):
            other.waiters = []
        other.waiters.append(self)
