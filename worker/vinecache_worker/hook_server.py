"""The launcher's end of the hook. Each request gets a forked process, so it can be cancelled."""

import contextlib
import gc
import os
import selectors
import signal
import socket
from collections import deque
from collections.abc import Callable
from functools import partial

from vinecache_worker import processes
from vinecache_worker.hook import SOCKET

MAX_DELIVERIES = 10  # At once, as in vine_worker. The others wait their turn.
_MAX_MESSAGE = 1 << 15

Answer = Callable[[], tuple[int, str]]


class HookServer:
    def __init__(
        self, folder: str, selector: selectors.BaseSelector, prepare: Callable[[list[str]], Answer]
    ) -> None:
        """`prepare` gets the hook's folder and arguments. Its result is called in the child."""
        self._selector, self._prepare = selector, prepare
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        descriptor = os.open(folder, os.O_PATH)
        try:
            self._listener.bind(f"/proc/self/fd/{descriptor}/{SOCKET}")
        finally:
            os.close(descriptor)
        self._listener.listen(1024)
        self._clients: set[socket.socket] = set()
        self._waiting: deque[tuple[socket.socket, list[str]]] = deque()
        self._running: dict[int, socket.socket] = {}
        self._deliveries: set[int] = set()
        selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def _accept(self) -> None:
        client, _ = self._listener.accept()
        self._clients.add(client)
        self._selector.register(client, selectors.EVENT_READ, partial(self._read, client))

    def _read(self, client: socket.socket) -> None:
        try:
            request = os.fsdecode(client.recv(_MAX_MESSAGE)).split("\0")
        except OSError:
            request = [""]
        if request == [""]:
            self._drop(client)
        elif request[1:2] == ["deliver"] and len(self._deliveries) >= MAX_DELIVERIES:
            self._waiting.append((client, request))
        else:
            self._start(client, request)

    def _start(self, client: socket.socket, request: list[str]) -> None:
        answer = self._prepare(request)
        if client not in self._clients:
            return
        try:
            pid = processes.fork(partial(self._serve, client, answer))
        except OSError:  # Out of processes: the hook asks again.
            self._drop(client)
            return
        self._running[pid] = client
        if request[1:2] == ["deliver"]:
            self._deliveries.add(pid)

    def disown(self, own: socket.socket | None = None) -> None:
        """In a child: a hook must notice when the process that serves it has gone."""
        for other in (self._listener, *self._clients):
            if other is not own:
                other.close()

    def _serve(self, client: socket.socket, answer: Answer) -> None:
        self.disown(client)
        gc.disable()  # It would scan a large tree's entries again and again, and we end soon.
        status, message = answer()
        with contextlib.suppress(OSError):
            client.send(bytes([status]) + message.encode(errors="backslashreplace")[:_MAX_MESSAGE])

    def _drop(self, client: socket.socket) -> None:
        for pid, served in self._running.items():
            if served is client:
                os.kill(pid, signal.SIGKILL)
        if client in self._clients:
            self._clients.remove(client)
            self._selector.unregister(client)
            client.close()

    def ended(self, pids: list[int]) -> None:
        """Take note of children that were reaped."""
        self._deliveries.difference_update(pids)
        for client in [self._running.pop(pid) for pid in pids if pid in self._running]:
            self._drop(client)

    def start_waiting(self) -> None:
        while self._waiting and len(self._deliveries) < MAX_DELIVERIES:
            client, request = self._waiting.popleft()
            if client in self._clients:
                self._start(client, request)

    def cancel_all(self) -> None:
        running, self._running, self._deliveries = self._running, {}, set()
        for pid, client in running.items():
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            self._drop(client)
