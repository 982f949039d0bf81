"""The name of a URL, from what its server answered. Pure functions; docs/urls.md specifies them."""

import hashlib
import hmac
import re
from collections.abc import Callable, Mapping

from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename, Unnameable
from vinecache.naming.origins.address import Address
from vinecache.naming.origins.reply import DIGEST_BYTES, Reply, timestamp

# Nix, OSTree, buildpacks and others give every file one date, in 1970 or on 1 January 1980.
_FIRST_REAL_DATE = 315_619_200


def checksum_name(checksum: str) -> Cachename:
    algorithm, _, digits = checksum.lower().partition(":")
    size = DIGEST_BYTES.get(algorithm)
    if size is None or not re.fullmatch(f"[0-9a-f]{{{2 * size}}}", digits):
        raise VinecacheError(
            f"checksum {checksum[:100]!r} is neither sha256:<64 hex digits> nor md5:<32 hex digits>"
        )
    return Cachename("url", algorithm, digits)


def choose_name(
    asked: Address, reply: Reply, logins: Mapping[str, str], key: Callable[[], bytes | None]
) -> Cachename | Unnameable:
    """The best name that the reply supports. `key` is called only if credentials were used."""
    for algorithm, digest in reply.digests.items():
        return Cachename("url", algorithm, digest)

    validator = _validator(reply)
    if isinstance(validator, Unnameable):
        return validator
    if reply.size is None and not reply.chunked:
        return Unnameable("the server gives no length, so a cut download would look whole")

    # A server may give each account other bytes under one tag, so the name must tell accounts
    # apart. A plain hash would let anyone who sees the name test guesses of the password.
    account = ""
    credentials = [f"{site} {login}" for site, login in sorted(logins.items())]
    credentials += asked.resource.secrets + reply.address.resource.secrets
    if credentials:
        if (secret := key()) is None:
            return Unnameable("it has credentials, and the cache folder cannot hold their key")
        account = hmac.new(secret, _lines(*credentials), "sha256").hexdigest()

    basis, value = validator
    size = "" if reply.size is None else str(reply.size)
    text = _lines(
        "vinecache-url-1", basis, asked.public, reply.address.public, value, size, account
    )
    return Cachename("url", basis, hashlib.sha256(text).hexdigest())


def _validator(reply: Reply) -> tuple[str, str] | Unnameable:
    age, modified = reply.age, timestamp(reply.headers.get("last-modified"))
    if modified is not None and modified < _FIRST_REAL_DATE:
        return Unnameable("its Last-Modified is a placeholder, which no change would move")
    if age is not None and age < 1:  # Many servers make the ETag from that same second.
        return Unnameable("it changed under a second ago, and could change again unnoticed")
    if etag := reply.strong_etag:
        return "etag", etag
    if "*" in map(str.strip, reply.headers.get("vary", "").split(",")):
        return Unnameable("it has no strong ETag, and the server says that it varies by client")
    if age is not None:
        return "modified", str(modified)
    return Unnameable("the server gives no digest, strong ETag or dated Last-Modified")


def _lines(*fields: str) -> bytes:
    return "".join(f"{field}\n" for field in fields).encode("ascii")
