"""What a manager and `vinecache-worker` agree on, in the terms that TaskVine carries for them."""

import enum
import json
from typing import NamedTuple

from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename

FEATURE = "vinecache-1"  # Our workers offer it; tasks with pulled inputs require it.
MARKER = "vinecache-marker-1"  # Seeded by our workers, so that a manager can count them.
TICKET_PREFIX = "vinecache-ticket-"  # The rest is random: TaskVine's peer port serves by name.
HOOK_VARIABLE = "VINECACHE_HOOK"  # The hook's path. With `.sh`, that of the guard's functions.
SCHEME = "vinecache://"


class Level(enum.IntEnum):
    """How long a node keeps an input. The numbers are TaskVine's."""

    TASK = 0
    WORKFLOW = 1
    WORKER = 2
    FOREVER = 3


class Entry(NamedTuple):
    """A cachename with a lifetime. `str()` of it is the name in a worker's workspace.

    A level below forever is spelled out in that name. TaskVine keeps one level for each name and
    forgets it in a peer transfer, so the name is the only thing that reaches every worker.
    """

    name: Cachename
    level: Level

    def __str__(self) -> str:
        if self.level is Level.FOREVER:
            return str(self.name)
        return f"{self.name}-{self.level.name.lower()}"

    @classmethod
    def parse(cls, text: str) -> "Entry":
        rest, _, suffix = text.rpartition("-")
        if suffix in ("task", "workflow", "worker"):
            return cls(Cachename.parse(rest), Level[suffix.upper()])
        return cls(Cachename.parse(text), Level.FOREVER)


def source_url(session: str, entry: Entry) -> str:
    """What TaskVine is told to download. It is shell-safe and holds no secret."""
    return f"{SCHEME}{session}/{entry}"


def parse_source_url(url: str) -> tuple[str, Entry]:
    session, _, entry = url.removeprefix(SCHEME).partition("/")
    return session, Entry.parse(entry)


class Ticket(NamedTuple):
    """How to reach one service. It holds the token, so it travels only as a private file."""

    session: str
    host: str | None  # None: the host on which the worker reached its manager.
    port: int
    token: str
    manager_port: int | None = None
    certificate: str | None = None  # SHA-256 of the service's certificate in hex, if it uses TLS.

    def encode(self) -> bytes:
        return json.dumps({"version": 1, **self._asdict()}).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Ticket":
        try:
            fields = json.loads(data)
            if fields.pop("version") == 1:
                match ticket := cls(**fields):
                    case (str(), str() | None, int(port), str(token), _, str() | None):
                        if 0 < port < 65536 and token.isascii() and token.isalnum():
                            return ticket
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise VinecacheError("not a ticket of this version of vinecache")

    def __repr__(self) -> str:
        return f"Ticket(session={self.session!r}, host={self.host!r}, port={self.port})"


def read_ticket(path: str) -> Ticket:
    with open(path, "rb") as stream:
        data = stream.read(1 << 16)
    try:
        return Ticket.decode(data)
    except VinecacheError as error:
        raise VinecacheError(f"{path}: {error}") from None
