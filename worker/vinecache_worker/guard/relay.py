"""Guarding function calls. They have no shell, so we stand between the worker and their library.

A message either way is its length, a newline, and a body that starts with the call's id.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from functools import partial

from vinecache.service.orders import CALLS, EXIT_SPOILED, NOTES, REPORT, RESULTS, STDOUT, Orders
from vinecache.store.objects import write_all
from vinecache.store.scratch import remove
from vinecache_worker.guard.outputs import run_script
from vinecache_worker.guard.warden import Warden


def _messages(path_or_descriptor: str | int) -> Iterator[bytes]:
    with contextlib.suppress(OSError, ValueError), open(path_or_descriptor, "rb") as stream:
        while length := stream.readline():
            yield stream.read(int(length))


def _send(descriptor: int, body: bytes) -> None:
    write_all(descriptor, b"%d\n%b" % (len(body), body))


def _sandbox_of(call: bytes) -> str:
    return f"func.{call.decode()}"


class Relay:
    def __init__(self, warden: Warden, library: str, worker: int) -> None:
        self._warden, self._library, self._worker = warden, library, worker
        self._folder = f"{warden.workspace.path}/{library}"
        self._running: dict[bytes, bool] = {}  # Whether each call has orders of its own.
        self._lock = threading.Lock()
        self._results = -1

    def start(self, calls: str, results: str) -> None:
        """Take over the worker's pipes at these paths. The library is to use our FIFOs."""
        for name in (CALLS, RESULTS):
            os.mkfifo(f"{self._folder}/{name}")
        from_worker = os.open(calls, os.O_RDONLY)
        self._results = os.open(results, os.O_WRONLY)
        to_library = os.open(f"{self._folder}/{CALLS}", os.O_RDWR)
        threading.Thread(target=self._pass_calls, args=(from_worker, to_library)).start()
        threading.Thread(target=self._pass_results).start()

    def _pass_calls(self, source: int, library: int) -> None:
        try:
            for body in _messages(source):
                call = body.partition(b" ")[0]
                if self._stopped(call, partial(self._begin, call)):
                    continue
                if os.path.isdir(f"{self._warden.workspace.path}/{_sandbox_of(call)}"):
                    _send(library, body)
                else:  # It was cancelled meanwhile, and would crash the library.
                    del self._running[call]
        finally:
            os.close(library)

    def _pass_results(self) -> None:
        try:
            for body in _messages(f"{self._folder}/{RESULTS}"):
                call = body.partition(b" ")[0].strip()
                if call not in self._running:  # The first message only says hello.
                    self._answer(body)
                else:  # Its outputs may take long, and calls share a look through a tree.
                    threading.Thread(target=self._conclude, args=(call, body)).start()
        finally:
            with self._lock:
                os.close(self._results)
                self._results = -1

    def _conclude(self, call: bytes, result: bytes) -> None:
        if not self._stopped(call, partial(self._end, call)):
            self._answer(result)

    def _begin(self, call: bytes, sandbox: str) -> list[str]:
        spoiled, orders = self._warden.look(self._library, final=False), None
        folder = f"{self._warden.workspace.path}/{sandbox}"
        with (
            contextlib.suppress(FileNotFoundError),
            open(f"{folder}/{NOTES}", "rb") as stream,
        ):
            orders = Orders.parse(stream.readline()[1:].decode())  # The rest is for stock workers.
            os.unlink(stream.name)
        spoiled += self._warden.start(sandbox, orders) if orders else []
        if orders and orders.copying:
            run_script(orders.copying, folder)
        if not spoiled:
            self._running[call] = orders is not None
        return spoiled

    def _end(self, call: bytes, sandbox: str) -> list[str]:
        own = self._warden.end(sandbox) if self._running.pop(call) else []
        return own + self._warden.look(self._library, final=True)

    def _stopped(self, call: bytes, check: Callable[[str], list[str]]) -> bool:
        """If the check fails, the report becomes all that the call has left."""
        sandbox, spoiled = _sandbox_of(call), []
        with contextlib.suppress(OSError, KeyError, ValueError):
            if not (spoiled := check(sandbox)):
                return False
        folder = f"{self._warden.workspace.path}/{sandbox}"
        with contextlib.suppress(OSError):
            remove(f"{folder}/outfile")
            with open(f"{folder}/{STDOUT}", "w") as stream:
                print(REPORT, *spoiled, file=stream)
        self._answer(b"%b %d" % (call, EXIT_SPOILED))
        return True

    def _answer(self, body: bytes) -> None:
        with self._lock, contextlib.suppress(OSError):
            _send(self._results, body)
            os.kill(self._worker, signal.SIGCHLD)  # The library's own signal came too early.
