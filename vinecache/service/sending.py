"""Response bodies, read and sent on threads so that a slow disk never stalls the event loop.

uvloop has no sendfile, so a thread writes to the socket itself. It gives way as soon as the socket
is full: a few threads serve any number of slow nodes.
"""

import asyncio
import os
import select
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from aiohttp import web

from vinecache.errors import VinecacheError
from vinecache.service.reading import Piece, Pieces, Span

_STEP = 4 << 20  # Counted, then sent: a node that has its bytes finds them counted.
_TLS_STEP = 512 << 10
_STEPS_A_TURN = 8
_PATIENCE_MS = 2

T = TypeVar("T")
threads = ThreadPoolExecutor(16, "vinecache-io")


class Body:
    """The pieces of one response. `count` is told their sizes."""

    def __init__(self, pieces: Pieces, count: Callable[[int], None]) -> None:
        self._pieces = pieces
        self._count = count
        self._socket = -1
        self._job: Future[object] | None = None

    async def send(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        """A body that cannot be finished ends the connection, and the client asks again."""
        transport = request.transport
        try:
            if transport is None:
                return
            await response.prepare(request)
            if request.secure:
                steps = self._read_steps()
                while data := await self._on_thread(lambda: next(steps, b"")):
                    await response.write(data)
            else:
                await self._send_directly(transport, "Transfer-Encoding" in response.headers)
        except (OSError, VinecacheError):
            if transport is not None:
                transport.abort()
        finally:
            if self._job is None:
                self._close()
            else:
                self._job.add_done_callback(lambda _: self._close())

    async def _on_thread(self, work: Callable[[], T]) -> T:
        job = threads.submit(work)
        self._job = job  # type: ignore[assignment]
        return await asyncio.wrap_future(job)

    def _close(self) -> None:
        self._pieces.close()
        if self._socket >= 0:
            os.close(self._socket)

    async def _send_directly(self, transport: asyncio.Transport, chunked: bool) -> None:
        while transport.get_write_buffer_size():  # The headers go first.
            await asyncio.sleep(0.001)
        if transport.is_closing():
            return
        self._socket = os.dup(transport.get_extra_info("socket").fileno())
        turns = self._turns(chunked)
        loop = asyncio.get_running_loop()
        writable = asyncio.Event()
        while await self._on_thread(lambda: next(turns, False)):
            writable.clear()
            loop.add_writer(self._socket, writable.set)
            try:
                await writable.wait()
            finally:
                loop.remove_writer(self._socket)

    def _steps(self, step: int) -> Iterator[Piece]:
        for piece in self._pieces:
            if isinstance(piece, Span):
                for start in range(piece.start, piece.end, step):
                    end = min(start + step, piece.end)
                    self._count(end - start)
                    yield Span(piece.descriptor, start, end)
            elif piece:
                self._count(len(piece))
                yield piece

    def _read_steps(self) -> Iterator[bytes]:
        for step in self._steps(_TLS_STEP):
            if isinstance(step, Span):
                data = os.pread(step.descriptor, step.end - step.start, step.start)
                if len(data) < step.end - step.start:
                    raise VinecacheError("the file shrank")
                yield data
            else:
                yield bytes(step)

    def _turns(self, chunked: bool) -> Iterator[bool]:
        """Send, pausing whenever the thread should go back to the pool."""
        poll = select.poll()
        poll.register(self._socket, select.POLLOUT)
        for number, step in enumerate(self._steps(_STEP), 1):
            size = step.end - step.start if isinstance(step, Span) else len(step)
            for piece in (b"%x\r\n" % size, step, b"\r\n") if chunked else (step,):
                for _ in self._write(piece):
                    if not poll.poll(_PATIENCE_MS):
                        yield True
            if number % _STEPS_A_TURN == 0:
                yield True

    def _write(self, piece: Piece) -> Iterator[None]:
        """Pauses while the socket is full."""
        start, end = piece[1:] if isinstance(piece, Span) else (0, len(piece))
        while start < end:
            try:
                if isinstance(piece, Span):
                    sent = os.sendfile(self._socket, piece.descriptor, start, end - start)
                else:
                    sent = os.write(self._socket, memoryview(piece)[start:])
                if not sent:
                    raise VinecacheError("the file shrank")
                start += sent
            except BlockingIOError:
                pass
            if start < end:
                yield
