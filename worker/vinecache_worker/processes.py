"""Starting processes so that none outlives the worker."""

import contextlib
import ctypes
import os
import resource
import signal
import sys
from collections.abc import Callable, Collection, Mapping
from typing import NoReturn

from vinecache.errors import VinecacheError, one_line
from vinecache.store.scratch import process_fields

PASSED_ON = (
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGHUP,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)


def complain(error: BaseException | str) -> None:
    with contextlib.suppress(OSError):
        text = error if isinstance(error, str) else one_line(error)
        print(f"vinecache-worker: {text}", file=sys.stderr, flush=True)


def adopt_orphans() -> None:
    """Descendants whose parents die become children of this process."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def fork(work: Callable[[], object], orphaned: signal.Signals = signal.SIGKILL) -> int:
    """Do the work in a child, which is sent `orphaned` if this process ends first."""
    parent = os.getpid()
    if pid := os.fork():
        return pid
    status = 1
    try:
        signal.set_wakeup_fd(-1)
        _libc.prctl(_PR_SET_PDEATHSIG, int(orphaned), 0, 0, 0)
        if os.getppid() == parent:
            work()
            status = 0
    except (VinecacheError, OSError) as error:
        complain(error)
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(status)


def execute(command: list[str], environment: Mapping[bytes, bytes]) -> NoReturn:
    """Become the command, with signals as they were before Python changed them."""
    for number in (*PASSED_ON, signal.SIGPIPE, signal.SIGXFSZ):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.execve(command[0], command, environment)


def exit_like(status: int) -> NoReturn:
    """End as the process with this wait status did."""
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        os.kill(os.getpid(), number)
    os._exit(os.WEXITSTATUS(status))


def reap() -> dict[int, int]:
    """The wait status of each child that has ended."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
    return ended


def children() -> set[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()
    return children_of(os.getpid())


def children_of(parent: int) -> set[int]:
    pids, wanted = filter(str.isdigit, os.listdir("/proc")), [b"%d" % parent]
    return {int(pid) for pid in pids if process_fields(pid)[1:2] == wanted}


def kill_descendants(spare: Collection[int] = ()) -> None:
    """After `adopt_orphans`, each generation that dies hands the next one to this process."""
    spared = set(spare)
    while doomed := children() - spared:
        for pid in doomed:
            try:
                os.kill(pid, signal.SIGKILL)
            except PermissionError:  # A task ran something as another user.
                spared.add(pid)
        for pid in doomed - spared:
            os.waitpid(pid, 0)
