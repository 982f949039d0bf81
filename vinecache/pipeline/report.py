"""What a run did, or in a dry run would do."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Counts(NamedTuple):
    """Every entity of a step is in exactly one."""

    ran: int = 0
    cached: int = 0
    settled: int = 0
    failed: int = 0


class Note(NamedTuple):
    step: str
    entity: str  # Empty for a step that runs once.
    reason: str


@dataclass
class Report:
    hashes: dict[str, str]
    steps: dict[str, Counts] = field(default_factory=dict)
    work: list[Note] = field(default_factory=list)  # The stale entities, sorted.
    settled: list[Note] = field(default_factory=list)
    failures: list[Note] = field(default_factory=list)  # Of entities, and of whole sources.

    @property
    def ok(self) -> bool:
        return not self.failures
