"""Builds TaskVine's own task for a job whose inputs have been named."""

import math
from typing import Any

from ndcctools.taskvine import cvine

from vinecache.service.wire import FEATURE, Level
from vinecache.taskvine.delivery import Delivery, Mounted, attach, flatten
from vinecache.taskvine.depot import Depot
from vinecache.taskvine.file import TempFile
from vinecache.taskvine.guarding import guard_call, guard_command, guard_library
from vinecache.taskvine.job import Job
from vinecache.taskvine.libraries import Library
from vinecache.taskvine.native import NativeTask, address_of
from vinecache.taskvine.outputs import Outputs
from vinecache.taskvine.plan import Plan

_WORKER_TRANSFERS = 10  # How many downloads and minitasks a stock worker runs at once.


def _rank(job: Job) -> float:
    """Its priority, with its place among equals in the last digits."""
    priority = job.task._priority
    step = math.ulp(priority) if math.isfinite(priority) else 0.0
    return priority + step * (1 if job.returning else -job.number)


class Assembler:
    def __init__(self, vine: Any, depot: Depot, outputs: Outputs) -> None:
        self._vine = vine
        self._depot = depot
        self._outputs = outputs
        self.keeps_order = False  # Jobs that wait for producers reach TaskVine out of order.

    def assemble(self, job: Job, pull_pool: bool) -> NativeTask:
        """Also fills in the job's deliveries and landings."""
        plan, library = job.plan, job.library
        pull = pull_pool and not job.push_only
        if library and library.deliveries is None:
            self._install(library, pull and not library.push_only, pull_pool)
        shell = not job.needs_library  # A call's command is the name of a function.
        script, mounted = self._depot.mount(plan, job.sources, pull, shell, not job.remakes)
        native = NativeTask.copy_of(job.settings)
        if job.number and (job.returning or self.keeps_order) and not job.task._adopted:
            native.set_priority(_rank(job))
        outputs = plan.outputs
        if job.remakes:
            outputs = [mount for mount in outputs if isinstance(mount.file, TempFile)]
        if outputs:
            job.landings = self._outputs.attach(native, outputs, script)
        mounted += (guard_command if shell else guard_call)(script, mounted, outputs)
        deliveries = self._add_inputs(native, plan, [*mounted, *job.given], pull_pool)
        if shell and (command := str(script)) != plan.command:
            native.set_command(command)
        job.anchors = tuple([one.anchor for one in deliveries if one.anchor])
        # TaskVine itself removes a task's own uncached inputs.
        job.deliveries = tuple(
            [one for one in deliveries if one.level or one.fallible or one.is_part]
        )
        if library and library.deliveries:
            job.deliveries += library.deliveries
        self._depot.hold(job.deliveries)
        return native

    def _add_inputs(
        self, native: NativeTask, plan: Plan, mounted: list[Mounted], pull_pool: bool
    ) -> tuple[Delivery, ...]:
        deliveries = flatten(mounted)
        if len(deliveries) > _WORKER_TRANSFERS:
            # A stock worker fails a minitask with inputs that has to wait, so those go first.
            mounted.sort(key=lambda one: one.delivery.fallible and not one.delivery.parts)
        if pull_pool and any(delivery.fallible for delivery in deliveries):
            mounted.insert(0, self._depot.puller.ticket)
            if any(delivery.pulled for delivery in deliveries):
                native.add_feature(FEATURE)
        attach(native, plan, mounted)
        return deliveries

    def _install(self, library: Library, pull: bool, pull_pool: bool) -> None:
        assert library.sources is not None
        script, mounted = self._depot.mount(library.plan, library.sources, pull)
        mounted += guard_library(script, mounted)
        native = NativeTask.copy_of(library.task._task)
        deliveries = self._add_inputs(native, library.plan, mounted, pull_pool)
        native.set_command(str(script))
        native.install_as_library(address_of(self._vine), library.name)
        library.deliveries = deliveries
        self._depot.hold(deliveries)

    def uninstall(self, library: Library) -> None:
        self.remove_template(library.name)
        for one in library.deliveries or ():
            self._depot.drop([one], clear=one.level is Level.TASK)

    def remove_template(self, name: str) -> bool:
        """Whether TaskVine is now rid of that library. In 7.10 it always is."""
        cvine.vine_manager_remove_library(self._vine, name)
        find = getattr(cvine, "vine_manager_find_library_template", None)
        return not (find and find(self._vine, name))
