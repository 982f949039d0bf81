"""Messages of built-in types, between processes of one user."""

from __future__ import annotations

import marshal
from _socket import MSG_NOSIGNAL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from typing import Any

_LENGTH_BYTES = 4
_MARSHAL_VERSION = 4


class Channel:
    def __init__(self, connection: socket) -> None:
        self._connection = connection
        self._received = bytearray()

    def send(self, *message: Any) -> None:
        data = marshal.dumps(message, _MARSHAL_VERSION)
        self._connection.sendall(len(data).to_bytes(_LENGTH_BYTES) + data, MSG_NOSIGNAL)

    def receive(self) -> Any:
        """The next message, or None once the other side has gone or makes no sense."""
        try:
            return marshal.loads(self._take(int.from_bytes(self._take(_LENGTH_BYTES))))
        except (ConnectionError, EOFError, ValueError, TypeError):
            return None

    def close(self) -> None:
        self._connection.close()

    def _take(self, count: int) -> bytearray:
        while len(self._received) < count:
            if not (data := self._connection.recv(1 << 16)):
                raise EOFError
            self._received += data
        taken = self._received[:count]
        del self._received[:count]
        return taken
