"""What was declared, and where it lies. Nothing else is ever handed out."""

import os
import threading
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple
from zlib import crc32

from vinecache.errors import ChangedError
from vinecache.naming.algorithms import digest_of
from vinecache.naming.listing import Kind
from vinecache.naming.names import Cachename
from vinecache.naming.tree import Tree
from vinecache.service.protocol import MAX_PART, NotOffered, Tag, frame

VERSIONS_KEPT = 4  # Of one path or URL.

_MAX_SUPERSEDED = 100_000
_WHOLE_BELOW = 64 << 10
_MIN_PART = 8 << 10
_ENTRIES_A_PART = 512


class Place(NamedTuple):
    """A declared path, as it was when it was offered."""

    path: bytes
    inode: tuple[int, int] | None
    since_ns: int
    size: int
    label: str = ""  # What a staged file stands for. Its own path tells nobody anything.
    is_pack: bool = False


class Location(NamedTuple):
    """A file inside a declared tree or, without a name, a declared file."""

    place: Place
    directory: tuple[bytes, ...] = ()
    name: bytes = b""

    def __str__(self) -> str:
        parts = filter(None, (self.place.path, *self.directory, self.name))
        return os.path.join(*parts).decode(errors="backslashreplace")


Within = tuple[tuple[bytes, ...], bytes]


class Offer:
    """One name, with every place and origin from which it was offered."""

    def __init__(self, name: Cachename, tree: Tree | None) -> None:
        self.name = name
        self.tree = tree
        self.places: dict[bytes, Place] = {}  # By path, the newest last.
        self.newest: Place | None = None
        self.origin: dict[str, Any] | None = None
        self.fan_out = False
        self.wanted = False  # Whether a node has asked for a listing.
        self.description: bytes | None = None  # The answer to a look-up, once there was one.
        self._parts: dict[bytes, bytes] = {}

    @property
    def size(self) -> int | None:
        if self.tree is not None:
            return self.tree.size
        if self.origin is not None and self.name.kind != "file":
            return self.origin.get("size")
        return self.newest.size if self.newest else None

    @property
    def source(self) -> str:
        """For people. It holds no credential."""
        origin, place = self.origin, self.newest
        if origin is not None:
            from vinecache.naming.origins.address import redacted

            return redacted(origin["url"])
        return (place.label or str(Location(place))) if place else ""

    @cached_property
    def files(self) -> dict[bytes, list[Within]]:
        """Where each digest occurs in the tree."""
        files: dict[bytes, list[Within]] = {}
        pending: list[tuple[tuple[bytes, ...], bytes | None]] = [((), None)]
        visits: Counter[bytes] = Counter()
        directory_kind, link_kind = Kind.DIRECTORY, Kind.LINK
        while self.tree is not None and pending:
            directory, listing = pending.pop()
            for name, kind, value in self.tree.entries(listing):
                if kind is directory_kind:
                    visits[value] += 1
                    if visits[value] <= 2:  # Of equal directories, one spare is enough.
                        pending.append(((*directory, name), value))
                elif kind is not link_kind:
                    files.setdefault(value, []).append((directory, name))
        return files

    def locations(self, digest: bytes) -> Iterator[Location]:
        for place in reversed(list(self.places.values())):
            if self.tree is None:
                yield Location(place)
            for directory, name in self.files.get(digest, ()):
                yield Location(place, directory, name)

    def listing_frames(self, digests: list[bytes]) -> Generator[bytes, None, None]:
        listings = self.tree.listings if self.tree else {}
        for digest in digests:
            if digest not in listings and digest not in self._parts:
                raise NotOffered(f"{self.name} has no listing {digest.hex()}")

        def frames() -> Generator[bytes, None, None]:
            pending = bytearray()
            for digest in digests:
                pending += self._listing_frame(digest, listings)
                if len(pending) >= MAX_PART:
                    yield bytes(pending)
                    pending.clear()
            yield bytes(pending)

        return frames()

    def _listing_frame(self, digest: bytes, listings: Mapping[bytes, bytes]) -> bytes:
        """A listing or a part of one. A long listing goes in parts, as an edit changes few."""
        if digest in self._parts:
            return frame(Tag.DATA, self._parts[digest])
        parts = split_listing(listings[digest])
        if len(parts) == 1:
            return frame(Tag.DATA, parts[0])
        digests = [digest_of(self.name.basis, part) for part in parts]
        self._parts.update(zip(digests, parts, strict=True))
        return frame(Tag.PARTS, b"".join(digests))


