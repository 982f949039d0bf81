"""Where vine_worker reached its manager, however it found it: by address, list or name."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator

from vinecache.errors import TransientError
from vinecache.service.wire import Ticket

_ESTABLISHED = "01"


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
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/net/{table}") as lines:
            for fields in map(str.split, lines):
                if fields[3] == _ESTABLISHED and fields[9] in sockets:
                    address, _, port = fields[2].partition(":")
                    words = (int(address[i : i + 8], 16) for i in range(0, len(address), 8))
                    packed = b"".join(word.to_bytes(4, sys.byteorder) for word in words)
                    yield socket.inet_ntop(family, packed).removeprefix("::ffff:"), int(port, 16)
