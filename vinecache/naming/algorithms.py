"""The one table of hash algorithms. Each library is imported when it is first used."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import NamedTuple, Protocol

from vinecache.errors import VinecacheError

Bytes = bytes | bytearray | memoryview


class Hasher(Protocol):
    def update(self, data: Bytes, /) -> object: ...
    def digest(self) -> bytes: ...
    def hexdigest(self) -> str: ...


class Algorithm(NamedTuple):
    module: str
    constructor: str
    digest_size: int
    parallel: bool = False  # One input can use many cores.


ALGORITHMS = {
    "blake3": Algorithm("blake3", "blake3", 32, parallel=True),
    "xxh128": Algorithm("xxhash", "xxh3_128", 16),
    "sha256": Algorithm("hashlib", "sha256", 32),
}


def checked(algorithm: str) -> Algorithm:
    if algorithm not in ALGORITHMS:
        raise VinecacheError(f"{algorithm!r} is not an algorithm; use {', '.join(ALGORITHMS)}")
    return ALGORITHMS[algorithm]


@cache
def constructor(algorithm: str) -> Callable[..., Hasher]:
    """What makes a hasher, optionally from its first bytes. For loops that make many."""
    row = checked(algorithm)
    make: Callable[..., Hasher] = getattr(import_module(row.module), row.constructor)
    return make


def new_hasher(algorithm: str) -> Hasher:
    return constructor(algorithm)()


def parallel_hasher(algorithm: str, threads: int) -> Hasher:
    make = constructor(algorithm)
    return make(max_threads=threads) if ALGORITHMS[algorithm].parallel else make()


def digest_of(algorithm: str, data: Bytes) -> bytes:
    return constructor(algorithm)(data).digest()
