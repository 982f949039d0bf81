"""The canonical listing of one directory. docs/names.md specifies its bytes."""

import struct
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from vinecache.errors import VinecacheError
from vinecache.naming.algorithms import checked, digest_of

HEADER = b"vinecache dir 1\n"
MAX_LINK_TEXT = 4095

HEAD = struct.Struct(">BHH")  # Of an entry: its kind, and the sizes of its name and its value.


class Kind(IntEnum):
    FILE = ord("f")
    EXECUTABLE = ord("x")
    DIRECTORY = ord("d")
    LINK = ord("l")


_KINDS = {kind.value: kind for kind in Kind}


class Entry(NamedTuple):
    name: bytes
    kind: Kind
    value: bytes  # The child's raw digest, or the link's text.


def encode(entries: Iterable[tuple[bytes, int, bytes]]) -> bytes:
    """The one byte form of these entries, given in any order."""
    return HEADER + b"".join([encode_entry(*entry) for entry in sorted(entries)])


def encode_entry(name: bytes, kind: int, value: bytes) -> bytes:
    return HEAD.pack(kind, len(name), len(value)) + name + value


def split_entries(data: bytes) -> list[bytes]:
    """Take apart encoded entries that we joined ourselves."""
    entries, start = [], 0
    while start < len(data):
        _, name_size, value_size = HEAD.unpack_from(data, start)
        end = start + HEAD.size + name_size + value_size
        entries.append(data[start:end])
        start = end
    return entries


def decode(data: bytes, algorithm: str) -> list[Entry]:
    """The entries, in order. Refuses whatever `encode` would not give for a real directory."""
    digest_size = checked(algorithm).digest_size
    if not data.startswith(HEADER):
        raise _malformed("its header is unknown")
    entries = []
    previous = b""
    end = len(HEADER)
    while end < len(data):
        start = end + HEAD.size
        if start > len(data):
            raise _malformed("it is cut short")
        code, name_size, value_size = HEAD.unpack_from(data, end)
        middle = start + name_size
        end = middle + value_size
        if end > len(data):
            raise _malformed("it is cut short")
        name, kind, value = data[start:middle], _KINDS.get(code), data[middle:end]
        if name in (b"", b".", b"..") or 0x2F in name or 0 in name:
            raise _malformed(f"{name[:80]!r} is not a file name")
        if name <= previous:
            raise _malformed(f"{name[:80]!r} is repeated or out of order")
        if kind is None:
            raise _malformed(f"{name[:80]!r} is of an unknown kind")
        if kind is Kind.LINK:
            if not 0 < value_size <= MAX_LINK_TEXT or 0 in value:
                raise _malformed(f"the link {name[:80]!r} has impossible text")
        elif value_size != digest_size:
            raise _malformed(f"{name[:80]!r} has no {algorithm} digest")
        entries.append(Entry(name, kind, value))
        previous = name
    return entries


def listing_digest(algorithm: str, data: bytes) -> bytes:
    return digest_of(algorithm, data)


def _malformed(cause: str) -> VinecacheError:
    return VinecacheError(f"malformed directory listing: {cause}")
