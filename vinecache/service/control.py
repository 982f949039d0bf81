"""The owner's side of a service: commands over a socket that nobody else can reach."""

import os
import socket
import time
from typing import TYPE_CHECKING, Any

from vinecache.errors import TransientError
from vinecache.naming.channel import Channel
from vinecache.naming.names import Cachename
from vinecache.naming.tree import Tree
from vinecache.settings import StrPath

if TYPE_CHECKING:
    from vinecache.naming.origins.origin import Origin

_CLOCK_TICK_NS = 10_000_000  # File times may lag the clock by this much.


class Control:
    """Tells a service what it may hand out. Offers do not wait for it."""

    def __init__(self, connection: socket.socket) -> None:
        self._channel = Channel(connection)

    def offer_file(
        self, name: Cachename, path: StrPath, fan_out: bool, label: str = "", is_pack: bool = False
    ) -> None:
        self._send("offer", str(name), (*_place(path), label, is_pack), bool(fan_out), None, None)

    def offer_tree(self, tree: Tree, path: StrPath, fan_out: bool) -> None:
        contents = (dict(tree.listings), tree.size, tree.files)
        self._send("offer", str(tree.name), _place(path), bool(fan_out), contents, None)

    def offer_origin(self, origin: "Origin", fan_out: bool) -> None:
        from vinecache.naming.origins.origin import local_path

        path = local_path(origin.url)
        place = None if path is None else _place(path)
        self._send("offer", str(origin.name), place, bool(fan_out), None, origin.to_dict())

    def withdraw(self, source: str) -> bool:
        """Forget every offer of this path or URL. False if there was none."""
        from vinecache.naming.origins.origin import local_path

        path = (local_path(source) if "://" in source else None) or source
        return bool(self._ask("withdraw", source, _absolute(path)))

    def flush(self) -> None:
        """Return when the service has every offer."""
        self._ask("flush")

    def close(self) -> None:
        self._channel.close()

    def _send(self, *message: Any) -> None:
        try:
            self._channel.send(*message)
        except OSError:
            raise TransientError("the vinecache service has stopped") from None

    def _ask(self, *message: Any) -> Any:
        self._send(*message)
        try:
            answer = self._channel.receive()
        except OSError:
            answer = None
        if answer is None:
            raise TransientError("the vinecache service does not answer")
        return answer[0]


def _place(path: StrPath) -> tuple[bytes, tuple[int, int] | None, int, int]:
    """The fields of a `catalog.Place`."""
    since = time.time_ns() - _CLOCK_TICK_NS
    absolute = _absolute(path)
    try:
        info = os.stat(absolute)
    except OSError:
        return absolute, None, since, 0
    return absolute, (info.st_dev, info.st_ino), since, info.st_size


def _absolute(path: StrPath) -> bytes:
    """Unlike `abspath`, this keeps `link/..` as the file system reads it."""
    encoded = os.fsencode(path)
    whole = encoded if os.path.isabs(encoded) else os.path.join(os.getcwdb(), encoded)
    return whole if b".." in whole.split(b"/") else os.path.normpath(whole)
