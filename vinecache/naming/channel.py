"""Messages of built-in types, between processes of one user."""

import marshal
import socket
from contextlib import suppress
from typing import Any

_LENGTH_BYTES = 4
_MARSHAL_VERSION = 4


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._reader = connection.makefile("rb")

    def send(self, *message: Any) -> None:
        data = marshal.dumps(message, _MARSHAL_VERSION)
        self._connection.sendall(len(data).to_bytes(_LENGTH_BYTES) + data, socket.MSG_NOSIGNAL)

    def receive(self) -> Any:
        """The next message, or None once the other side has gone or makes no sense."""
        with suppress(ConnectionError, EOFError, ValueError, TypeError):
            length = int.from_bytes(self._reader.read(_LENGTH_BYTES))
            return marshal.loads(self._reader.read(length))
        return None

    def close(self) -> None:
        self._reader.close()
        self._connection.close()
