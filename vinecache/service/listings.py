"""A tree's listings, by Merkle descent: only those that this node lacks are asked for."""

from collections.abc import Sequence
from contextlib import suppress

from vinecache.errors import VinecacheError
from vinecache.naming.algorithms import checked, digest_of
from vinecache.naming.listing import Kind, decode, listing_digest
from vinecache.naming.names import Cachename
from vinecache.naming.tree import MAX_DEPTH
from vinecache.service.client import Remote
from vinecache.service.protocol import MAX_BATCH, Tag, split_digests
from vinecache.service.receiving import frames, persist
from vinecache.store.store import Missing, Store

MAX_ENTRIES = 10_000_000  # Counted as laid out: a few listings can describe billions.
MAX_LISTING_BYTES = 1 << 30


class Descent:
    def __init__(self, name: Cachename, remote: Remote, stores: Sequence[Store]) -> None:
        """What is received is kept in the first store."""
        self._name, self._remote, self._stores = name, remote, stores
        self._budget = MAX_LISTING_BYTES

    def listings(self) -> dict[bytes, bytes]:
        algorithm = self._name.basis
        listings: dict[bytes, bytes] = {}
        shapes: dict[bytes, tuple[int, list[bytes]]] = {}  # Entries, and subdirectories.
        level = {bytes.fromhex(self._name.hex): 1}  # How often each listing occurs at this depth.
        total = 0
        for _ in range(MAX_DEPTH + 1):
            listings |= self._obtain([digest for digest in level if digest not in listings])
            below: dict[bytes, int] = {}
            for digest, times in level.items():
                if digest not in shapes:
                    entries, directory = decode(listings[digest], algorithm), Kind.DIRECTORY
                    children = [value for _, kind, value in entries if kind is directory]
                    shapes[digest] = len(entries), children
                count, children = shapes[digest]
                total += count * times
                if total > MAX_ENTRIES:
                    raise VinecacheError(f"{self._name}: holds over {MAX_ENTRIES:,} entries")
                for child in children:
                    below[child] = below.get(child, 0) + times
            if not (level := below):
                return listings
        raise VinecacheError(f"{self._name}: nested deeper than {MAX_DEPTH} directories")

    def _obtain(self, digests: list[bytes]) -> dict[bytes, bytes]:
        algorithm = self._name.basis
        found = {}
        for store in self._stores:
            for digest in digests:
                if digest not in found and (data := store.listing(algorithm, digest)):
                    found[digest] = data
        for digest, (tag, data) in self._ask([d for d in digests if d not in found]).items():
            found[digest] = self._joined(data) if tag == Tag.PARTS else data
            if listing_digest(algorithm, found[digest]) != digest:
                raise VinecacheError(f"{self._name}: the service sent a wrong listing")
        return found

    def _joined(self, recipe: bytes) -> bytes:
        """A long listing. Its parts are stored as files, for when an edit changes one of them."""
        algorithm = self._name.basis
        digests = split_digests(recipe, checked(algorithm).digest_size)
        parts: dict[bytes, bytes] = {}
        for store in self._stores:
            for digest in set(digests).difference(parts):
                with suppress(Missing):
                    parts[digest] = store.read_bytes(Cachename("file", algorithm, digest.hex()))
        for digest, (_, data) in self._ask(list(set(digests).difference(parts))).items():
            if digest_of(algorithm, data) != digest:
                raise VinecacheError(f"{self._name}: the service sent a wrong listing")
            self._stores[0].add_bytes(data, algorithm)
            parts[digest] = data
        self._spend(sum(len(parts[digest]) for digest in digests))
        return b"".join(parts[digest] for digest in digests)

    def _ask(self, digests: list[bytes]) -> dict[bytes, tuple[int, bytes]]:
        answers: dict[bytes, tuple[int, bytes]] = {}

        def ask_for_the_rest() -> None:
            while batch := digests[len(answers) : len(answers) + MAX_BATCH]:
                body = b"".join(batch)
                with self._remote.request("POST", f"listings/{self._name}", body) as reply:
                    for digest, (tag, data) in zip(batch, frames(reply, len(batch)), strict=True):
                        self._spend(len(data))
                        answers[digest] = tag, bytes(data)

        persist(ask_for_the_rest, answers.__len__)
        return answers

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise VinecacheError(f"{self._name}: its listings exceed {MAX_LISTING_BYTES:,} bytes")
