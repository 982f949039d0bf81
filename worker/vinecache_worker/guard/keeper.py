"""The launcher's hold on the guard's process."""

import os
import signal
import time
from collections.abc import Callable

from vinecache_worker import processes
from vinecache_worker.guard.suspects import Suspects

STOP = signal.SIGALRM  # Not one that a batch system sends to all of a job's processes.
_RESTART_SECONDS = 0.2


class Keeper:
    def __init__(self, serve: Callable[[], None]) -> None:
        self._serve = serve
        self._pid: int | None = None
        self._next_start = 0.0

    def keep_running(self, ended: list[int]) -> None:
        """`ended` are the children that were reaped. Tasks whose guard has died run again."""
        if self._pid in ended:
            self._pid = None
            Suspects().condemn_abandoned()
        if self._pid is None and time.monotonic() > self._next_start:
            self._next_start = time.monotonic() + _RESTART_SECONDS
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {STOP, *processes.PASSED_ON})
            try:
                self._pid = processes.fork(self._serve)
            except OSError as error:
                processes.complain(error)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        """Afterwards, whatever is still in doubt has no seal."""
        if self._pid is not None:
            os.kill(self._pid, STOP)
            os.waitpid(self._pid, 0)
            self._pid = None
        Suspects().condemn_abandoned()
