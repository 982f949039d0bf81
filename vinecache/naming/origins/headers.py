"""Getting a URL's headers from servers that dislike one way of asking or another."""

from vinecache.errors import TransientError, VinecacheError
from vinecache.naming.origins.address import Address
from vinecache.naming.origins.client import Silent, Unreachable, Visit
from vinecache.naming.origins.reply import Reply
from vinecache.naming.origins.retry import Busy, Retries

_WANT_DIGESTS = {
    "Want-Repr-Digest": "sha-256=9, md5=1",
    "Want-Digest": "sha-256, md5;q=0.5",
    "x-amz-checksum-mode": "ENABLED",
}
_FIRST_BYTE = {"Range": "bytes=0-0"}


def fetch_headers(visit: Visit, address: Address) -> Reply:
    retries = Retries()
    while True:
        try:
            return _by_head(visit, address) or _by_get(visit, address)
        except TransientError as error:
            retries.wait(error)


def look_again(visit: Visit, address: Address) -> Reply | None:
    """One quick try. None if the server will not tell."""
    for method, headers in (("HEAD", {}), ("GET", _FIRST_BYTE)):
        try:
            reply = _ask(visit, method, address, headers)
        except (Unreachable, Silent):
            break
        except VinecacheError:
            continue
        if reply.status in (200, 203, 206) and (reply.size or method == "GET"):
            return reply
    return None


def _by_head(visit: Visit, address: Address) -> Reply | None:
    """None if only a GET can tell."""
    for headers in (_WANT_DIGESTS, {}):  # dCache and XRootD may refuse to be asked for a digest.
        try:
            reply = _ask(visit, "HEAD", address, headers)
        except (Unreachable, Silent):
            raise
        except TransientError:
            continue
        if reply.status in (200, 203):
            # Some servers give any HEAD a length of 0, or none.
            return reply if reply.size else None
        error = visit.refusal(reply)
        if isinstance(error, Busy) or reply.status == 429:
            raise error
        if reply.status in (401, 404, 405) or reply.address.signature:
            break
    return None


def _by_get(visit: Visit, address: Address) -> Reply:
    reply = _ask(visit, "GET", address, _FIRST_BYTE)
    if reply.status == 416 or (reply.status == 206 and reply.size is None):
        reply = _ask(visit, "GET", address, {})  # It is empty, or its length is still unknown.
    if reply.status not in (200, 203, 204, 206):
        raise visit.refusal(reply)
    return reply


def _ask(visit: Visit, method: str, address: Address, headers: dict[str, str]) -> Reply:
    with visit.request(method, address, headers) as (reply, _):
        return reply
