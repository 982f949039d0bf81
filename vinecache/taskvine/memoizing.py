"""Between TaskVine's tasks and `vinecache.memo`: what a key holds, and what a hit restores."""

import contextlib
import os
import pickle
import weakref
from collections.abc import Iterator
from typing import Any

import ndcctools.taskvine as stock
from ndcctools.taskvine import cvine

from vinecache.errors import VinecacheError, one_line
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
    signature_at,
)
from vinecache.taskvine.job import Job
from vinecache.taskvine.libraries import GENERATED, Library, reachable
from vinecache.taskvine.plan import Mount, Plan
from vinecache.taskvine.sources import Source, document_of
from vinecache.taskvine.task import FunctionCall, Outcome, PythonTask

RETURN_VALUE = "/return value"  # No mount name starts with a slash.
Facts = dict[str, str]
MAX_CHECKED_RESPONSE = 16 << 20
_NO_REASON = pickle.NONE + pickle.SETITEMS + pickle.STOP  # The end of {..., "Reason": None}.
_FUTURE_TASKS = (stock.FuturePythonTask, stock.FutureFunctionCall)


class Memoizer:
    def __init__(self, memo: Memo, namer: Namer, staging: str) -> None:
        self.memo = memo
        self._namer = namer
        self._staging = staging
        self._leaders: dict[str, Job] = {}  # The one job in flight for each key.
        self._productions: weakref.WeakValueDictionary[tuple[str, str], Production]
        self._productions = weakref.WeakValueDictionary()
        self._pickled: dict[Any, Facts | Unnameable] = {}

    def describe(self, job: Job, function_buffers: dict[Any, Any]) -> None:
        """Take what is gone once a Python task has been pickled."""
        task, plan = job.task, job.plan
        job.own_mounts = len(plan.inputs), len(plan.outputs)
        job.label = plan.command
        facts: Facts | Unnameable = {}
        if isinstance(task, FunctionCall):
            facts = self._describe_call(task)
        elif isinstance(task, PythonTask):
            function = task._fn_def[0]
            job.label = getattr(function, "__qualname__", None) or type(function).__qualname__
            facts = self._describe_python(task, function_buffers)
        if not task._memoize:
            facts = Unnameable("it opted out with set_memoize(False)")
        elif task._adopted:
            facts = Unnameable("it is a stock Task, whose environment cannot be read")
        for mount in plan.outputs:
            if isinstance(mount.file, PathFile) and outputs.is_device(mount.file.path):
                facts = Unnameable(f"its output {mount.file.label} is not a file")
        if isinstance(facts, Unnameable):
            self.memo.note_uncached(job.label, facts.reason)
        else:
            job.facts = facts

    def _describe_python(self, task: PythonTask, buffers: dict[Any, Any]) -> Facts | Unnameable:
        function, args, kwargs = task._fn_def
        if function in buffers:
            # TaskVine pickles a function once, with the values that its globals had then.
            code = self.memo.fingerprinter.function(function)
            if self._pickled.get(function) != code:
                del buffers[function]
        facts = self.memo.fingerprinter.call(function, _without_futures(task, args), kwargs)
        return facts if isinstance(facts, Unnameable) else {**facts, "call": _manner(task)}

    def note_pickled(self, function: Any) -> None:
        self._pickled[function] = self.memo.fingerprinter.function(function)

    def _describe_call(self, task: FunctionCall) -> Facts | Unnameable:
        event = {**task._event, "fn_args": _without_futures(task, task._event["fn_args"])}
        arguments = self.memo.fingerprinter.value(event)
        if isinstance(arguments, Unnameable):
            return arguments
        return {"arguments": arguments, "call": _manner(task)}

    def library_facts(
        self, functions: dict[str, Any], settings: object
    ) -> dict[str, Facts | Unnameable]:
        """For each function of a library, as it is when the library is generated."""
        fingerprinter = self.memo.fingerprinter
        shared = fingerprinter.value(settings)
        code = {name: fingerprinter.function(function) for name, function in functions.items()}
        described: dict[str, Facts | Unnameable] = {}
        for name in functions:
            parts = [shared, *(code[other] for other in reachable(name, functions))]
            if unnameable := [part for part in parts if isinstance(part, Unnameable)]:
                described[name] = unnameable[0]
                continue
            facts = described[name] = {"library settings": str(shared)}
            for other in reachable(name, functions):
                found = code[other]
                assert not isinstance(found, Unnameable)
                prefix = "" if other == name else f"{other}: "
                facts.update({prefix + part: digest for part, digest in found.items()})
        return described

    def decide(self, job: Job) -> Result | Job | None:
        """Its recorded result, or an identical job to wait for, or None if it must run."""
        document = self._document(job)
        key = (
            document if isinstance(document, Unnameable) else document.digest(self._namer.algorithm)
        )
        if key != job.key:
            if job.key and self._leaders.get(job.key) is job:
                self.memo.supersede(job.key)
            self.leave(job)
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
        result = self.memo.find(key, document, job.label)
        if result is None:
            self._leaders[key] = job
        return result

    def leave(self, job: Job) -> None:
        if job.key and self._leaders.get(job.key) is job:
            del self._leaders[job.key]

    def still_describes(self, job: Job, again: Job) -> bool:
        """Whether running `again` is running the job that was recorded."""
        job.sources, job.library = again.sources, again.library
        document = self._document(job)
        return isinstance(document, TaskDocument) and (
            document.digest(self._namer.algorithm) == job.key
        )

    def _document(self, job: Job) -> TaskDocument | Unnameable:
        task, plan = job.task, job.plan
        assert job.facts is not None
        facts = job.facts
        if job.library:
            of_library = self._library_part(job.library, plan.command)
            if isinstance(of_library, Unnameable):
                return of_library
            facts = {**facts, **of_library}
        names = [RETURN_VALUE] if isinstance(task, PythonTask) else []
        command = plan.command.replace(task._id, "") if names else plan.command
        for mount in plan.outputs[: job.own_mounts[1]]:
            names.append(mount.name)
            if mount.flags & cvine.VINE_FAILURE_ONLY or isinstance(mount.file, TempFile):
                kind = "temp" if isinstance(mount.file, TempFile) else "file"
                facts = {**facts, f"kind of output {mount.name}": f"{kind} {mount.flags}"}
        inputs = self._visible_inputs(job) if job.sources else ()
        return document_of(plan, command, inputs, names, facts, task._salt)

    def _visible_inputs(self, job: Job) -> Iterator[tuple[Mount, Source]]:
        for index, (mount, source) in enumerate(zip(job.plan.inputs, job.sources, strict=True)):
            if index < job.own_mounts[0]:
                if source.tree:
                    self.memo.note_tree(source.tree)
                yield mount, source
            elif isinstance(mount.file, TempFile):  # A future, mounted under a name made of ids.
                yield mount._replace(name=f"/future {index - job.own_mounts[0]}"), source

    def _library_part(self, library: Library, function: str) -> Facts | Unnameable:
        plan: Plan = library.plan
        described = library.task._functions
        if library.task._adopted:
            return Unnameable("its library is a stock task, whose environment cannot be read")
        facts = described.get(function, Unnameable("no such function")) if described else {}
        if isinstance(facts, Unnameable):
            return facts
        if library.digest is None:
            inputs = zip(plan.inputs, library.sources or (), strict=True)
            # Generated files hold paths and line numbers; the fingerprints stand in for them.
            kept = [pair for pair in inputs if not (described and pair[0].name in GENERATED)]
            document = document_of(plan, plan.command, kept, (), {}, library.task._salt)
            library.digest = document.digest(self._namer.algorithm)
        if isinstance(library.digest, Unnameable):
            return library.digest
        return {**facts, "library environment": library.digest}

    def output_key(self, job: Job, index: int) -> str:
        """The name under which the job's output at `index` is recorded."""
        return job.plan.outputs[index].name if index < job.own_mounts[1] else RETURN_VALUE

    def production(self, job: Job, index: int) -> Production:
        """A temp is named by its producer. Identical producers share one."""
        assert job.key is not None
        output = self.output_key(job, index)
        production = self._productions.get((job.key, output))
        if production is None:
            production = Production(output_name(self._namer.algorithm, job.key, output))
            production.output = output
            job.produces(index, production)
            self._productions[job.key, output] = production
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
            return False
        seconds = job.task.get_metric("time_workers_execute_last") / 1e6
        stdout = job.task.std_output or ""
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
        return True

    def note_remake(self, job: Job) -> None:
        if job.hit:
            self.memo.retract(job.hit, job.label, "its temp file is needed")
            job.hit = None

    def _restore(self, job: Job, result: Result, landing: outputs.Outputs) -> None:
        """Temps are only named: they are made if something needs them."""
        task, results = job.task, self.memo.results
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
        if isinstance(task, PythonTask) and task._output_file is None:
            value = results.read(result.outputs[RETURN_VALUE])
            task._output_file = ReturnValueFile(value, self._staging, task._id)
            task._fn_def = task._event = None
        task.cached = True
        task._outcome = Outcome("success", 0, result.stdout)

    def _already_there(self, file: PathFile, name: Cachename) -> bool:
        """Then it is left alone: rewriting it would have it hashed again by its consumers."""
        return os.path.exists(file.path) and self._namer.paths([file.path])[0] == name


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


def _without_futures(task: PythonTask, args: Any) -> Any:
    """A future among the arguments reaches the task as one of its input files."""
    if isinstance(task, _FUTURE_TASKS):
        return tuple(stock.VineFuture if isinstance(arg, stock.VineFuture) else arg for arg in args)
    return args


def _manner(task: PythonTask) -> str:
    """How the result comes back."""
    kind = "future" if isinstance(task, _FUTURE_TASKS) else "task"
    form = "pickled" if task._serialize_output else "raw"
    return f"{kind}, {form}, {'temp' if task._tmp_output_enabled else 'file'}"
