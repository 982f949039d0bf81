"""Who may see the status page. On a login node, loopback is open to every user."""

import os
import sys
from ipaddress import IPv4Address, IPv6Address, ip_address

from aiohttp import web

_ESTABLISHED = "01"
End = tuple[IPv4Address | IPv6Address, int]


def refusal(request: web.BaseRequest) -> str | None:
    """Why not, if the page is on loopback and the viewer is not its owner."""
    ours, theirs = request.get_extra_info("sockname"), request.get_extra_info("peername")
    if not ours or not theirs:
        return "the connection is closed"
    if not ip_address(ours[0]).is_loopback:
        return None
    # Any site can point a name of its own at loopback, and read the page through a browser.
    host = request.headers.get("Host", "")
    if (host.rpartition(":")[0] or host) not in ("localhost", "127.0.0.1", "[::1]", ours[0]):
        return "open this page as localhost"
    if _user_of(_end(*theirs[:2]), _end(*ours[:2])) not in (os.geteuid(), 0):
        return "this page is for the user who started the service"
    return None


def _end(host: str | bytes, port: int) -> End:
    address = ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address, port


def _user_of(local: End, remote: End) -> int | None:
    ports = f":{local[1]:04X} "
    for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(table) as rows:
            for fields in (row.split() for row in rows if ports in row):
                ends = _parse(fields[1]), _parse(fields[2])
                if ends == (local, remote) and fields[3] == _ESTABLISHED:
                    return int(fields[7])
    return None


def _parse(text: str) -> End:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    digits, _, port = text.partition(":")
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    return _end(b"".join(word.to_bytes(4, sys.byteorder) for word in words), int(port, 16))
