"""Where vine_worker reached its manager, however it found it: by address, list or name."""

import contextlib
import os
from collections.abc import Iterator

from vinecache.errors import TransientError
from vinecache.service.connections import connections
from vinecache.service.wire import Ticket


def manager_host(worker: int, ticket: Ticket) -> str:
    """A tunnel may have changed the port, so any connection will do if none has the ticket's."""
    peers = sorted(_peers(worker), key=lambda peer: peer[1] != ticket.manager_port)
    if not peers:
        raise TransientError("vine_worker is not connected to a manager")
    return peers[0][0]


def _peers(pid: int) -> Iterator[tuple[str, int]]:
    sockets = set()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                # A batch system may have connected the standard streams.
                target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
                if int(descriptor) > 2 and target.startswith("socket:["):
                    sockets.add(target[8:-1])
    for connection in connections(*sockets):
        if connection.inode in sockets:
            yield str(connection.remote[0]), connection.remote[1]
