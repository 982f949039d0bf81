"""A node's side of the protocol."""

import json
import os
import select
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import quote

from vinecache.errors import ChangedError, TransientError, VinecacheError, one_line
from vinecache.naming.names import Cachename
from vinecache.service.listening import fingerprint, pinning_context
from vinecache.service.protocol import (
    FOLDER_HEADER,
    MAX_BODY,
    MAX_CAUSE,
    NODE_HEADER,
    Crowded,
    NotOffered,
    failure_kind,
)
from vinecache.service.wire import Ticket
from vinecache.settings import node_dir

__all__ = ["Crowded", "Remote"]

_CONNECT_SECONDS = 3.5  # Long enough for a lost SYN to be sent again twice.
_ANSWER_SECONDS = 4.5
_SLOW_ANSWER_SECONDS = 30
_BULK_SECONDS = 120  # The service may have to hash a file first, or wait for its disk.
_ERRORS = {404: NotOffered, 409: ChangedError, 503: TransientError, 500: TransientError}


class Dropped(TransientError):
    """A connection broke after it was made."""


class Description(NamedTuple):
    size: int | None
    files: int
    fan_out: bool
    origin: dict[str, Any] | None
    source: str  # For people: the path or URL that was declared.


class Reply:
    """A response's body. Trouble with the network is `Dropped`, never an `OSError`."""

    def __init__(self, response: HTTPResponse, service: str) -> None:
        self._response = response
        self._service = service
        self.length = response.length

    def read(self, size: int) -> bytes:
        """Exactly so many bytes."""
        data: bytes = self._guarded(self._response.read, size)
        if len(data) < size:
            raise Dropped(f"{self._service} closed the connection early")
        return data

    def read_some(self, size: int) -> bytes:
        """So many bytes, or those that are left, but at least one."""
        data: bytes = self._guarded(self._response.read, size)
        if not data:
            raise Dropped(f"{self._service} closed the connection early")
        return data

    def read_into(self, buffer: memoryview) -> int:
        if not (size := self._guarded(self._response.readinto, buffer)):
            raise Dropped(f"{self._service} closed the connection early")
        return int(size)

    def rest(self) -> bytes:
        return bytes(self._guarded(self._response.read, MAX_BODY))

    def line(self) -> bytes:
        return bytes(self._guarded(self._response.readline, 100))

    def _guarded(self, read: Any, argument: object) -> Any:
        try:
            return read(argument)
        except (OSError, HTTPException) as error:
            raise Dropped(f"{self._service} was lost: {one_line(error)}") from None


