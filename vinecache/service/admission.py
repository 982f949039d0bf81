"""How many nodes may fetch one large input from the service. Peers supply the others."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

NODES_FOR_A_FILE = 2


class Gate:
    """The admissions to one name."""

    def __init__(self, tree: bool) -> None:
        self._tree = tree
        self._fetching: Counter[str] = Counter()
        self._served: set[str] = set()
        self.someone_left = asyncio.Event()

    def admits(self, node: str) -> bool:
        if node in self._fetching or node in self._served:
            return True
        if self._tree:
            return not self._fetching and not self._served
        return len(self._fetching) < NODES_FOR_A_FILE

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
        """Once one node has a tree from here, the others are to get it as a pack."""
        if self._tree and node in self._fetching:
            self._served.add(node)
