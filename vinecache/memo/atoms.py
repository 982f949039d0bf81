"""The byte forms of numbers, text and bytes."""

import marshal
import sys
from typing import Any

from vinecache.naming.algorithms import constructor

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})

_LARGE = 64 << 10
_REMEMBERED = 8
_PIECE = 1 << 20
_OUR_REFERENCES = 2  # The table's, and the argument of getrefcount.


class Atoms:
    """Large text and bytes cannot change, so an object that many tasks share is hashed once."""

    def __init__(self, algorithm: str) -> None:
        self._hasher = constructor(algorithm)
        self._known: dict[int, tuple[bytes, object]] = {}  # Holding the object keeps its id.

    def form(self, value: Any) -> bytes:
        if not is_large(value):
            return marshal.dumps(value, 2)  # Version 2 shows neither sharing nor interning.
        known = self._known.get(id(value))
        if known is None:
            in_use = [
                (key, entry)
                for key, entry in self._known.items()
                if sys.getrefcount(entry[1]) > _OUR_REFERENCES
            ]
            known = self._hashed(value), value
            self._known = dict([*in_use[1 - _REMEMBERED :], (id(value), known)])
        return known[0]

    def _hashed(self, value: str | bytes) -> bytes:
        if isinstance(value, bytes):
            return b"#b" + self._hasher(value).digest()
        hasher = self._hasher()
        for start in range(0, len(value), _PIECE):
            hasher.update(value[start : start + _PIECE].encode(errors="surrogatepass"))
        return b"#t" + hasher.digest()


def is_large(value: Any) -> bool:
    return isinstance(value, (bytes, str)) and len(value) >= _LARGE