class Remote:
    """One service, for any number of threads and forks. Proxy variables play no part."""

    def __init__(self, ticket: Ticket, host: str | None = None) -> None:
        self.ticket = ticket
        self.host = host or ticket.host or "127.0.0.1"
        self._service = f"the vinecache service at {self.host} port {ticket.port}"
        self._headers = {
            "Authorization": f"Bearer {ticket.token}",
            NODE_HEADER: quote(os.fsencode(os.uname().nodename)),
            FOLDER_HEADER: quote(os.fsencode(node_dir())[-255:]),
        }
        self._idle: dict[int, list[HTTPConnection]] = {}  # By process.

    def ping(self) -> None:
        """Patient once connected: a service that loads from a network mount answers late."""
        self._ask("GET", "ping", seconds=_SLOW_ANSWER_SECONDS)

    def describe(self, name: Cachename) -> Description:
        fields = self._ask("GET", f"names/{name}", seconds=_SLOW_ANSWER_SECONDS)
        match fields:
            case {"size": int() | None, "files": int(), "fan_out": bool(), "origin": dict() | None}:
                fields["source"] = str(fields.get("source", ""))
                return Description(*(fields[field] for field in Description._fields))
        raise VinecacheError(f"{self._service} gave no description of {name}")

    def digest_of(self, name: Cachename) -> Cachename | None:
        match self._ask("GET", f"digests/{name}"):
            case {"content": str(content)}:
                return Cachename.parse(content)
        return None

    def report_digest(self, name: Cachename, content: Cachename) -> None:
        self._ask("POST", f"digests/{name}", {"content": str(content)})

    def report_failure(self, name: Cachename, error: BaseException) -> None:
        cause = one_line(error)[:MAX_CAUSE]
        self._ask("POST", f"failures/{name}", {"kind": failure_kind(error), "cause": cause})

    def report_reuse(self, name: Cachename, size: int) -> None:
        self.report_delivery(name, size)

    def report_delivery(
        self, name: Cachename, reused: int, downloaded: int = 0, lacked: str = "", store: str = ""
    ) -> None:
        fields = {"reused": reused, "downloaded": downloaded, "lacked": lacked}
        self._ask("POST", f"deliveries/{name}?store={store}", fields)

    @contextmanager
    def admitted(self, name: Cachename, store: str) -> Iterator[None]:
        """Raises `Crowded`, perhaps after a wait, if peers should supply this node instead."""
        # Each fetch runs in a child of its worker's launcher.
        path = f"admissions/{name}?store={store}&worker={os.getppid()}"
        with self.request("POST", path, b"", seconds=_SLOW_ANSWER_SECONDS) as reply:
            while (verdict := reply.line()) == b"wait\n":
                pass
            if verdict == b"crowded\n":
                raise Crowded(f"{name}: other nodes have fetched it; they are to pass it on")
            if verdict != b"admitted\n":
                raise Dropped(f"{self._service} closed the connection early")
            yield

    @contextmanager
    def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        start: int = 0,
        seconds: float = _BULK_SECONDS,
    ) -> Iterator[Reply]:
        headers = {**self._headers, "Range": f"bytes={start}-"} if start else self._headers
        connection, response, kept = self._idle_connection() or self._connect(), None, False
        try:
            try:
                connection.sock.settimeout(seconds)
                connection.request(method, f"/v1/{path}", body, headers)
                response = connection.getresponse()
            except TimeoutError:
                raise TransientError(f"{self._service} gave no answer in {seconds} s") from None
            except (OSError, HTTPException) as error:
                raise Dropped(f"{self._service} was lost: {one_line(error)}") from None
            reply = Reply(response, self._service)
            if response.status == 401:
                raise VinecacheError(f"{self._service} refused the ticket; it may be an old one")
            if response.status not in ((206, 416) if start else (200, 204)):
                cause = reply.rest().decode(errors="replace")[:MAX_CAUSE]
                raise _ERRORS.get(response.status, VinecacheError)(cause or self._service)
            if response.status == 416:
                reply.rest()
                reply.length = 0
            yield reply
            if response.isclosed() and connection.sock is not None:
                self._idle.setdefault(os.getpid(), []).append(connection)
                kept = True
        finally:
            if response is not None:
                response.close()
            if not kept:
                connection.close()

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), ()):
            connection.close()

    def __del__(self) -> None:
        self.close()

    def _ask(
        self, method: str, path: str, fields: object = None, seconds: float | None = None
    ) -> Any:
        body = None if fields is None else json.dumps(fields).encode()
        with self.request(method, path, body, 0, seconds or _ANSWER_SECONDS) as reply:
            answer = reply.rest()
        try:
            return json.loads(answer) if answer else None
        except (ValueError, RecursionError):
            raise VinecacheError(f"{self._service} does not speak this protocol") from None

    def _idle_connection(self) -> HTTPConnection | None:
        while True:
            try:
                connection = self._idle[os.getpid()].pop()
            except LookupError:
                return None
            poll = select.poll()
            poll.register(connection.sock, select.POLLIN)
            if not poll.poll(0):  # Else the service has closed it meanwhile.
                return connection
            connection.close()

    def _connect(self) -> HTTPConnection:
        port, pinned = self.ticket.port, self.ticket.certificate
        try:
            connection = (
                HTTPSConnection(
                    self.host, port, timeout=_CONNECT_SECONDS, context=pinning_context()
                )
                if pinned
                else HTTPConnection(self.host, port, timeout=_CONNECT_SECONDS)
            )
            connection.connect()
        except (OSError, HTTPException, UnicodeError) as error:
            raise TransientError(f"cannot reach {self._service}: {one_line(error)}") from None
        secured: Any = connection.sock
        if pinned and fingerprint(secured.getpeercert(binary_form=True)) != pinned:
            connection.close()
            raise VinecacheError(f"{self._service} shows another certificate than its ticket")
        return connection
