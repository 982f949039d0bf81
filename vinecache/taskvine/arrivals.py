"""What becomes of a finished job's outputs, and of those that it did not produce."""

import logging
from typing import TYPE_CHECKING

from ndcctools.taskvine import cvine

from vinecache.errors import VinecacheError, one_line
from vinecache.naming.names import Unnameable
from vinecache.taskvine.depot import Depot
from vinecache.taskvine.file import BufferFile, PathFile, Production, TempFile
from vinecache.taskvine.job import Job
from vinecache.taskvine.native import NativeFile
from vinecache.taskvine.outputs import Landing, Outputs
from vinecache.taskvine.producers import Producers
from vinecache.taskvine.task import Outcome

if TYPE_CHECKING:
    from vinecache.taskvine.memoizing import Memoizer

log = logging.getLogger("vinecache")


class Arrivals:
    def __init__(
        self, depot: Depot, outputs: Outputs, producers: Producers, memoizer: "Memoizer | None"
    ) -> None:
        self._depot = depot
        self._outputs = outputs
        self._producers = producers
        self._memoizer = memoizer

    def accept(self, job: Job) -> None:
        task, kept = job.task, set[NativeFile]()
        try:
            due = [
                (one, one.mount, self._outputs.arrived(one)) for one in job.landings if one.mount
            ]
            job.complete = all(
                arrived or mount.flags & cvine.VINE_FAILURE_ONLY for _, mount, arrived in due
            )
            recorded = job.key is not None and job.complete and self._record(job)
            if self._memoizer and job.key and task.completed() and task.exit_code:
                self._memoizer.memo.note_failed(job.key, job.label)
            packed, fingerprints = self._outputs.notes(job.landings)
            for landing, mount, arrived in due:
                file = mount.file
                if not arrived:
                    self._producers.left_none(job, mount, f"{job} did not produce it")
                elif isinstance(file, PathFile | BufferFile):
                    self._outputs.place(landing.path, file)
                    kept.add(landing.native)
                    file.unmade = None
                    if isinstance(file, PathFile) and file.level:
                        self._depot.replace_replica(file, landing.native.name)
                elif made := self._keep_temp(job, landing, recorded):
                    made.packed = landing.position in packed
                    made.fingerprint = fingerprints.get(mount.name)
                    kept.add(landing.native)
        except (OSError, VinecacheError) as error:
            log.warning("%s lost an output: %s", str(job), one_line(error))
            stdout = f"{task.std_output or ''}{one_line(error)}\n"
            task._outcome = Outcome("output transfer error", task.exit_code, stdout)
            for lost in job.landings:
                if lost.mount and lost.native not in kept:
                    self._producers.left_none(job, lost.mount, f"{job} could not write it")
        finally:
            self._outputs.discard(job.landings, kept)

    def none(self, job: Job, why: str) -> None:
        for mount in job.plan.outputs:
            self._producers.left_none(job, mount, why)

    def _record(self, job: Job) -> bool:
        assert self._memoizer is not None
        try:
            return job.task.successful() and self._memoizer.record(job, self._depot.manager)
        except (OSError, VinecacheError) as error:
            log.warning("%s is not recorded: %s", str(job), one_line(error))
            return False

    def _keep_temp(self, job: Job, landing: Landing, recorded: bool) -> Production | None:
        mount = landing.mount
        assert mount is not None and isinstance(mount.file, TempFile)
        file = mount.file
        index = job.plan.outputs.index(mount)
        if job.remakes:
            production = job.remakes.production_at(index)
            if production is None or not job.task.successful():
                return None
        elif self._memoizer and recorded:
            production = self._memoizer.production(job, index)
        else:
            production = Production(Unnameable("its temp file comes from an unrecorded task"))
            job.produces(index, production)
        if not job.remakes or file.undeclared:
            file.produced(production)
        if production.native is not None:
            return None
        production.native = landing.native
        if file.undeclared and not file.users:
            self._depot.forget(file)
        return production
