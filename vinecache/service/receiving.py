"""Reading the service's answers, and asking again when that can help."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle
from typing import TypeVar

from vinecache.errors import ChangedError, TransientError, VinecacheError
from vinecache.naming.names import Cachename
from vinecache.service.client import Dropped, Remote, Reply
from vinecache.service.protocol import FRAME, LARGE, Tag
from vinecache.store.incoming import Incoming
from vinecache.store.store import Store

_BUFFER = 2 << 20
_READ = 256 << 10
_FRUITLESS_ATTEMPTS = 3

T = TypeVar("T")


def persist(attempt: Callable[[], T], progress: Callable[[], object] = lambda: None) -> T:
    """Try again after a dropped connection, for as long as that gets further."""
    fruitless = 0
    while True:
        before = progress()
        try:
            return attempt()
        except Dropped:
            fruitless = 0 if progress() != before else fruitless + 1
            if fruitless == _FRUITLESS_ATTEMPTS:
                raise


def with_second_opinion(attempt: Callable[[str], None]) -> None:
    """After wrong bytes, have the service hash its copies and send one that is still right."""
    try:
        attempt("")
    except ChangedError:
        attempt("verify")


def frames(reply: Reply, count: int) -> Iterator[tuple[int, memoryview]]:
    """The tag and payload of each frame. A frame that reports a change is raised."""
    unpack, head = FRAME.unpack_from, FRAME.size
    data_tag = int(Tag.DATA)
    view, at = memoryview(b""), 0
    for _ in range(count):
        while at + head > len(view):
            view, at = memoryview(bytes(view[at:]) + reply.read_some(_READ)), 0
        tag, size = unpack(view, at)
        at += head
        if size >= LARGE:
            raise VinecacheError(f"the service sent a frame of {size} bytes, which is too long")
        payload = view[at : at + size]
        at += size
        if at > len(view):
            lacking = reply.read(at - len(view))
            payload = memoryview(bytes(payload) + lacking if payload else lacking)
            view, at = memoryview(b""), 0
        if tag != data_tag and tag == Tag.CHANGED:
            raise ChangedError(bytes(payload).decode(errors="replace"))
        yield tag, payload
    reply.rest()


def receive_file(
    name: Cachename, size: int | None, remote: Remote, store: Store, tree: Cachename | None = None
) -> int:
    """One file by itself, from wherever an earlier attempt stopped. Gives the bytes moved."""
    moved = 0

    def attempt(verify: str) -> None:
        nonlocal moved
        path = f"files/{name}?{verify}" + (f"&tree={tree}" if tree else "")
        with store.receive(name, size, member=tree is not None) as incoming:
            start = incoming.offset
            persist(lambda: _continue(incoming, remote, path), lambda: incoming.offset)
            moved = incoming.offset - start
            try:
                incoming.commit()
            except TransientError as error:  # Either the old part was wrong, or the new one.
                raise ChangedError(str(error)) from None

    with_second_opinion(attempt)
    return moved


def _continue(incoming: Incoming, remote: Remote, path: str) -> None:
    with remote.request("GET", path, start=incoming.offset) as reply:
        left = reply.length
        if left is None:
            raise VinecacheError("the service did not state a file's size")
        if left <= _BUFFER:
            incoming.write(reply.read(left))
            return
        # One buffer is received while the other is written.
        buffers = cycle([memoryview(bytearray(_BUFFER)) for _ in range(2)])
        writing: Future[None] | None = None
        with ThreadPoolExecutor(1) as writer:
            while left:
                buffer = next(buffers)
                size = reply.read_into(buffer)
                left -= size
                if writing:
                    writing.result()
                writing = writer.submit(incoming.write, buffer[:size])
        if writing:
            writing.result()
