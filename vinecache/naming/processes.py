"""Work in helper processes, which never run the caller's `__main__` and may die harmlessly.

A small caller with one thread forks them. Any other starts fresh interpreters, since a fork would
inherit locks that other threads hold, and copying a large process's page tables is slow.
Functions must be module-level, and their arguments and results plain data that marshal takes.
"""

from __future__ import annotations

import gc
import marshal
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module

from vinecache.errors import VinecacheError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn, TypeVar

    T = TypeVar("T")

# The seconds of work that pay for one more helper.
_WORTH_A_FORK = 0.008
_WORTH_AN_INTERPRETER = 0.08
_LARGEST_FORK = 256 << 20
_MOST_HELPERS = 31
_TICKETS = 2048  # Two bytes each, so that they fit into the smallest pipe.

# It does not wait for the end of its input, which a fork in another thread may hold open.
_BOOT = (
    "import marshal, sys; size = int.from_bytes(sys.stdin.buffer.read(8)); "
    "path, *call = marshal.loads(sys.stdin.buffer.read(size)); sys.path += path; "
    f"from {__name__} import _serve; _serve(*call)"
)


def cores() -> int:
    return len(os.sched_getaffinity(0))


def can_fork() -> bool:
    try:
        with open("/proc/self/stat", "rb", buffering=0) as stream:
            fields = stream.read().rpartition(b")")[2].split()
    except OSError:
        return False
    threads, pages = int(fields[17]), int(fields[21])
    return threads == 1 and pages * os.sysconf("SC_PAGESIZE") < _LARGEST_FORK


class Helper:
    """Runs a generator in another process. Iterating gives what it yielded before it ended.

    OSError if it cannot be started. Of our descriptors, only `shared` are sure to be open there.
    """

    def __init__(
        self,
        generator: Callable[..., Iterator[Any]],
        arguments: tuple[Any, ...],
        shared: tuple[int, ...],
        fork: bool,
    ) -> None:
        reading, writing = os.pipe()
        self._stream = os.fdopen(reading, "rb")
        call = (generator.__module__, generator.__name__, arguments, writing)
        try:
            self._end = _fork(call, reading) if fork else _spawn(call, (*shared, writing))
        except BaseException:
            self._stream.close()
            raise
        finally:
            os.close(writing)

    def __iter__(self) -> Iterator[Any]:
        while size := int.from_bytes(self._stream.read(8)):
            data = self._stream.read(size)
            if len(data) < size:
                return
            yield marshal.loads(data)

    def __enter__(self) -> Helper:
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._stream.close()


def _fork(call: tuple[Any, ...], unused: int) -> Callable[[], None]:
    # Signals stay blocked in the helper, so that none of the caller's handlers runs there.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, range(1, 32))  # May itself raise for a Ctrl-C.
        pid = os.fork()
        if not pid:
            os.close(unused)
            _serve(*call)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def end() -> None:
        with suppress(ChildProcessError, ProcessLookupError):  # The caller may reap all children.
            if not os.waitpid(pid, os.WNOHANG)[0]:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)

    return end


def _spawn(call: tuple[Any, ...], descriptors: tuple[int, ...]) -> Callable[[], None]:
    import subprocess

    if getattr(sys, "frozen", False):
        raise OSError("in a bundled program, sys.executable is the program itself")
    # Ours comes first: another release, found earlier on the path, might name things otherwise.
    home = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    path = [home, *(entry for entry in map(str, sys.path) if os.path.isabs(entry))]
    process = subprocess.Popen(
        [sys.executable or "", "-I", "-S", "-c", _BOOT],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=descriptors,
    )
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin as request:
        request.write(_framed((path, *call)))

    def end() -> None:
        process.kill()
        process.wait()

    return end


def _framed(item: Any) -> bytes:
    data = marshal.dumps(item)
    return len(data).to_bytes(8) + data


def _serve(module: str, name: str, arguments: tuple[Any, ...], output: int) -> NoReturn:
    try:
        gc.disable()  # The caller's garbage is not ours to finalise.
        with open(output, "wb") as stream:
            for item in getattr(import_module(module), name)(*arguments):
                stream.write(_framed(item))
                stream.flush()
    finally:
        os._exit(0)


