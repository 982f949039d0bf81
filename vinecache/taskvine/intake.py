"""Jobs that wait to be named: when that happens, and which of them then have to run."""

import heapq
import itertools
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from vinecache.errors import VinecacheError
from vinecache.naming.namer import Namer
from vinecache.taskvine.job import Job
from vinecache.taskvine.libraries import Library
from vinecache.taskvine.plan import Mount
from vinecache.taskvine.producers import Producers
from vinecache.taskvine.remaking import as_before, same_library
from vinecache.taskvine.sources import Resolver

if TYPE_CHECKING:
    from vinecache.taskvine.dispatcher import Dispatcher


class Intake:
    def __init__(self, dispatcher: "Dispatcher", namer: Namer, producers: Producers) -> None:
        self._dispatcher = dispatcher
        self._namer = namer
        self._producers = producers
        self.fresh: list[Job] = []  # To be named.
        self.named: list[Job] = []  # To be given to TaskVine, once the route is known.
        self._delayed: list[tuple[float, int, Job]] = []
        self._tiebreak = itertools.count()
        self._next_naming = 0.0

    def add(self, job: Job, delay: float = 0.0) -> None:
        if delay:
            heapq.heappush(self._delayed, (time.monotonic() + delay, next(self._tiebreak), job))
        else:
            self.fresh.append(job)

    def clear(self) -> None:
        self.fresh, self.named, self._delayed = [], [], []

    def name_due(self) -> None:
        dispatcher, start = self._dispatcher, time.monotonic()
        while self._delayed and self._delayed[0][0] <= start:
            self.fresh.append(heapq.heappop(self._delayed)[2])
        if not (dispatcher.released or self.fresh or self.named or self._delayed):
            self._break_cycle()
        # Looking at a large tree takes time, so tasks gather while the workers have others.
        if self.fresh and (start >= self._next_naming or not dispatcher.stats().tasks_waiting):
            resolver = self._resolver()
            while self.fresh:
                batch, self.fresh = self.fresh, []
                resolver.begin_batch()
                self._name(batch, resolver)
            end = time.monotonic()
            self._next_naming = end + min(10 * (end - start), 5) if end - start > 0.002 else 0.0

    def names_early(self, library: Library) -> bool:
        """Whether it is named by now. No task produces the inputs that were made along with it."""
        if library.sources is None and library.task._generated == len(library.plan.inputs):
            with suppress(OSError, VinecacheError):  # Its calls will fail with the cause.
                self._name_library(library, self._resolver())
        return library.sources is not None

    def _resolver(self) -> Resolver:
        return Resolver(self._namer, self._dispatcher.depot.readers, self._dispatcher.run_info)

    def _break_cycle(self) -> None:
        """Every job waits for another, so the earliest takes its inputs as they are."""
        for job in self._dispatcher.jobs.values():
            if not job.impatient:
                job.impatient = True
                self.fresh.append(job)
                return

    def _inputs(self, job: Job) -> list[Mount]:
        """Its own, and those of a library that is not running yet."""
        libraries = self._dispatcher.libraries
        job.library = libraries.get(job.needs_library) if job.needs_library else None
        if job.library and job.library.sources is None:
            return job.plan.inputs + job.library.plan.inputs
        return job.plan.inputs

    def _name(self, batch: list[Job], resolver: Resolver) -> None:
        free = []
        for job in batch:
            if not job.finished and job.native is None:
                if blocker := self._producers.blocker(job, self._inputs(job)):
                    job.wait_for(blocker)
                    self._dispatcher.assembler.keeps_order = True
                else:
                    free.append(job)
        done = 0
        try:
            resolver.prefetch(wanted for job in free for wanted in job.wanted())
            for job in free:
                self._dispatcher.attempt(self._name_one, job, resolver)
                done += 1
        finally:
            self.fresh += free[done:]

    def _name_library(self, library: Library, resolver: Resolver) -> None:
        named = self._dispatcher.memoizer is not None
        library.sources = tuple(resolver.source(mount.file, named) for mount in library.plan.inputs)

    def _name_one(self, job: Job, resolver: Resolver) -> None:
        dispatcher, memoizer, keep = self._dispatcher, self._dispatcher.memoizer, job.keep_inputs
        if job.needs_library and not job.library:
            dispatcher.fail(job, f"no library is named {job.needs_library}", "missing library")
            return
        if job.library and job.library.sources is None:
            self._name_library(job.library, resolver)
        if job.remakes:
            job.sources = tuple([as_before(one, resolver, keep) for one in job.remakes.made_from])
            if memoizer and job.facts is not None:
                is_same = memoizer.still_describes(job.remakes, job)
            else:
                is_same = same_library(job.remakes.library, job.library)
            if not is_same:
                raise VinecacheError("its library has changed")
            self.named.append(job)
            return
        if self._producers.failed and not job.sources:
            self._producers.check(job)
        job.sources = tuple([resolver.source(file, named, keep) for file, named in job.wanted()])
        verdict = memoizer.decide(job) if memoizer and job.facts is not None else None
        if isinstance(verdict, Job):
            job.wait_for(verdict)
        elif memoizer and verdict and memoizer.restore(job, verdict, dispatcher.outputs):
            for mount in job.plan.outputs:
                resolver.written(mount.file)
            dispatcher.finish(job)
        else:
            self.named.append(job)
