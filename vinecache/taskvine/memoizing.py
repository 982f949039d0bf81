"""Between TaskVine's tasks and `vinecache.memo`: which run, and what is recorded and restored."""

import contextlib
import logging
import os
import pickle
import re
import weakref
from collections.abc import Iterator

from ndcctools.taskvine import cvine

from vinecache.errors import VinecacheError, one_line
from vinecache.memo.explain import REMAKE
from vinecache.memo.memo import Memo
from vinecache.memo.results import Result
from vinecache.naming.documents import TaskDocument, output_name
from vinecache.naming.namer import Namer
from vinecache.naming.names import Cachename, Unnameable
from vinecache.taskvine import outputs
from vinecache.taskvine.file import (
    BufferFile,
    PathFile,
    Production,
    ReturnValueFile,
    TempFile,
    UrlFile,
    signature_at,
)
from vinecache.taskvine.job import Job
from vinecache.taskvine.keys import RETURN_VALUE, Facts, Keys
from vinecache.taskvine.libraries import Library
from vinecache.taskvine.producers import files_read
from vinecache.taskvine.remaking import InputCopies
from vinecache.taskvine.sources import Source
from vinecache.taskvine.task import FunctionCall, Outcome, PythonTask, Task

log = logging.getLogger("vinecache")

MAX_CHECKED_RESPONSE = 16 << 20
_NO_REASON = pickle.NONE + pickle.SETITEMS + pickle.STOP  # The end of {..., "Reason": None}.
# Only the exception's class is kept: its message may quote an argument.
_RAISED = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)+([\w.<>]+)", re.MULTILINE)
# TaskVine 7.17's library logs into each call's output, which would fail every audit.
_LIBRARY_LOG = re.compile(r"\d\d/\d\d/\d\d \d\d:\d\d:\d\d\.\d{6} TASK \d+ .*\n")


