"""The established TCP connections, as the kernel lists them."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

_ESTABLISHED = "01"
End = tuple[IPv4Address | IPv6Address, int]


class Connection(NamedTuple):
    local: End
    remote: End
    user: int
    inode: str


def connections(*texts: str) -> Iterator[Connection]:
    """Only rows that hold one of the texts are parsed, since a busy host has very many."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/net/{table}") as rows:
            for fields in (row.split() for row in rows if any(text in row for text in texts)):
                if fields[3] == _ESTABLISHED:
                    local, remote = map(_parse, fields[1:3])
                    yield Connection(local, remote, int(fields[7]), fields[9])


def end(host: str | bytes, port: int) -> End:
    address = ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address, port


def _parse(text: str) -> End:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    digits, _, port = text.partition(":")
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    return end(b"".join(word.to_bytes(4, sys.byteorder) for word in words), int(port, 16))
