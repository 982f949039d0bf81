"""What a run did, or in a dry run would do."""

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


class Report(NamedTuple):
    hashes: dict[str, str]
    steps: dict[str, Counts]
    work: list[Note]  # The stale entities, sorted.
    settled: list[Note]
    failures: list[Note]  # Of entities, and of whole sources. Causes come before their effects.
    blocked: list[Note]  # Those of `settled` whose parent failed.

    @property
    def ok(self) -> bool:
        return not self.failures
