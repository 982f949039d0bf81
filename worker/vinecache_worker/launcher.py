"""`vinecache-worker`: the process that the user or the batch system started.

It only forks the supervisor, passes signals on, and waits. Whichever of the two is killed, the
other is still there to stop the tasks and clean up.
"""

import os
import signal
import sys
from typing import NoReturn

from vinecache import VinecacheError, __version__
from vinecache_worker import processes
from vinecache_worker.arguments import Invocation, parse

_PARENT_POLL_SECONDS = 0.5
_INTRODUCTION = """\
vinecache-worker runs vine_worker with this node's cache, and takes the same arguments.

Example:
  VINECACHE_NODE_SIZE=50G vinecache-worker --cores 8 manager.example.org 9123
"""


def main() -> NoReturn:
    parent = os.getppid()
    signal.pthread_sigmask(signal.SIG_BLOCK, {*processes.PASSED_ON, signal.SIGCHLD})
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        invocation = parse(sys.argv[1:])
        if invocation.asks_for:
            _answer(invocation)
        processes.adopt_orphans()
        inherited = processes.children()
        supervisor = processes.fork(lambda: _supervise(invocation), orphaned=signal.SIGTERM)
        status = _watch(supervisor, parent if invocation.parent_death else None)
        processes.kill_descendants(spare=inherited)
        if os.WIFSIGNALED(status):
            from vinecache_worker.node import clear_abandoned_runs

            clear_abandoned_runs()
    except (VinecacheError, OSError) as error:
        processes.complain(error)
        sys.exit(1)
    processes.exit_like(status)


def _answer(invocation: Invocation) -> NoReturn:
    ours = _INTRODUCTION if invocation.asks_for == "--help" else f"vinecache-worker {__version__}"
    print(ours, flush=True)
    processes.execute([invocation.find_binary(), str(invocation.asks_for)], os.environb)


def _supervise(invocation: Invocation) -> NoReturn:
    from vinecache_worker.supervisor import supervise

    processes.exit_like(supervise(invocation))


def _watch(supervisor: int, parent: int | None) -> int:
    """Wait for the supervisor, and give its wait status."""
    while True:
        received = signal.sigtimedwait({*processes.PASSED_ON, signal.SIGCHLD}, _PARENT_POLL_SECONDS)
        if received and received.si_signo != signal.SIGCHLD:
            os.kill(supervisor, received.si_signo)
        elif parent is not None and os.getppid() != parent:
            os.kill(supervisor, signal.SIGTERM)
        if (status := processes.reap().get(supervisor)) is not None:
            return status
