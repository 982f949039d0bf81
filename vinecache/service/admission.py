"""One node at a time may fetch a large input from the service. Peers supply the others."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

_LATE_SECONDS = 60
_TURN_SECONDS = 600  # A job that its batch system has suspended keeps its connection open.


class Gate:
    """The admissions to one name."""

    def __init__(self, tree: bool, turn_seconds: float = _TURN_SECONDS) -> None:
        self._tree, self._turn_seconds = tree, turn_seconds
        self._turns: set[asyncio.TimerHandle] = set()  # The fetches that others wait for.
        self._fetching: Counter[str] = Counter()
        self._served: set[str] = set()
        self._turned_away: set[tuple[str, str]] = set()
        self._late_until = 0.0
        self.turn_ended = asyncio.Event()

    def decide(self, node: str, worker: str) -> Literal["admitted", "wait", "crowded"]:
        if node in self._fetching or node in self._served:
            return "admitted"
        if self._tree:  # Once one node has it, the others are to get it as a pack.
            return "crowded" if self._fetching or self._served else "admitted"
        # A worker may have been sent here just before a peer got the file. One that comes back
        # has been sent here again, so TaskVine found no peer for it.
        late = time.monotonic() < self._late_until and (node, worker) not in self._turned_away
        if not late and not self._turns:
            return "admitted"
        self._turned_away.add((node, worker))
        return "crowded" if late else "wait"

    @contextmanager
    def admitted(self, node: str) -> Iterator[None]:
        def end_turn() -> None:
            turn.cancel()
            self._turns.discard(turn)
            self.turn_ended.set()
            self.turn_ended = asyncio.Event()

        # Turns grow, or ever more nodes would share the link for a file that is merely huge.
        seconds = self._turn_seconds * 2 ** min(len(self._fetching), 10)
        self._turns.add(turn := asyncio.get_running_loop().call_later(seconds, end_turn))
        self._fetching[node] += 1
        try:
            yield
        finally:
            self._fetching -= Counter([node])
            end_turn()

    def note_delivery(self, node: str) -> None:
        if node in self._fetching:
            self._served.add(node)
            self._late_until = time.monotonic() + _LATE_SECONDS
