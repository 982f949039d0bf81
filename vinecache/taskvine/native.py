"""The calls into TaskVine's C library that its Python layer does not offer.

Objects are passed by address, and no struct layout is assumed.
"""

import ctypes
from ctypes import c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from os import fsencode
from typing import Any

try:
    from ndcctools.taskvine import _cvine, cvine
except ImportError as error:
    raise ImportError(
        "TaskVine is not installed: run `conda install -c conda-forge ndcctools`"
    ) from error

# PyDLL keeps the GIL, as TaskVine's own bindings do: the library is not thread-safe.
_library = ctypes.PyDLL(_cvine.__file__)
_POLLS = hasattr(_library, "vine_manager_no_wait")
_DEBUG_ERROR = 1 << 1
_WORKFLOW = cvine.VINE_CACHE_LEVEL_WORKFLOW
_MARK = cvine.VINE_RESULT_STDOUT_MISSING  # A result that every other one overrides.


def _bind(symbol: str, returns: Any, *takes: Any) -> Any:
    if not hasattr(_library, symbol):
        raise ImportError(f"this ndcctools lacks {symbol}: use a version from 7.10 to 7.17")
    function = getattr(_library, symbol)
    function.restype, function.argtypes = returns, takes
    return function


_pointer, _text = c_void_p, c_char_p
_file_create = _bind(
    "vine_file_create", _pointer, _text, _text, _text, c_size_t, c_int, _pointer, c_int, c_int
)
_file_delete = _bind("vine_file_delete", c_int, _pointer)
_file_size = _bind("vine_file_size", c_size_t, _pointer)
_file_contents = _bind("vine_file_contents", _pointer, _pointer)
_fetch_file = _bind("vine_fetch_file", _pointer, _pointer, _pointer)
_declare = _bind("vine_manager_declare_file", _pointer, _pointer, _pointer)
_undeclare = _bind("vine_undeclare_file", None, _pointer, _pointer)
# Versions without this one keep workers that have left in their tables, so nothing can count.
_replicas = None
if hasattr(_library, "vine_file_replica_count"):
    _replicas = _bind("vine_file_replica_count", c_int, _pointer, _pointer)
_task_create = _bind("vine_task_create", _pointer, _text)
_task_copy = _bind("vine_task_copy", _pointer, _pointer)
_task_delete = _bind("vine_task_delete", None, _pointer)
_set_command = _bind("vine_task_set_command", None, _pointer, _text)
_set_env_var = _bind("vine_task_set_env_var", None, _pointer, _text, _text)
_add_feature = _bind("vine_task_add_feature", None, _pointer, _text)
_add_input = _bind("vine_task_add_input", c_int, _pointer, _pointer, _text, c_int)
_add_output = _bind("vine_task_add_output", c_int, _pointer, _pointer, _text, c_int)
_set_snapshot = _bind("vine_task_set_snapshot_file", c_int, _pointer, _pointer)
_metric = _bind("vine_task_get_metric", c_int64, _pointer, _text)
_result = _bind("vine_task_get_result", c_int, _pointer)
_clear_debug_flags = _bind("cctools_debug_flags_clear", c_int64)
_restore_debug_flags = _bind("cctools_debug_flags_restore", None, c_int64)
_set_priority = _bind("vine_task_set_priority", None, _pointer, c_double)
_set_time_end = _bind("vine_task_set_time_end", None, _pointer, c_int64)
_set_result = _bind("vine_task_set_result", c_int, _pointer, c_int)
_hostname = _bind("vine_task_get_hostname", _text, _pointer)
_addrport = _bind("vine_task_get_addrport", _text, _pointer)
_submit = _bind("vine_submit", c_int, _pointer, _pointer)
_install_library = _bind("vine_manager_install_library", None, _pointer, _pointer, _text)


def hush_transfer_errors() -> None:
    """TaskVine prints an internal error whenever a download fails or is left to a peer.

    The manager has no other message of that class that a user could act on.
    """
    _restore_debug_flags(_clear_debug_flags() & ~_DEBUG_ERROR)


def wait(manager: Any, seconds: int, returned: list[Any]) -> None:
    """Add TaskVine's next task, or None, to the list, with no moment for Ctrl-C to drop it."""
    returned.extend(map(_cvine.vine_wait, (manager,), (seconds,)))


def poll(manager: Any, returned: list[Any]) -> None:
    """`wait` for no time. TaskVine 7.10 would take that for a second, so it is not asked."""
    if _POLLS:
        wait(manager, 0, returned)


def address_of(handle: Any) -> int:
    """The address behind one of TaskVine's SWIG handles."""
    return int(getattr(handle, "this", handle))


