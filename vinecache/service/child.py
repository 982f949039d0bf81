"""A service as a child process, for a manager whose own threads stand still during `wait()`."""

import logging
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from typing import NamedTuple

from vinecache.errors import TransientError
from vinecache.naming.names import Cachename
from vinecache.service.activity import RECENT_MISSES
from vinecache.service.control import Control
from vinecache.service.launching import python_command, python_environment
from vinecache.service.ledger import Counters, Ledger
from vinecache.service.listening import LOOPBACK, Tls, listen, new_ticket
from vinecache.service.protocol import MAX_CAUSE

__all__ = ["ChildService", "Counters", "Failure"]

log = logging.getLogger("vinecache")


class Failure(NamedTuple):
    name: Cachename
    kind: str  # "changed", "permanent", "transient" or "crowded"
    cause: str


class ChildService(Control):
    """Listens when this returns. Early requests wait in the backlog until the child is up."""

    def __init__(
        self,
        *,
        host: str | None,
        ports: tuple[int, int] | None,
        manager_port: int | None,
        tls: Tls | None,
        status_port: int | None,
    ) -> None:
        with ExitStack() as handed_over:
            # `host` is what workers dial, which behind NAT is no address of ours.
            listener = handed_over.enter_context(listen(host if _is_ours(host) else None, ports))
            self.ticket = new_ticket(host, listener, tls, manager_port)
            self.status_port, status = None, None
            if status_port is not None:
                viewers = handed_over.enter_context(listen(LOOPBACK, (status_port, status_port)))
                self.status_port, status = viewers.getsockname()[1], viewers.fileno()
            self._shared = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._ledger = Ledger(self._shared.fileno())
            ours, theirs = socket.socketpair()
            handed_over.enter_context(theirs)
            super().__init__(ours)
            descriptors = (self._shared.fileno(), listener.fileno(), status)
            self._parent = os.getpid()
            self._send(self._parent, self.ticket.token, tls and tuple(map(str, tls)), *descriptors)
            self._process = subprocess.Popen(
                python_command("vinecache.service.child_main"),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                pass_fds=[descriptor for descriptor in descriptors if descriptor is not None],
                env=python_environment(),
                start_new_session=True,  # Ctrl-C is for the manager to handle.
            )
        self._warned: set[str] = set()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def failures(self) -> list[Failure]:
        """What nodes have reported since the last call."""
        failures = []
        for kind, name, cause in [] if self._shared.closed else self._ledger.new_events():
            if kind != "conflict":
                failures.append(Failure(Cachename.parse(name), kind, cause))
            elif name not in self._warned:
                self._warned.add(name)
                log.warning("%s is not deterministic: %s", name, cause)
        return failures

    def counters(self) -> Counters:
        return self._ledger.counters()

    def show(
        self,
        task_hits: int,
        task_misses: int,
        seconds_saved: float,
        bytes_hashed: int,
        bytes_pushed: int,
        misses: list[tuple[str, str]],
        bytes_saved: int = 0,
    ) -> None:
        """Update the status page. `misses` are the new ones, as (label, reason)."""
        workflow = (task_hits, task_misses, seconds_saved, bytes_hashed, bytes_pushed, bytes_saved)
        recent = [(label[:MAX_CAUSE], why[:MAX_CAUSE]) for label, why in misses[-RECENT_MISSES:]]
        with suppress(TransientError):
            self._send("show", workflow, recent)

    def close(self) -> None:
        super().close()
        self._shared.close()
        if os.getpid() == self._parent:
            self._process.kill()  # It writes nothing, so there is nothing to finish.
            self._process.wait()


def _is_ours(host: str | None) -> bool:
    """Whether this is a numeric address of this host. A name may resolve otherwise on a node."""
    if host is None:
        return False
    with suppress(OSError):
        address = LOOPBACK if host == "localhost" else host
        family, *_, place = socket.getaddrinfo(address, 0, flags=socket.AI_NUMERICHOST)[0]
        with socket.socket(family) as trial:
            trial.bind(place)
        return True
    return False
