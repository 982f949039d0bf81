"""Links by which a task's shell can tell, without asking, that a single file has stayed sound.

They are in the guard's working directory, and die with the guard. A voucher leads to the descriptor
of a lease, and is withdrawn before a writer is let in. A `chmod` waits for nobody, but at once
wakes the listener, which withdraws it before it polls again. So the shell also looks at that.
"""

import contextlib
import functools
import os
import threading

from vinecache.store.scratch import remove
from vinecache_worker.guard import events

LISTENER = "listener"  # It leads to the name of the kernel function in which that thread sleeps.


@functools.cache
def _show_listener() -> None:
    with contextlib.suppress(FileExistsError):
        os.symlink(f"/proc/{events.listener()}/wchan", LISTENER)


class Voucher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._revoked = False
        self.name: str | None = None

    def issue(self, name: str, descriptor: int) -> None:
        with self._lock:
            if not (self.name or self._revoked):
                _show_listener()
                os.symlink(f"/proc/{os.getpid()}/fd/{descriptor}", name)
                self.name = name

    def withdraw(self) -> None:
        with self._lock:
            if self.name:
                remove(self.name)
                self.name = None

    def revoke(self) -> None:
        self._revoked = True
        self.withdraw()
