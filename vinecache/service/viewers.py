"""Who may see the status page. On a login node, loopback is open to every user."""

import os
from ipaddress import ip_address

from aiohttp import web

from vinecache.service.connections import End, connections, end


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
    if _user_of(end(*theirs[:2]), end(*ours[:2])) not in (os.geteuid(), 0):
        return "this page is for the user who started the service"
    return None


def _user_of(local: End, remote: End) -> int | None:
    rows = connections(f":{local[1]:04X} ")
    return next((row.user for row in rows if (row.local, row.remote) == (local, remote)), None)
