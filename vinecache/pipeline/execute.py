"""Computing stale entities: stage the inputs, hand the job to a runner, record what came of it."""

import contextlib
import itertools
import os
import pickle
import sys
from collections.abc import Iterable, Mapping

from vinecache.errors import ChangedError, VinecacheError, one_line
from vinecache.memo.results import Results
from vinecache.pipeline import causes, logs, sandbox, shell
from vinecache.pipeline.interrupts import Interrupts
from vinecache.pipeline.jobs import (
    CALL,
    LOG,
    MISSING_DATA_STATUS,
    WORK,
    Finished,
    Job,
    Runner,
    as_variable,
)
from vinecache.pipeline.layout import Layout
from vinecache.pipeline.model import OUTPUT
from vinecache.pipeline.parcel import Parcel
from vinecache.pipeline.plan import Node, Plan
from vinecache.pipeline.progress import Progress
from vinecache.pipeline.reasons import FORCED
from vinecache.pipeline.records import (
    MISSING_DATA,
    State,
    Table,
    label,
    verdict,
)
from vinecache.pipeline.sources import KEPT_CHANGING
from vinecache.pipeline.staging import SourceFailed, Stager
from vinecache.pipeline.stored import retire
from vinecache.pipeline.work import Attempts, Outcome, Stale
from vinecache.store.store import Missing