def spread(
    function: Callable[..., T],
    jobs: Sequence[tuple[Any, ...]],
    costs: Sequence[float],
    done: Callable[[int], None] | None = None,
) -> list[T | OSError | VinecacheError]:
    """The result of each job, in order, from as many cores as pay.

    `costs` are rough seconds, and are scaled up if the first jobs prove slower. `done` is told how
    many jobs have been taken. A job that fails in a helper is run again here.
    """
    results: dict[int, T | OSError | VinecacheError] = {}

    def run(number: int) -> None:
        try:
            results[number] = function(*jobs[number])
        except (OSError, VinecacheError) as error:
            results[number] = error
        if done:
            done(number + 1)

    total, spent, start = sum(costs), 0.0, time.perf_counter()
    worth = 0.0
    for number in range(len(jobs) - 1):
        elapsed = time.perf_counter() - start
        left = (total - spent) * (max(1.0, elapsed / spent) if elapsed > 0.002 and spent else 1.0)
        if left > _WORTH_A_FORK:
            worth = worth or (_WORTH_A_FORK if can_fork() else _WORTH_AN_INTERPRETER)
            if left > worth:
                count = min(cores() - 1, int(left / worth), len(jobs) - number - 1, _MOST_HELPERS)
                results |= _with_helpers(count, function, jobs, number, run)
                break
        run(number)
        spent += costs[number]
    for number in range(len(jobs)):
        if number not in results:
            run(number)
    return [results[number] for number in range(len(jobs))]


def _with_helpers(
    count: int,
    function: Callable[..., T],
    jobs: Sequence[tuple[Any, ...]],
    first: int,
    run: Callable[[int], None],
) -> dict[int, T]:
    """We and the helpers draw tickets from one pipe, so nobody waits for a helper to start."""
    step = len(jobs) // _TICKETS + 1
    batches = [jobs[start : start + step] for start in range(first, len(jobs), step)]
    results: dict[int, T] = {}
    with ExitStack() as stack:
        tickets, writing = os.pipe()
        stack.callback(os.close, tickets)
        os.write(writing, b"".join(ticket.to_bytes(2) for ticket in range(len(batches))))
        os.set_blocking(tickets, False)
        os.close(writing)
        helpers = list(_start_helpers(count, function, batches, tickets, stack))
        left = len(batches)
        for ticket in _draw(tickets):
            for offset in range(len(batches[ticket])):
                run(first + ticket * step + offset)
            left -= 1
        for helper in helpers:
            for ticket, answers in next(iter(helper), {}).items() if left else ():
                results |= {
                    first + ticket * step + offset: each for offset, each in answers.items()
                }
                left -= 1
    return results


def _start_helpers(
    count: int, function: Callable[..., Any], batches: Sequence[Any], tickets: int, stack: ExitStack
) -> Iterator[Helper]:
    with suppress(OSError):  # Out of processes, memory or space: fewer will do.
        fork = can_fork()
        shelf, places = (None, batches) if fork else _shelve(batches, stack)
        arguments = (function.__module__, function.__name__, tickets, shelf, places, os.getpid())
        shared = (tickets,) if shelf is None else (tickets, shelf)
        for _ in range(count):
            yield stack.enter_context(Helper(_work, arguments, shared, fork))


def _shelve(batches: Sequence[Any], stack: ExitStack) -> tuple[int, Sequence[Any]]:
    """A file of the batches, and the size and offset of each, so that no helper needs them all."""
    import tempfile

    shelf = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
    places, offset = [], 0
    for batch in batches:
        size = shelf.write(marshal.dumps(batch))  # A batch cut short fails, and is run here.
        places.append((size, offset))
        offset += size
    return shelf.fileno(), places


def _draw(tickets: int) -> Iterator[int]:
    with suppress(BlockingIOError):
        while ticket := os.read(tickets, 2):
            yield int.from_bytes(ticket)


def _work(
    module: str, name: str, tickets: int, shelf: int | None, places: Sequence[Any], parent: int
) -> Iterator[dict[int, dict[int, Any]]]:
    function = getattr(import_module(module), name)
    results: dict[int, dict[int, Any]] = {}
    for ticket in _draw(tickets):
        if os.getppid() != parent:
            return
        batch = places[ticket] if shelf is None else marshal.loads(os.pread(shelf, *places[ticket]))
        answers = results[ticket] = {}
        for offset, job in enumerate(batch):
            with suppress(OSError, VinecacheError):
                answers[offset] = function(*job)
    yield results
