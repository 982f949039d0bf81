"""Cachenames as values."""

from __future__ import annotations

import os
from collections import namedtuple

from vinecache.errors import VinecacheError

_CONTENT_BASES = {"blake3": 64, "sha256": 64, "xxh128": 32}
_HEX_LENGTHS = {
    "file": _CONTENT_BASES,
    "dir": _CONTENT_BASES,
    "task": _CONTENT_BASES,
    "url": {"sha256": 64, "md5": 32, "etag": 64, "modified": 64},
}


class Cachename(namedtuple("Cachename", "kind basis hex executable", defaults=[False])):
    """`<kind>-<basis>-<hex>`, with `-x` appended if it is delivered executable."""

    __slots__ = ()
    kind: str
    basis: str
    hex: str
    executable: bool

    def __str__(self) -> str:
        return f"{self.kind}-{self.basis}-{self.hex}{'-x' if self.executable else ''}"

    @classmethod
    def parse(cls, text: str) -> Cachename:
        match text.removesuffix("-x").split("-"):
            case [kind, basis, digits] if (
                len(digits) == _HEX_LENGTHS.get(kind, {}).get(basis)
                and not digits.strip("0123456789abcdef")
                and not (kind == "dir" and text.endswith("-x"))
            ):
                return cls(kind, basis, digits, text.endswith("-x"))
        raise VinecacheError(f"{text[:160]!r} is not a cachename")

    def with_executable(self, executable: bool) -> Cachename:
        return Cachename(self.kind, self.basis, self.hex, executable)


def one_off_name() -> str:
    """A name that nothing else has, or will have."""
    return f"once-random-{os.urandom(16).hex()}"


class Unnameable:
    """Content that nothing identifies. `str()` of it is a one-off name."""

    __slots__ = ("_name", "reason")

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self._name = one_off_name()

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Unnameable({self.reason!r})"
