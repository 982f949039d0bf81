"""TaskVine's task classes, recording their files instead of binding them at once."""

import functools
import pickle
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle
import ndcctools.taskvine as stock
from ndcctools.taskvine import cvine

from vinecache.taskvine.file import File, ReturnValueFile
from vinecache.taskvine.plan import SNAPSHOT, Plan, mount

if TYPE_CHECKING:
    from vinecache.taskvine.native import NativeTask


class Outcome(NamedTuple):
    """The end of a task that TaskVine did not see to its end: a hit, or a failure of ours."""

    result: str
    exit_code: int = -1
    stdout: str | None = None


class Task(stock.Task):
    """`ndcctools.taskvine.Task`, with `cached`, `set_memoize` and `set_salt`."""

    cached = False
    _number = 0
    _state = "INITIAL"
    _outcome: Outcome | None = None
    _running: "NativeTask | None" = None  # The copy that TaskVine has at present.
    _max_forsaken: int | None = None
    _memoize = True
    _salt = ""
    _priority = 0.0
    _adopted = False
    _functions: dict[str, Any] | None = None  # A generated library's fingerprints, by function.
    _library: Any = None
    _generated = -1  # How many of a library's inputs were made along with it.
    _added: Plan | None = None
    _task: Any

    @property
    def _plan(self) -> Plan:
        """Made on first use: a hit on a call with no files needs none."""
        if self._added is None:
            self._added = Plan()
        return self._added

    @classmethod
    def _of_the_manager(cls, plan: Plan) -> "Task":
        """A small one, which goes ahead of the user's."""
        task = cls(plan.command, cores=1, category="vinecache", priority=1e300)
        for feature in plan.features:
            task.add_feature(feature)
        return task

    def _set_from_dict(self, task_info: dict[str, Any], key: str) -> None:
        if key in task_info:  # TaskVine's raises and catches KeyError, 17 times a task.
            super()._set_from_dict(task_info, key)

    def set_memoize(self, enabled: bool) -> None:
        """With False, the task runs every time and is not recorded."""
        self._memoize = bool(enabled)

    def set_salt(self, salt: object) -> None:
        """Make the task differ from otherwise identical ones: text, bytes or a number."""
        if not isinstance(salt, str | bytes | int | float):
            raise TypeError(f"a salt is text, bytes or a number, not {type(salt).__name__}")
        self._salt = repr(salt)

    def add_input(
        self, file: File, remote_name: str, strict_input: bool = False, mount_symlink: bool = False
    ) -> None:
        flags = self._determine_mount_flags(strict_input=strict_input, mount_symlink=mount_symlink)
        self._plan.inputs.append(mount(file, remote_name, flags))

    def add_output(
        self,
        file: File,
        remote_name: str,
        watch: bool = False,
        failure_only: bool | None = None,
        success_only: bool | None = None,
    ) -> None:
        flags = self._determine_mount_flags(watch, failure_only, success_only)
        output = mount(file, remote_name, flags)
        if file.kind in (cvine.VINE_URL, cvine.VINE_MINI_TASK):
            raise ValueError(f"invalid file description: {file.label} cannot be an output")
        self._plan.outputs.append(output)

    def add_execution_context(self, f: File) -> int:
        self._plan.add_context(f)
        return 1

    add_environment = add_execution_context

    def add_poncho_package(self, file: File) -> int:
        return self.add_execution_context(file)

    add_starch_package = add_poncho_package

    def set_snapshot_file(self, filename: File) -> int:
        self.add_input(filename, SNAPSHOT)
        return 1

    def set_env_var(self, name: str, value: str | None = None) -> None:
        if not isinstance(name, str) or not isinstance(value, str | None):
            raise TypeError(f"the name and value of variable {name!r} must be str")
        self._plan.set_variable(name, value)

    def add_feature(self, name: str) -> None:
        super().add_feature(name)
        self._plan.features.append(name)

    def needs_library(self, library: Any) -> Any:
        self._library = library
        return super().needs_library(library)

    def provides_library(self, library: Any) -> Any:
        self._library = library
        return super().provides_library(library)

    def _library_name(self, getter: str) -> Any:
        """Older versions of TaskVine cannot be asked."""
        return getattr(self, getter)() if hasattr(self, getter) else self._library

    def set_priority(self, priority: float) -> None:
        super().set_priority(priority)
        self._priority = priority

    def set_max_forsaken(self, max_forsaken: int) -> None:
        # Kept from TaskVine, which dies of a division by zero when it enforces this limit.
        self._max_forsaken = max_forsaken if max_forsaken >= 0 else None

    @property
    def id(self) -> int:
        return self._number

    @property
    def command(self) -> str:
        return (self._plan.command if self._number else "") or str(super().command)

    @property
    def state(self) -> str:
        return "RUNNING" if self._running and not self._running.queued else self._state

    @property
    def result(self) -> str:
        return self._outcome.result if self._outcome else str(super().result)

    @property
    def exit_code(self) -> int:
        return self._outcome.exit_code if self._outcome else int(super().exit_code)

    @property
    def std_output(self) -> Any:
        return self._outcome.stdout if self._outcome else super().std_output

    @property
    def output(self) -> Any:
        return self.std_output

    @property
    def hostname(self) -> Any:
        return self._running.hostname if self._running else super().hostname

    @property
    def addrport(self) -> Any:
        return self._running.addrport if self._running else super().addrport

    def get_metric(self, name: str) -> Any:
        return self._running.metric(name.encode()) if self._running else super().get_metric(name)


# TaskVine's class comes first in each, so that its calls to super() arrive at our Task.


class PythonTask(stock.PythonTask, Task):
    def _fn_buffer(self, manager: Any, fn: Any) -> Any:
        """TaskVine would pickle a function once, with the values that its globals had then."""
        memoizer, buffer = manager._dispatcher.memoizer, manager._function_buffers.get(fn)
        if not (memoizer and memoizer.keys.is_as_before(fn)) or buffer is None:
            pickled = cloudpickle.dumps(fn)
            if buffer is None or buffer.data != pickled:
                buffer = manager._function_buffers[fn] = manager.declare_buffer(pickled, cache=True)
        return buffer

    @property
    def output(self) -> Any:
        recorded = self._output_file
        if isinstance(recorded, ReturnValueFile) and not self._output_loaded:  # type: ignore[has-type]
            data = recorded.data or b""
            try:
                self._output = pickle.loads(data) if self._serialize_output else data
            except Exception as error:  # TaskVine hands these back as the value.
                self._output = error
            self._output_loaded = True
        return super().output


class FunctionCall(stock.FunctionCall, PythonTask):
    pass


class LibraryTask(stock.LibraryTask, Task):
    pass


@functools.cache
def recording_subclass(foreign: type) -> type:
    kinds = (FunctionCall, LibraryTask, PythonTask)
    ours = next((kind for kind in kinds if issubclass(foreign, kind.__bases__[0])), Task)
    if issubclass(ours, foreign):
        return ours
    return type(foreign.__name__, (foreign, ours), {"__module__": foreign.__module__})


def adopt(task: Any) -> Task:
    """Turn one of TaskVine's own tasks into ours. It can have no files: ours raise when bound."""
    if not isinstance(task, Task):
        if not isinstance(task, stock.Task):
            raise TypeError(f"{task!r} is not a task")
        if hasattr(task, "_finalize_outputs"):  # Since 7.17, outputs are bound only now.
            task._finalize_outputs()
        task.__class__ = recording_subclass(task.__class__)
        task._adopted = True
    adopted: Task = task
    return adopted
