"""The requests that nodes make. docs/protocol.md specifies them."""

import asyncio
import hmac
import json
import logging
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Any

from aiohttp import web

from vinecache.errors import ChangedError, TransientError, VinecacheError, one_line
from vinecache.naming.algorithms import checked
from vinecache.naming.names import Cachename
from vinecache.service.activity import Node
from vinecache.service.admission import Gate
from vinecache.service.catalog import Offer
from vinecache.service.protocol import (
    FAILURE_KINDS,
    FOLDER_HEADER,
    MAX_BATCH,
    MAX_CAUSE,
    NODE_HEADER,
    NotOffered,
    split_digests,
)
from vinecache.service.reading import Pieces, Reader, Span
from vinecache.service.sending import Body, threads
from vinecache.service.state import State

MAX_TRANSFERS = 256  # Each holds open files. Further ones wait their turn.
MAX_DIGESTS = 200_000
_HEARTBEAT_SECONDS = 5
_LOST_NODE_MS = 30_000
_STATUSES = ((NotOffered, 404), (ChangedError, 409), (TransientError, 503), (VinecacheError, 400))

Request = web.BaseRequest
Response = web.StreamResponse
log = logging.getLogger("vinecache")


class Api:
    def __init__(self, state: State) -> None:
        self._state = state
        self._authorization = f"Bearer {state.token}".encode()
        self._gates: dict[Cachename, Gate] = {}
        self._transfers = asyncio.Semaphore(MAX_TRANSFERS)
        self._routes: dict[tuple[str, str], Callable[[Request, str], Awaitable[Response]]] = {
            ("GET", "ping"): self._ping,
            ("GET", "names"): self._describe,
            ("GET", "files"): self._file,
            ("GET", "digests"): self._digest,
            ("POST", "listings"): self._listings,
            ("POST", "batches"): self._batch,
            ("POST", "admissions"): self._admit,
            ("POST", "digests"): self._note_digest,
            ("POST", "deliveries"): self._note_delivery,
            ("POST", "failures"): self._note_failure,
        }

    def has_token(self, request: Request) -> bool:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        return hmac.compare_digest(given, self._authorization)

    async def answer(self, request: Request) -> Response:
        """For a request that has the token."""
        resource, _, name = request.path.removeprefix("/v1/").partition("/")
        route = self._routes.get((request.method, resource))
        if route is None or not request.path.startswith("/v1/"):
            return web.Response(status=404, text="no such request in version 1 of the protocol")
        try:
            return await route(request, name)
        except VinecacheError as error:
            status = next(status for kind, status in _STATUSES if isinstance(error, kind))
            return web.Response(status=status, text=one_line(error))
        except (web.HTTPException, ConnectionError):
            raise
        except Exception:
            log.exception("a request for %s failed", resource)  # aiohttp's own log is silenced.
            raise

    async def _ping(self, request: Request, name: str) -> Response:
        self._node(request)
        return web.Response(status=204)

    async def _describe(self, request: Request, name: str) -> Response:
        offer = self._state.catalog.find(name)
        if offer.description is None:
            fields = {
                "size": offer.size,
                "files": offer.tree.files if offer.tree else 1,
                "fan_out": offer.fan_out,
                "origin": offer.origin,
                "source": offer.source,
            }
            offer.description = json.dumps(fields).encode()
        return web.Response(body=offer.description, content_type="application/json")

    async def _file(self, request: Request, name: str) -> Response:
        digest = bytes.fromhex(Cachename.parse(name).hex)
        offer = self._state.catalog.find(request.query.get("tree", name))
        start = _range_start(request)
        response = Response(status=206 if start else 200)

        def pieces() -> Pieces:
            with closing(self._reader(request, offer)) as reader:
                descriptor, size = reader.open(digest)
            try:
                if start and start >= size:
                    headers = {"Content-Range": f"bytes */{size}"}
                    raise web.HTTPRequestRangeNotSatisfiable(headers=headers)
                if start:
                    response.headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
                response.content_length = size - start
                yield b""
                yield Span(descriptor, start, size)
            finally:
                os.close(descriptor)

        async with self._transfers:
            opened = pieces()  # If this request is cancelled, dropping it closes the file.
            await asyncio.wrap_future(threads.submit(next, opened))
            await Body(opened, self._counter(request)).send(request, response)
        return response

    async def _listings(self, request: Request, name: str) -> Response:
        offer, digests = await self._digests_in_tree(request, name)
        response = await self._stream(request, offer.listing_frames(digests))
        if not offer.wanted:  # Index the tree while the node looks for what it lacks.
            offer.wanted = True
            threads.submit(lambda: offer.files)
        return response

    async def _batch(self, request: Request, name: str) -> Response:
        offer, digests = await self._digests_in_tree(request, name)
        files = await asyncio.wrap_future(threads.submit(lambda: offer.files))
        if not all(map(files.__contains__, digests)):
            raise NotOffered(f"{offer.name} does not hold all of these files")
        return await self._stream(request, self._reader(request, offer).batch(digests))

    async def _admit(self, request: Request, name: str) -> Response:
        """An admission lasts as long as its connection, so a node that is killed gives it up."""
        offer = self._state.catalog.find(name)
        gate = self._gates.setdefault(offer.name, Gate(offer.tree is not None))
        store = _store(request)
        if request.transport is not None:
            connection = request.transport.get_extra_info("socket")
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _LOST_NODE_MS)
        response = Response()
        with suppress(ConnectionError):
            verdict, turn = gate.decide(store, request.query.get("worker", "")), gate.turn_ended
            if verdict == "admitted":
                with gate.admitted(store):
                    await response.prepare(request)
                    await _repeat(response, b"admitted\n", asyncio.Event())
            await response.prepare(request)
            if verdict == "wait":
                await _repeat(response, b"wait\n", turn)
            await response.write(b"crowded\n")
        return response

    async def _digest(self, request: Request, name: str) -> Response:
        content = self._state.digests.get(name)
        return web.json_response({"content": content and str(content)})

    async def _note_digest(self, request: Request, name: str) -> Response:
        key = str(Cachename.parse(name))  # With its -x: nodes that adopt take the content's mode.
        content = Cachename.parse(_field(await _object(request), "content", str))
        digests = self._state.digests
        if len(digests) >= MAX_DIGESTS:
            del digests[next(iter(digests))]
        first = digests.setdefault(key, content)
        if first.basis == content.basis and (first.kind, first.hex) != (content.kind, content.hex):
            cause = f"it gave {first} once and {content} on {self._node(request).host}"
            self._state.activity.conflicts += 1
            self._state.activity.note_miss("failure", key, f"not deterministic: {cause}")
            self._state.ledger.append("conflict", key, cause)
            log.info("%s is not deterministic: %s", key, cause)
        return web.Response(status=204)

    async def _note_delivery(self, request: Request, name: str) -> Response:
        key = Cachename.parse(name).with_executable(False)
        fields = await _object(request)
        reused, downloaded = _field(fields, "reused", int), _field(fields, "downloaded", int)
        lacked = _field(fields, "lacked", str)[:MAX_CAUSE]
        if not (0 <= reused < 1 << 50 and 0 <= downloaded < 1 << 50):
            raise VinecacheError("a size is out of range")
        node, activity = self._node(request), self._state.activity
        self._state.ledger.count(from_origins=downloaded, reused=reused)
        node.bytes_reused += reused
        node.bytes_from_origins += downloaded
        if lacked:
            node.misses += 1
            activity.input_misses += 1
            activity.note_miss("input", str(key), f"lacked {lacked}", node)
        else:
            node.hits += 1
            activity.input_hits += 1
        if key in self._gates:
            self._gates[key].note_delivery(_store(request))
        return web.Response(status=204)

    async def _note_failure(self, request: Request, name: str) -> Response:
        name = str(Cachename.parse(name))
        fields = await _object(request)
        kind, cause = _field(fields, "kind", str), _field(fields, "cause", str)[:MAX_CAUSE]
        if kind not in FAILURE_KINDS:
            raise VinecacheError(f"kind must be one of {', '.join(FAILURE_KINDS)}")
        self._state.activity.failures[kind] += 1
        if kind != "crowded":
            self._state.activity.note_miss("failure", name, cause, self._node(request))
        self._state.ledger.append(kind, name, cause)
        return web.Response(status=204)

    async def _digests_in_tree(self, request: Request, name: str) -> tuple[Offer, list[bytes]]:
        offer = self._state.catalog.find(name)
        if offer.tree is None:
            raise VinecacheError(f"{offer.name} is not a tree")
        digests = split_digests(await request.read(), checked(offer.name.basis).digest_size)
        if len(digests) > MAX_BATCH:
            raise VinecacheError(f"a request may hold at most {MAX_BATCH} digests")
        return offer, digests

    async def _stream(self, request: Request, pieces: Pieces) -> Response:
        response = Response()
        async with self._transfers:
            await Body(pieces, self._counter(request)).send(request, response)
        return response

    def _reader(self, request: Request, offer: Offer) -> Reader:
        return Reader(self._state.catalog, offer, "verify" in request.query)

    def _node(self, request: Request) -> Node:
        host = request.headers.get(NODE_HEADER, "")[:255]
        address = (request.remote or "").removeprefix("::ffff:")
        folder = request.headers.get(FOLDER_HEADER, "")[:765]
        return self._state.activity.node(host or address, address, folder)

    def _counter(self, request: Request) -> Callable[[int], None]:
        node = self._node(request)

        def count(size: int) -> None:
            self._state.ledger.count(served=size)
            node.bytes_served += size

        return count


def _store(request: Request) -> str:
    """Tells nodes apart, also behind one address."""
    return f"{request.remote} {request.headers.get(NODE_HEADER)} {request.query.get('store')}"


async def _repeat(response: Response, line: bytes, until: asyncio.Event) -> None:
    while not until.is_set():
        await response.write(line)
        with suppress(TimeoutError):
            await asyncio.wait_for(until.wait(), _HEARTBEAT_SECONDS)


def _range_start(request: Request) -> int:
    """Only `bytes=N-` is honoured. HTTP lets a server answer other ranges with the whole."""
    try:
        wanted = request.http_range
    except ValueError:
        return 0
    return max(wanted.start or 0, 0) if wanted.stop is None else 0


async def _object(request: Request) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(await request.read()), dict):
            return fields
    raise VinecacheError("the body is not a JSON object")


def _field(fields: dict[str, Any], key: str, kind: type) -> Any:
    if not isinstance(fields.get(key), kind):
        raise VinecacheError(f"the field {key!r} must be of type {kind.__name__}")
    return fields[key]
