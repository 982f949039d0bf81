"""What a task's key holds."""

from collections.abc import Iterator
from typing import Any

import ndcctools.taskvine as stock
from ndcctools.taskvine import cvine

from vinecache.memo.deferred import until_nothing_is_imported
from vinecache.memo.memo import Memo
from vinecache.memo.stencil import Stencil
from vinecache.naming.documents import TaskDocument
from vinecache.naming.names import Unnameable
from vinecache.taskvine.file import PathFile, TempFile
from vinecache.taskvine.job import Job
from vinecache.taskvine.libraries import GENERATED, Library, reachable
from vinecache.taskvine.outputs import is_device
from vinecache.taskvine.plan import Mount, Plan
from vinecache.taskvine.sources import Source, document_of
from vinecache.taskvine.task import FunctionCall, PythonTask, Task

RETURN_VALUE = "/return value"  # No mount name starts with a slash.
Facts = dict[str, str]
_FUTURE_TASKS = (stock.FuturePythonTask, stock.FutureFunctionCall)
_STENCILS = 256


class Keys:
    def __init__(self, memo: Memo, algorithm: str) -> None:
        self._memo = memo
        self._algorithm = algorithm
        self._asked: dict[Any, Facts | Unnameable] = {}
        self._stencils: dict[tuple[str, str | None], Stencil] = {}

    def facts(self, task: Task) -> Facts | Unnameable:
        """What is gone once a Python task has been pickled, or why the task has no key."""
        facts = self._facts(task)
        if isinstance(facts, Unnameable) and isinstance(task, PythonTask):
            sent = task._event if isinstance(task, FunctionCall) else task._fn_def
            self._memo.fingerprinter.meet_classes_in(sent)
        return facts

    def _facts(self, task: Task) -> Facts | Unnameable:
        if not task._memoize:
            return Unnameable("it opted out with set_memoize(False)")
        if task._adopted:
            return Unnameable("it is a stock Task, whose environment cannot be read")
        for mount in task._added.outputs if task._added else ():
            if isinstance(mount.file, PathFile) and is_device(mount.file.path):
                return Unnameable(f"its output {mount.file.label} is not a file")
        if not isinstance(task, PythonTask):
            return {}
        if not task.submit_finalize.__module__.startswith("ndcctools."):
            return Unnameable("its class has its own submit_finalize, which may add anything")
        if isinstance(task, FunctionCall):
            return self._describe_call(task)
        function, args, kwargs = task._fn_def
        facts = self._memo.fingerprinter.call(function, _without_futures(task, args), kwargs)
        if isinstance(facts, dict):
            facts["call"] = _manner(task)
        return facts

    def is_as_before(self, function: Any) -> bool:
        """Whether all that it reaches is known to be as it was at the last such question."""
        parts = self._memo.fingerprinter.function(function)
        before, self._asked[function] = self._asked.get(function), parts
        return isinstance(parts, dict) and parts == before

    def _describe_call(self, task: FunctionCall) -> Facts | Unnameable:
        event = {**task._event, "fn_args": _without_futures(task, task._event["fn_args"])}
        arguments = self._memo.fingerprinter.value(event)
        if isinstance(arguments, Unnameable):
            return arguments
        return {"arguments": arguments, "call": _manner(task)}

    @until_nothing_is_imported
    def library_facts(
        self, functions: dict[str, Any], settings: object
    ) -> dict[str, Facts | Unnameable]:
        """For each function of a library, as it is just before the library is generated."""
        fingerprinter = self._memo.fingerprinter
        shared = fingerprinter.value(settings)
        code = {name: fingerprinter.function(function) for name, function in functions.items()}
        fingerprinter.meet_classes_in((functions, settings))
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

    def of_call(
        self, task: PythonTask, command: str, facts: Facts, library: Library | None
    ) -> str | Unnameable | None:
        """The key of a Python task with no files of its own."""
        if library:
            of_library = self._library_part(library, command)
            if isinstance(of_library, Unnameable):
                return of_library
            facts = {**facts, **of_library}
        command = command.replace(task._id, "")
        if task._added or task._salt:
            document = document_of(task._plan, command, (), [RETURN_VALUE], facts, task._salt)
            return document.digest(self._algorithm)
        kind = command, facts.get("callable")
        if (stencil := self._stencils.get(kind)) and (key := stencil.key(facts)):
            return key
        if len(self._stencils) >= _STENCILS:
            self._stencils.clear()
        stencil = self._stencils[kind] = Stencil(self._algorithm, command, RETURN_VALUE, facts)
        return stencil.key(facts)

    def document(self, job: Job) -> TaskDocument | Unnameable:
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
                    self._memo.note_tree(source.tree)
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
            library.digest = document.digest(self._algorithm)
        if isinstance(library.digest, Unnameable):
            return library.digest
        return {**facts, "library environment": library.digest}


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