class Executor:
    """It sets nothing up until there is work."""

    def __init__(
        self,
        results: Results,
        attempts: Attempts,
        interrupts: Interrupts,
        layout: Layout,
        port: int | None,
        jobs: int | None,
    ) -> None:
        self._results = results
        self._attempts = attempts
        self._interrupts = interrupts
        self._layout = layout
        self._port = port
        self._jobs = jobs
        self._cleanup = contextlib.ExitStack()
        self._runner: Runner | None = None
        self._running: dict[str, Stale] = {}
        self._shown: set[int] = set()
        self._numbers = itertools.count()

    def begin(self, plan: Plan) -> None:
        self._sources = plan.sources
        nodes = (node for node in plan.nodes.values() if node.fingerprint and not node.upstream)
        self._parcels = {node.name: Parcel(node) for node in nodes}

    def perform(self, work: Iterable[Stale], tables: Mapping[str, Table]) -> None:
        for stale in work:
            if not self._attempts.claim(stale):
                continue
            runner = self._runner or self._open()
            while len(self._running) >= runner.capacity:
                self._collect(runner)
            self._start(runner, stale, tables)
        while self._runner and self._running:
            self._collect(self._runner)

    def close(self) -> None:
        with self._interrupts.held(), self._cleanup:
            if self._runner:
                for finished in self._runner.close():
                    self._finish(finished)

    def _open(self) -> Runner:
        from vinecache.pipeline.remover import Remover

        self._scratch = sandbox.new_folder()
        self._cleanup.callback(sandbox.remove, self._scratch)
        self._stager = Stager(self._results, self._sources, self._scratch, self._layout.ledger)
        self._remover = self._cleanup.enter_context(contextlib.closing(Remover()))
        if self._port is None:
            from vinecache.pipeline.local import LocalRunner

            self._runner = LocalRunner(self._scratch, self._jobs)
        else:
            from vinecache.pipeline.remote import VineRunner

            self._runner = VineRunner(self._scratch, self._port, self._results.cache_dir)
        self._progress = self._cleanup.enter_context(contextlib.closing(Progress()))
        return self._runner

    def _start(self, runner: Runner, stale: Stale, tables: Mapping[str, Table]) -> None:
        node, record, _ = stale
        folder = f"{self._scratch}/{next(self._numbers)}"
        os.mkdir(folder)
        os.mkdir(f"{folder}/{WORK}")
        self._progress.start(stale)
        job = self._job(folder, node, record.entity)
        try:
            shared = self._stager.stage(folder, stale, tables)
            job = job._replace(resources={**job.resources, **shared})
            runner.provide(job)
            with self._interrupts.held():
                runner.start(job)
                self._running[folder] = stale
        except (ChangedError, Missing):
            self._end(folder, stale, (State.HELD, "", f"an input {KEPT_CHANGING}"))
        except SourceFailed as error:
            self._end(folder, stale, (State.HELD, "", str(error)))
        except (OSError, VinecacheError) as error:
            self._end(folder, stale, (State.FAILED, "", f"could not start: {one_line(error)}"))

    def _job(self, folder: str, node: Node, entity: str) -> Job:
        seen = {"entity": entity} if "entity" in node.step.uses else {}
        if isinstance(node.step.task, str):
            variables = {name: as_variable(v) for name, v in node.arguments.items()}
            return Job(folder, node.name, node.step.task, variables | seen, node.mounts)
        with open(f"{folder}/{CALL}", "wb") as stream:
            search_path = [os.path.abspath(path) for path in sys.path]
            pickle.dump((search_path, [*node.step.parents, *node.mounts], seen), stream)
            stream.write(self._parcels[node.name].sealed)
        return Job(folder, node.name, None, {}, node.mounts)

    def _collect(self, runner: Runner) -> None:
        os.utime(self._scratch)  # A sign of life, for runs on other hosts that share TMPDIR.
        with self._interrupts.held():
            for finished in runner.finished():
                self._finish(finished)

    def _finish(self, finished: Finished) -> None:
        stale = self._running.pop(finished.folder)
        log = logs.tail(f"{finished.folder}/{LOG}")
        earlier, _, last = log.rstrip().rpartition("\n")
        try:
            outcome = self._record(stale, finished, last[-500:])
        except (OSError, VinecacheError) as error:
            outcome = State.FAILED, "", f"could not keep its output: {one_line(error)}"
        is_news = bool(earlier.strip()) or last not in outcome[2]
        if outcome[0] is State.FAILED:  # One mistake may fail every entity in the same words.
            words = hash((stale.node.name, log))
            is_news &= words not in self._shown
            self._shown.add(words)
        if is_news:
            self._progress.show(label(stale.node.name, stale.record.entity), log)
        self._end(finished.folder, stale, outcome)

    def _record(self, stale: Stale, finished: Finished, said: str) -> Outcome:
        step, key = stale.node.step, stale.record.key
        folder, status, seconds = finished
        output = f"{folder}/{WORK}/{OUTPUT}"
        status = shell.first_fault(folder) or status
        is_command = isinstance(step.task, str)
        settles = status == (step.missing_data_exit if is_command else MISSING_DATA_STATUS)
        would_stand = is_command and (status == 0 or settles)
        if would_stand and (complaint := logs.shell_complaint(f"{folder}/{LOG}")):
            return State.FAILED, "", f"a part of its command did not run: {complaint}"
        if status == 0 and not os.path.exists(output):
            return State.FAILED, "", causes.of_no_output(stale.node, f"{folder}/{WORK}", said)
        if status and not settles:
            return State.FAILED, "", causes.of_exit(stale.node, status, said)
        if path := stale.node.edited():  # The function may have imported it only now.
            return State.FAILED, "", f"{path} was edited during the run"
        earlier = self._results.lookup(key)
        if standing := earlier and earlier.outputs.get(OUTPUT):
            if settles:
                return (
                    State.HELD,
                    "",
                    f"has a result on record, but now reports {MISSING_DATA}{said}",
                )
            if stale.record.reason != FORCED:
                # Another run was first, and may have passed its result on.
                return State.DONE, str(standing.name), ""
            retire(self._results, standing)
        if settles:
            reason = MISSING_DATA + (said or f"exit status {status}")
            result = self._results.record(key, reason, {}, seconds, stale.node.name)
        else:
            result = self._results.record(key, "", {OUTPUT: output}, seconds, stale.node.name)
        return verdict(result) or (State.FAILED, "", "its output could not be kept")

    def _end(self, folder: str, stale: Stale, outcome: Outcome) -> None:
        self._attempts.outcomes[stale.record.key] = outcome
        self._progress.finish(stale)
        self._stager.release(folder)
        self._remover.remove(folder)
