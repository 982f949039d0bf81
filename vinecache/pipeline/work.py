"""What passes between finding stale entities and computing them."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from vinecache.pipeline.plan import Node
from vinecache.pipeline.records import Record, State, Table
from vinecache.pipeline.report import Note

Outcome = tuple[State, str, str]  # The state, output and reason of a record.


class Stale(NamedTuple):
    node: Node
    record: Record
    among: int  # The step's stale entities.


Performer = Callable[[Iterable[Stale], Mapping[str, Table]], None]


class Attempts:
    """The work of one run, by result key. Entities that share a key are computed once."""

    def __init__(self) -> None:
        self.owners: dict[str, Note] = {}  # The entity that it was done for, and why.
        self.outcomes: dict[str, Outcome] = {}

    def claim(self, stale: Stale) -> bool:
        """Whether the work is still to be started."""
        entity, _, _, reason, key, _ = stale.record
        if key in self.outcomes:
            return False
        self.owners[key] = Note(stale.node.name, entity, reason)
        self.outcomes[key] = State.PENDING, "", reason
        return True

    def pretend(self, work: Iterable[Stale], tables: object) -> None:
        for stale in work:
            self.claim(stale)
