"""The service's event loop: its two ports, and who may stay connected to them."""

import asyncio
import logging
import resource
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Iterable
from importlib import import_module
from typing import Any

import uvloop
from aiohttp import web

from vinecache.service.api import Api
from vinecache.service.listening import Tls, tls_context
from vinecache.service.sending import threads
from vinecache.service.state import State

MAX_CONNECTIONS = 8192
STRANGER_SECONDS = 10  # How long a connection may last without showing the token.
GRACE_SECONDS = 2  # For requests in flight at a stop.
_IDLE_SECONDS = 60
_SPARE_DESCRIPTORS = 900

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

# aiohttp would log malformed requests, header lines and so tokens included.
_silent = logging.Logger("vinecache.http")
_silent.disabled = True


class Door(web.Server):
    """An HTTP server with a limit on connections, at which strangers make room first."""

    def __init__(self, handler: Handler, limit: int) -> None:
        super().__init__(
            handler,
            handler_cancellation=True,
            access_log=None,
            logger=_silent,
            keepalive_timeout=_IDLE_SECONDS,
            auto_decompress=False,
        )
        self._limit = limit
        self._open: set[Any] = set()
        self._strangers: dict[Any, asyncio.TimerHandle] = {}

    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        loop = asyncio.get_running_loop()
        self._open.add(handler)
        self._strangers[handler] = loop.call_later(STRANGER_SECONDS, self._dismiss, handler)
        if len(self._open) > self._limit:
            self._dismiss(next(iter(self._strangers)))

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        self._open.discard(handler)
        self.welcome(handler)
        super().connection_lost(handler, exc)

    def welcome(self, handler: Any) -> None:
        if timer := self._strangers.pop(handler, None):
            timer.cancel()

    def _dismiss(self, handler: Any) -> None:
        self.welcome(handler)
        if handler.transport is not None:
            handler.transport.abort()


class Server:
    def __init__(self, state: State) -> None:
        self._state = state
        self._api = Api(state)
        self.nodes = Door(self._answer_node, _connection_limit())
        self.viewers = Door(self._answer_viewer, 64)

    async def _answer_node(self, request: web.BaseRequest) -> web.StreamResponse:
        if self._api.has_token(request):
            self.nodes.welcome(request.protocol)
            if request.path not in ("/healthz", "/metrics"):
                return await self._api.answer(request)
        if (response := await self._monitoring(request)) is not None:
            return response
        self._state.activity.refusals += 1
        challenge = {"WWW-Authenticate": "Bearer"}
        return web.Response(status=401, text="the token is missing or wrong", headers=challenge)

    async def _answer_viewer(self, request: web.BaseRequest) -> web.StreamResponse:
        response = await self._monitoring(request)  # A mapping: older aiohttp finds it false.
        return await self._render("status", request) if response is None else response

    async def _monitoring(self, request: web.BaseRequest) -> web.StreamResponse | None:
        if request.path == "/healthz":
            return web.Response(text="ok\n")
        return await self._render("metrics", request) if request.path == "/metrics" else None

    async def _render(self, module: str, request: web.BaseRequest) -> web.StreamResponse:
        def render() -> web.StreamResponse:
            view = import_module(f"{__package__}.{module}")  # Most services never need it.
            response: web.StreamResponse = view.respond(self._state, request)
            return response

        return await asyncio.wrap_future(threads.submit(render))


def _connection_limit() -> int:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return min(MAX_CONNECTIONS, max(most - _SPARE_DESCRIPTORS, most // 4))


def serve(
    state: State,
    listener: socket.socket,
    status_listener: socket.socket | None,
    tls: Tls | None,
    stop_signals: Iterable[signal.Signals] = (),
    on_ready: Callable[[], object] = lambda: None,
) -> None:
    """Answer requests until one of the signals arrives."""

    async def run() -> None:
        loop = asyncio.get_running_loop()
        stop = asyncio.Event()
        for number in stop_signals:
            loop.add_signal_handler(number, stop.set)
        server = Server(state)
        secure: dict[str, Any] = {}
        if tls is not None:
            secure = {"ssl": tls_context(tls), "ssl_handshake_timeout": STRANGER_SECONDS}
        ports = [
            await loop.create_server(server.nodes, sock=listener, backlog=MAX_CONNECTIONS, **secure)
        ]
        if status_listener is not None:
            ports.append(await loop.create_server(server.viewers, sock=status_listener))
        on_ready()
        await stop.wait()
        for port in ports:
            port.close()
        for door in (server.nodes, server.viewers):
            door.pre_shutdown()
            await door.shutdown(GRACE_SECONDS / 2)  # aiohttp waits twice.

    sys.setswitchinterval(0.0005)  # A thread that indexes a tree must not hold up requests.
    uvloop.run(run())