def split_listing(listing: bytes) -> list[bytes]:
    """Cut where the content says so, so that an added entry moves no later cut."""
    if len(listing) < _WHOLE_BELOW:
        return [listing]
    parts, start, end = [], 0, 0
    # Lengths put a NUL before every entry's name, and splitting is ten times faster than decoding.
    for piece in listing.split(b"\0"):
        end += len(piece) + 1
        chosen = len(piece) > 4 and not crc32(piece) % _ENTRIES_A_PART
        if end - start >= (_MIN_PART if chosen else MAX_PART):
            parts.append(listing[start:end])
            start = end
    return [*parts, listing[start:]]


class Catalog:
    """Offers by name. The executable bit is the node's affair, so it is ignored here."""

    def __init__(self) -> None:
        self._offers: dict[str, Offer] = {}
        self._by_source: dict[bytes | str, list[Offer]] = {}
        self._superseded: dict[str, None] = {}
        self._lock = threading.Lock()

    def add(
        self,
        name: Cachename,
        place: Place | None,
        fan_out: bool,
        tree: Tree | None,
        origin: dict[str, Any] | None,
    ) -> None:
        name = name.with_executable(False)
        with self._lock:
            offer = self._offers.get(str(name)) or Offer(name, tree)
            offer.fan_out = fan_out
            if place is not None:
                offer.places.pop(place.path, None)
                offer.places[place.path] = offer.newest = place
                self._note_source(offer, place.path)
            if origin is not None:
                offer.origin = origin
                self._note_source(offer, origin["url"])
            offer.description = None
            self._offers[str(name)] = offer

    def withdraw(self, url: str, path: bytes) -> bool:
        with self._lock:
            found = [(by, offer) for by in (url, path) for offer in self._by_source.pop(by, ())]
            for source, offer in found:
                self._remove(offer, source)
        return bool(found)

    def get(self, name: str) -> Offer | None:
        return self._offers.get(name.removesuffix("-x"))

    def find(self, name: str) -> Offer:
        if offer := self.get(name):
            return offer
        if name.removesuffix("-x") in self._superseded:
            raise ChangedError(f"{name}: its source has changed since it was named")
        raise NotOffered(f"{Cachename.parse(name)} is not offered by this service")

    def _note_source(self, offer: Offer, source: bytes | str) -> None:
        offers = [*(old for old in self._by_source.get(source, ()) if old is not offer), offer]
        self._by_source[source] = offers[-VERSIONS_KEPT:]
        for old in offers[:-VERSIONS_KEPT]:
            self._remove(old, source)
            self._superseded[str(old.name)] = None
            if len(self._superseded) > _MAX_SUPERSEDED:
                del self._superseded[next(iter(self._superseded))]

    def _remove(self, offer: Offer, source: bytes | str) -> None:
        if isinstance(source, bytes) and source in offer.places:
            del offer.places[source]
            offer.newest = next(reversed(offer.places.values()), None)
        if offer.origin is not None and offer.origin["url"] == source:
            offer.origin = offer.description = None
        if not offer.places and offer.origin is None and self._offers.get(str(offer.name)) is offer:
            del self._offers[str(offer.name)]

    def offers(self) -> list[Offer]:
        return list(self._offers.values())

    def locations(self, offer: Offer, digest: bytes) -> Iterator[Location]:
        """Every place that should hold a file of this offer, its own first."""
        yield from offer.locations(digest)
        alone = self._offers.get(str(Cachename("file", offer.name.basis, digest.hex())))
        if alone is not None and alone is not offer:
            yield from alone.locations(digest)
        for other in self.offers():
            if other.tree is not None and other is not offer:
                yield from other.locations(digest)