class NativeTask:
    """Our reference to a `struct vine_task`."""

    __slots__ = ("address",)

    def __init__(self, address: int) -> None:
        self.address = address

    @classmethod
    def create(cls, command: str) -> "NativeTask":
        return cls(_task_create(fsencode(command)))

    @classmethod
    def copy_of(cls, handle: Any) -> "NativeTask":
        return cls(_task_copy(address_of(handle)))

    def __del__(self, delete: Any = _task_delete) -> None:
        delete(self.address)

    def surrender(self) -> int:
        """Hand our reference to a new owner."""
        address, self.address = self.address, 0
        return address

    def set_command(self, command: str) -> None:
        _set_command(self.address, fsencode(command))

    def set_priority(self, priority: float) -> None:
        _set_priority(self.address, priority)

    def set_variable(self, name: str, value: str | None) -> None:
        _set_env_var(self.address, fsencode(name), None if value is None else fsencode(value))

    def add_feature(self, feature: str) -> None:
        _add_feature(self.address, feature.encode())

    def add_input(self, file: "NativeFile", mount: str, flags: int = 0) -> None:
        _add_input(self.address, file.address, fsencode(mount), flags)

    def add_output(self, file: "NativeFile", mount: str, flags: int = 0) -> None:
        _add_output(self.address, file.address, fsencode(mount), flags)

    def set_snapshot(self, file: "NativeFile") -> None:
        _set_snapshot(self.address, file.address)

    def submit(self, manager: int) -> int:
        return int(_submit(manager, self.address))

    def install_as_library(self, manager: int, name: str) -> None:
        _install_library(manager, self.surrender(), name.encode())

    def metric(self, name: bytes) -> int:
        return int(_metric(self.address, name))

    @property
    def queued(self) -> bool:
        """Whether it waits for a worker: for its first, or again after one gave it back."""
        undecided = _result(self.address) in (_MARK, cvine.VINE_RESULT_UNKNOWN)
        return undecided and not self.metric(b"time_when_commit_start")

    def expire(self) -> None:
        """Have TaskVine return a queued task. Cancelling several can corrupt its queue."""
        _set_time_end(self.address, 1_000_000)

    def mark(self) -> None:
        """TaskVine tells no one when it queues a task again, but it does wipe the result."""
        _set_result(self.address, _MARK)

    @property
    def mark_wiped(self) -> bool:
        return bool(_result(self.address) == cvine.VINE_RESULT_UNKNOWN)

    @property
    def hostname(self) -> str | None:
        return (_hostname(self.address) or b"").decode() or None

    @property
    def addrport(self) -> str | None:
        return (_addrport(self.address) or b"").decode() or None


class NativeFile:
    """Our reference to a `struct vine_file` under a name of our choosing.

    Only temps enter the manager's table of files, which would merge two files of one name.
    """

    __slots__ = ("address", "kind", "name")

    def __init__(
        self,
        kind: int,
        source: str,
        name: str,
        level: int,
        *,
        size: int = 0,
        flags: int = 0,
        data: bytes | None = None,
        minitask: NativeTask | None = None,
    ) -> None:
        self.kind, self.name = kind, name
        self.address = 0
        recipe = minitask.surrender() if minitask else None
        self.address = _file_create(
            fsencode(source), name.encode(), data, size, kind, recipe, level, flags
        )

    def __del__(self, delete: Any = _file_delete) -> None:
        delete(self.address)

    @property
    def size(self) -> int:
        return int(_file_size(self.address))

    @classmethod
    def on_workers(cls, name: str) -> "NativeFile":
        """Stands for something that only workers have."""
        return cls(cvine.VINE_URL, "", name, _WORKFLOW)

    def for_readers(self) -> "NativeFile":
        """A temp under the same name, for which TaskVine starts no recovery task of its own."""
        if _replicas is None or self.kind != cvine.VINE_TEMP:
            return self
        return NativeFile(cvine.VINE_TEMP, "temp", self.name, _WORKFLOW, size=self.size)

    def is_lost(self, manager: int) -> bool:
        return self.replicas(manager) == 0 and self.kind == cvine.VINE_TEMP

    def replicas(self, manager: int) -> int | None:
        """How many connected workers have it or are getting it, if TaskVine can tell."""
        return None if _replicas is None else int(_replicas(manager, self.address))

    def declare(self, manager: int) -> None:
        """Enter it into the manager's table, which takes a reference of its own."""
        _declare(manager, self.address)
        # Declaring a twin frees the twin and adds a reference to the original, in every version.
        twin = NativeFile(cvine.VINE_TEMP, "temp", self.name, 0)
        _declare(manager, twin.address)
        twin.address = 0

    def undeclare(self, manager: int) -> None:
        """Remove it from every worker, and from the manager's table if it is there."""
        _undeclare(manager, self.address)

    def prune(self, manager: int) -> None:
        _bind("vine_prune_file", c_int, _pointer, _pointer)(manager, self.address)

    def fetch(self, manager: int) -> bytes | None:
        """Its bytes, from a worker that holds it."""
        if not _fetch_file(manager, self.address):
            return None
        return ctypes.string_at(_file_contents(self.address), self.size)
