"""Naming URLs, many at once, without downloading them."""

import functools
import os
import stat
from collections.abc import Sequence
from typing import Protocol

from vinecache.errors import TransientError, VinecacheError, one_line
from vinecache.naming.names import Cachename, Unnameable
from vinecache.naming.origins.address import Address, redacted
from vinecache.naming.origins.credentials import account_key, netrc_logins
from vinecache.naming.origins.names import checksum_name, choose_name
from vinecache.naming.origins.origin import Origin
from vinecache.naming.origins.protocol import CONNECTIONS


class PathNamer(Protocol):
    @property
    def cache_dir(self) -> str: ...

    def path(self, path: str, /) -> Cachename: ...


def probe(url: str, namer: PathNamer, checksum: str | None = None) -> Origin:
    [result] = probe_many([(url, checksum)], namer)
    if isinstance(result, VinecacheError):
        raise result
    return result


def probe_many(
    wanted: Sequence[tuple[str, str | None]], namer: PathNamer
) -> list[Origin | VinecacheError]:
    """One result for each (URL, checksum), in order. A repeated pair is probed once."""
    results: dict[tuple[str, str | None], Origin | VinecacheError] = {}
    remote = []
    for url, checksum in dict.fromkeys(wanted):
        try:
            address = Address.parse(url)
            if checksum is not None:
                results[url, checksum] = Origin(url, checksum_name(checksum))
            elif address.is_http:
                remote.append((url, address))
            else:
                results[url, None] = _without_request(url, address, namer)
        except VinecacheError as error:
            results[url, checksum] = error
    if remote:
        for (url, _), result in zip(remote, _ask_all(remote, namer.cache_dir), strict=True):
            results[url, None] = result
    return [results[url, checksum] for url, checksum in wanted]


def _without_request(url: str, address: Address, namer: PathNamer) -> Origin:
    path = address.local_path
    if path is None:
        return Origin(url, Unnameable(f"{address.scheme}: URLs have no validators"))
    try:
        info = os.stat(path)
        if stat.S_ISDIR(info.st_mode):
            raise VinecacheError(f"{redacted(url)}: is a directory; give its path, not a URL")
        if not stat.S_ISREG(info.st_mode):
            return Origin(url, Unnameable("it is not a regular file"))
        return Origin(url, namer.path(path).with_executable(False), size=info.st_size)
    except OSError as error:  # A worker may yet be able to read it.
        return Origin(url, Unnameable(f"it cannot be read on this host: {one_line(error)}"))


def _ask_all(remote: list[tuple[str, Address]], cache_dir: str) -> list[Origin | VinecacheError]:
    from concurrent.futures import ThreadPoolExecutor

    from vinecache.naming.origins.client import LeavesHttp, Unreachable, Visit
    from vinecache.naming.origins.headers import fetch_headers

    netrc = netrc_logins()
    key = functools.cache(lambda: account_key(cache_dir))
    down: dict[str, str] = {}  # Sites that are given up, so that each costs one timeout, not many.

    def ask(url: str, address: Address) -> Origin | VinecacheError:
        visit = Visit(address, {}, netrc)
        if address.site in down:
            return TransientError(visit.label + down[address.site])
        try:
            reply = fetch_headers(visit, address)
        except LeavesHttp:
            return Origin(url, Unnameable("it redirects to FTP, which has no validators"))
        except VinecacheError as error:
            if isinstance(error, Unreachable) and not visit.answered:
                down[address.site] = str(error).removeprefix(visit.label)
            return error
        name = choose_name(address, reply, visit.logins, key)
        etag, modified = reply.headers.get("etag"), reply.headers.get("last-modified")
        return Origin(url, name, str(reply.address), reply.size, etag, modified, visit.logins)

    if len(remote) == 1:
        return [ask(*remote[0])]
    pool = ThreadPoolExecutor(CONNECTIONS, "vinecache-probe")
    try:
        return list(pool.map(ask, *zip(*remote, strict=True)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