class Memoizer:
    def __init__(self, memo: Memo, namer: Namer, staging: str) -> None:
        self.memo = memo
        self._namer = namer
        self._staging = staging
        self._leaders: dict[str, Job] = {}  # The one job in flight for each key.
        self._productions: weakref.WeakValueDictionary[tuple[str, str], Production]
        self._productions = weakref.WeakValueDictionary()
        self._copies = InputCopies(namer)
        self._warned_of_remakes = False
        self.keys = Keys(memo, namer.algorithm)

    def answer(self, task: PythonTask, command: str, facts: Facts, library: Library | None) -> bool:
        """A recorded call with no files of its own needs no job, no naming and no pickling."""
        key = self.keys.of_call(task, command, facts, library)
        if not isinstance(key, str) or key in self._leaders:
            return False
        result = self.memo.reuse(key)
        if result is None:
            return False
        try:
            self._hand_over(task, result)
        except (OSError, VinecacheError):
            self.memo.retract(result)
            return False
        return True

    def enrol(self, job: Job, facts: Facts | Unnameable) -> None:
        if isinstance(facts, Unnameable):
            self.memo.note_uncached(job.label, facts.reason)
        else:
            job.facts = facts

    def decide(self, job: Job) -> Result | Job | None:
        """Its recorded result, or an identical job to wait for, or None if it must run."""
        document = self.keys.document(job)
        key = (
            document if isinstance(document, Unnameable) else document.digest(self._namer.algorithm)
        )
        if key != job.key:
            if job.key and self._leaders.get(job.key) is job:
                self.memo.supersede(job.key)
            self._step_down(job)
            job.followed = False
        if isinstance(key, Unnameable):
            self.memo.note_uncached(job.label, key.reason)
            job.facts = job.key = None
            return None
        assert isinstance(document, TaskDocument)
        job.key, job.document = key, document
        leader = self._leaders.get(key)
        if leader is not None:
            job.followed = leader is not job
            return leader if job.followed else None
        if job.followed and (shared := self.memo.results.lookup(key)):
            self.memo.note_shared(job.label)
            return shared
        result = self.memo.find(key, document, job.label, _declared_as(job))
        if result is None:
            self._leaders[key] = job
        return result

    def leave(self, job: Job) -> None:
        """The job has ended."""
        self._step_down(job)
        task = job.task
        if (job.number or job.remakes) and not task.successful() and task.result != "cancelled":
            how = f"exit status {task.exit_code}" if task.completed() else task.result
            ran_python = isinstance(task, PythonTask) and task.exit_code == 1
            if ran_python and (raised := _RAISED.findall(task.std_output or "")):
                how = f"it raised {raised[-1]}"
            self.memo.note_outcome(job.label, f"{how}: {job.failure}" if job.failure else how)

    def _step_down(self, job: Job) -> None:
        if job.key and self._leaders.get(job.key) is job:
            del self._leaders[job.key]

    def still_describes(self, job: Job, again: Job) -> bool:
        """Whether running `again` is running the job that was recorded."""
        job.sources, job.library = again.sources, again.library
        document = self.keys.document(job)
        return isinstance(document, TaskDocument) and (
            document.digest(self._namer.algorithm) == job.key
        )

    def output_key(self, job: Job, index: int) -> str:
        """The name under which the job's output at `index` is recorded."""
        return job.plan.outputs[index].name if index < job.own_mounts[1] else RETURN_VALUE

    def production(self, job: Job, index: int) -> Production:
        """A temp is named by its producer. Identical ones share it, and the latest remakes it."""
        assert job.key is not None
        output = self.output_key(job, index)
        production = self._productions.get((job.key, output))
        if production is None:
            production = Production(output_name(self._namer.algorithm, job.key, output))
            production.output = output
            self._productions[job.key, output] = production
        job.produces(index, production)
        return production

    def record(self, job: Job, manager: int) -> bool:
        """Keep a success, before its outputs move to where the user may edit them."""
        assert job.key is not None and job.document is not None
        if job.library and job.library.retired:
            return False
        for source in job.sources:
            if source.signature and not source.file.internal and self._edited(source):
                return False
        arrived: dict[str, str | bytes] = {
            self.output_key(job, index): landing.path
            for index, landing in enumerate(job.landings)
            if landing.path and landing.mount and not landing.mount.flags & cvine.VINE_FAILURE_ONLY
        }
        if isinstance(job.task, FunctionCall) and not _call_succeeded(job, arrived, manager):
            if arrived[RETURN_VALUE]:  # Otherwise it was too large to look at.
                self.memo.note_outcome(job.label, "it raised an exception")
            return False
        seconds = job.task.get_metric("time_workers_execute_last") / 1e6
        stdout = job.task.std_output or ""
        if job.library:
            stdout = _LIBRARY_LOG.sub("", stdout)
        return bool(self.memo.finish(job.key, job.document, job.label, stdout, arrived, seconds))

    def record_fetched(self, made: Production) -> None:
        """A later hit can then be fetched with no worker, as a future's value is."""
        if made.producer and made.producer.key and made.data is not None:
            with contextlib.suppress(OSError, VinecacheError):
                self.memo.results.add_output(made.producer.key, made.output, made.data)

    def _edited(self, source: Source) -> bool:
        touched = signature_at(source.path) != source.signature
        if touched == source.steady:  # A steady file was sent unchecked, so it needs both tests.
            return touched
        (name,) = self._namer.paths([source.path])
        return not (isinstance(name, Cachename) and name[:3] == source.name[:3])  # type: ignore[index]

    def restore(self, job: Job, result: Result, landing: outputs.Outputs) -> bool:
        """Put a hit's outputs in place. If that cannot be done, it is a miss after all."""
        assert job.key is not None
        try:
            self._restore(job, result, landing)
        except (OSError, VinecacheError) as error:
            self.memo.retract(result, job.label, f"it could not be restored: {one_line(error)}")
            self._leaders[job.key] = job
            return False
        job.hit = result
        if job.made_from:
            job.made_from = self._copies.added_to(job.made_from)
        return True

    def note_remake(self, job: Job) -> None:
        if job.hit:
            self.memo.retract(job.hit, job.label, REMAKE)
            job.hit = None
            if not self._warned_of_remakes:
                self._warned_of_remakes = True
                log.warning(
                    "%s was reused, but runs again, since a temp file ends with its workflow. "
                    "So may others. To keep an intermediate result, use declare_file",
                    job.label,
                )

    def _restore(self, job: Job, result: Result, landing: outputs.Outputs) -> None:
        """Temps are only named: they are made if something needs them."""
        results = self.memo.results
        for index, mount in enumerate(job.plan.outputs):
            file = mount.file
            if mount.flags & cvine.VINE_FAILURE_ONLY:
                continue
            output = result.outputs.get(self.output_key(job, index))
            if isinstance(file, TempFile):
                production = self.production(job, index)
                if output is not None and production.native is None:
                    production.data = results.read(output)
                file.produced(production)
                continue
            assert output is not None and isinstance(file, PathFile | BufferFile)
            if isinstance(file, BufferFile):
                file.fill(results.read(output))
            elif not self._already_there(file, output.name):
                path = landing.arrival(mount)
                results.restore(output, path)
                landing.place(path, file)
            file.unmade = None
        self._hand_over(job.task, result)

    def _hand_over(self, task: Task, result: Result) -> None:
        if isinstance(task, PythonTask) and task._output_file is None:
            value = self.memo.results.read(result.outputs[RETURN_VALUE])
            task._output_file = ReturnValueFile(value, self._staging, task._id)
            task._fn_def = task._event = None
        task.cached = True
        task._outcome = Outcome("success", 0, result.stdout)

    def _already_there(self, file: PathFile, name: Cachename) -> bool:
        """Then it is left alone: rewriting it would have it hashed again by its consumers."""
        return os.path.exists(file.path) and self._namer.paths([file.path])[0] == name


def _declared_as(job: Job) -> Iterator[tuple[str, str]]:
    """The path or URL behind each of the user's inputs, for explanations."""
    for mount in job.plan.inputs[: job.own_mounts[0]]:
        for file in files_read([mount]):
            if isinstance(file, PathFile | UrlFile):
                yield mount.name, file.label
                break


def _call_succeeded(job: Job, arrived: dict[str, str | bytes], manager: int) -> bool:
    """A call that raised exits with 0 too. Only its pickled response tells, and is fetched."""
    if RETURN_VALUE not in arrived:
        temp = job.landings[job.own_mounts[1]].native
        arrived[RETURN_VALUE] = (temp.size <= MAX_CHECKED_RESPONSE and temp.fetch(manager)) or b""
    response = arrived[RETURN_VALUE]
    if isinstance(response, bytes):
        return response.endswith(_NO_REASON)
    with open(response, "rb") as stream:
        stream.seek(max(0, os.fstat(stream.fileno()).st_size - len(_NO_REASON)))
        return stream.read() == _NO_REASON
