"""Asking this host's daemon, over its owner's Unix socket. One request a connection."""

from __future__ import annotations

import _socket  # `socket` takes longer to import than a watched tree does to name.
import os

from vinecache.errors import VinecacheError
from vinecache.naming.algorithms import digest_of
from vinecache.naming.channel import Channel
from vinecache.naming.names import Cachename
from vinecache.settings import private_dir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SOCKET = "naming-1.sock"

_PATIENCE = 2.0  # Seconds. After that, a sweep of our own is the better bet.


def runtime_dir(cache_dir: str) -> str:
    """Create the private folder for the sockets of this user's daemon for this cache folder."""
    path = _runtime_path(cache_dir)
    private_dir(os.path.dirname(path))
    return private_dir(path)


def _runtime_path(cache_dir: str) -> str:
    # Always /tmp: local to the host, short enough for a socket, and the same in every session.
    tag = digest_of("xxh128", os.fsencode(os.path.abspath(cache_dir))).hex()
    return f"/tmp/vinecache-run-{os.geteuid()}/{tag}"


def is_own(connection: _socket.socket) -> bool:
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    _, user, _ = memoryview(credentials).cast("I")
    return user == os.geteuid()


def ask(cache_dir: str, *request: object, timeout: float | None = None) -> Any:
    """The daemon's answer. OSError if none runs, VinecacheError if it refuses."""
    path = f"{_runtime_path(cache_dir)}/{SOCKET}"
    channel = Channel(connection := _socket.socket(_socket.AF_UNIX))
    try:
        connection.settimeout(timeout)
        connection.connect(path)
        if not is_own(connection):
            raise VinecacheError(f"{path}: is served by another user")
        channel.send(*request)
        if (reply := channel.receive()) is None:
            raise ConnectionError("the message was cut short")
    finally:
        channel.close()
    problem, answer = reply
    if problem:
        raise VinecacheError(problem)
    return answer


def view_of(path: bytes) -> tuple[int, int, int]:
    """What two processes must agree on, if a path is to mean the same tree to both."""
    info = os.stat(path)
    return info.st_dev, info.st_ino, os.stat("/proc/self/ns/mnt").st_ino


def watched_tree(
    cache_dir: str, path: bytes, algorithm: str, listings: bool
) -> tuple[Cachename, dict[bytes, bytes], int, int] | None:
    """The fields of a Tree, if a daemon watches it and answers soon. Listings only if asked for."""
    try:
        if not os.path.exists(f"{_runtime_path(cache_dir)}/{SOCKET}"):
            return None
        request = (os.path.realpath(path), view_of(path), algorithm, listings)
        answer = ask(cache_dir, "name", *request, timeout=_PATIENCE)
    except (OSError, VinecacheError):
        return None
    if not answer:
        return None
    digits, below, size, files = answer
    return Cachename("dir", algorithm, digits), below, size, files
