"""The one table of hash algorithms. Each library is imported when it is first used."""

from __future__ import annotations

from collections import namedtuple

from vinecache.errors import VinecacheError

Bytes = bytes | bytearray | memoryview


TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol

    class Hasher(Protocol):
        def update(self, data: Bytes, /) -> object: ...
        def digest(self) -> bytes: ...
        def hexdigest(self) -> str: ...


class Algorithm(namedtuple("Algorithm", "module constructor digest_size parallel")):
    module: str
    constructor: str
    digest_size: int
    parallel: bool  # One input can use many cores.


DEFAULT = "blake3"
ALGORITHMS = {
    "blake3": Algorithm("blake3", "blake3", 32, parallel=True),
    "xxh128": Algorithm("xxhash", "xxh3_128", 16, parallel=False),
    "sha256": Algorithm("hashlib", "sha256", 32, parallel=False),
}

_constructors: dict[str, Callable[..., Hasher]] = {}


def checked(algorithm: str) -> Algorithm:
    if algorithm not in ALGORITHMS:
        raise VinecacheError(f"{algorithm!r} is not an algorithm; use {', '.join(ALGORITHMS)}")
    return ALGORITHMS[algorithm]


def constructor(algorithm: str) -> Callable[..., Hasher]:
    """What makes a hasher, optionally from its first bytes. For loops that make many."""
    if algorithm not in _constructors:
        row = checked(algorithm)
        _constructors[algorithm] = getattr(__import__(row.module), row.constructor)
    return _constructors[algorithm]


def new_hasher(algorithm: str) -> Hasher:
    return constructor(algorithm)()


def parallel_hasher(algorithm: str, threads: int) -> Hasher:
    make = constructor(algorithm)
    return make(max_threads=threads) if ALGORITHMS[algorithm].parallel else make()


def digest_of(algorithm: str, data: Bytes) -> bytes:
    return constructor(algorithm)(data).digest()
