"""Tasks that vine_worker fails to kill, and then waits for with all else at a standstill.

It kills a task's process group. On a busy node the task may have none: the worker sets it after the
fork, and that fails once the task has reached `exec`.
"""

import contextlib
import os
import signal

from vinecache.store.scratch import process_fields
from vinecache_worker.processes import children_of


def kill_awaited(worker: int, workspace: str) -> None:
    """The worker blocks on one particular task only after it has tried to kill it."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        with open(f"/proc/{worker}/wchan") as place, open(f"/proc/{worker}/syscall") as call:
            task = int(call.read().split()[1], 16) if place.read() == "do_wait" else 0
        parent, group = map(int, process_fields(task)[1:3])
        links = (os.readlink(f"/proc/{task}/{link}") for link in ("cwd", "fd/1"))
        in_sandbox = any(link.startswith(f"{workspace}/") for link in links)
        if parent == worker and group != task and in_sandbox:
            _kill_family(task)


def _kill_family(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGSTOP)  # So that it starts no more children.
        for child in children_of(pid):
            _kill_family(child)
        os.kill(pid, signal.SIGKILL)
