"""One node at a time may fetch a large input from the service. Peers supply the others."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

_LATE_SECONDS = 60


class Gate:
    """The admissions to one name."""

    def __init__(self, tree: bool) -> None:
        self._tree = tree
        self._fetching: Counter[str] = Counter()
        self._served: set[str] = set()
        self._turned_away: set[tuple[str, str]] = set()
        self._late_until = 0.0
        self.someone_left = asyncio.Event()

    def decide(self, node: str, worker: str) -> Literal["admitted", "wait", "crowded"]:
        if node in self._fetching or node in self._served:
            return "admitted"
        if self._tree:  # Once one node has it, the others are to get it as a pack.
            return "crowded" if self._fetching or self._served else "admitted"
        # A worker may have been sent here just before a peer got the file. One that comes back
        # has been sent here again, so TaskVine found no peer for it.
        late = time.monotonic() < self._late_until and (node, worker) not in self._turned_away
        if not late and not self._fetching:
            return "admitted"
        self._turned_away.add((node, worker))
        return "crowded" if late else "wait"

    @contextmanager
    def admitted(self, node: str) -> Iterator[None]:
        self._fetching[node] += 1
        try:
            yield
        finally:
            self._fetching -= Counter([node])
            self.someone_left.set()
            self.someone_left = asyncio.Event()

    def note_delivery(self, node: str) -> None:
        if node in self._fetching:
            self._served.add(node)
            self._late_until = time.monotonic() + _LATE_SECONDS
