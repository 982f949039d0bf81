"""Records, and the one rule that says whether an entity is stale."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeVar

from vinecache.memo.results import Result
from vinecache.naming import listing
from vinecache.naming.listing import Kind
from vinecache.pipeline.hashes import ALGORITHM, digest
from vinecache.pipeline.model import OUTPUT

ONCE = ""  # The one entity of a step that runs once.
CHUNK = 1000
MISSING_DATA = "missing_data: "

_NOT_RUN = "not run, because "

T = TypeVar("T")


class State(StrEnum):
    DONE = "done"
    SETTLED = "settled"
    ORPHANED = "orphaned"  # Settled because a parent failed. No aggregate may leave it out.
    FAILED = "failed"
    HELD = "held"  # Failed because a source did not answer. Nothing of it may be removed.
    UNLOADABLE = "unloadable"  # Only in sources. Each step decides between SETTLED and HELD.
    PENDING = "pending"  # Only in dry runs.


class Record(NamedTuple):
    """What one run knows of one entity of one step or source."""

    entity: str
    state: State
    output: str = ""  # A content name, if the state is DONE.
    reason: str = ""
    key: str = ""  # Of the result on record.
    inputs: Sequence[str] = ()  # Content names, in the order of the step's parameters.


class Table(NamedTuple):
    records: dict[str, Record]  # Sorted by entity.
    outage: str = ""  # Why there may be entities that we do not know of.


def label(step: str, entity: str) -> str:
    return f"{step}/{entity}" if entity else step


def chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Of equal size: a last chunk of one would make a lone miss look like an outage."""
    count = -(-len(items) // CHUNK)
    for index in range(count):
        yield items[index * len(items) // count : (index + 1) * len(items) // count]


def result_key(step_hash: str, inputs: Sequence[str], entity: str) -> str:
    """`entity` is empty unless the step can see it."""
    return digest("record 1", f"{step_hash} {','.join(inputs)} {entity}")


def verdict(result: Result | None) -> tuple[State, str, str] | None:
    """The state, output and reason that stand on record. None means stale.

    The key holds the inputs' content names, so a record of other inputs is no record. Retryable
    errors are never put on record.
    """
    if result is None:
        return None
    if output := result.outputs.get(OUTPUT):
        return State.DONE, str(output.name), ""
    if result.stdout.startswith(MISSING_DATA):
        return State.SETTLED, "", result.stdout
    return None


def obstacle(parents: Iterable[tuple[str, Record, bool]]) -> tuple[State, str]:
    """What becomes of a step whose parents are not all DONE. The gravest cause wins.

    Each parent comes with its record, and with whether the step takes it whole.
    """
    found = []
    for parent, (entity, state, _, reason, _, _), whole in parents:
        subject = label(parent, entity)
        if state is State.HELD:
            found.append((0, State.HELD, reason))
        elif state in (State.FAILED, State.ORPHANED):
            if whole:
                own = reason.startswith(_NOT_RUN)
                found.append(
                    (1, State.FAILED, reason if own else f"{_NOT_RUN}{subject} has no result")
                )
            else:
                found.append((1, State.ORPHANED, f"{MISSING_DATA}no result from {subject}"))
        elif state is State.UNLOADABLE:
            found.append((2, State.HELD if whole else State.UNLOADABLE, reason))
        elif state is State.SETTLED:
            found.append((3, State.SETTLED, f"{MISSING_DATA}no result from {subject}"))
        elif state is State.PENDING:
            found.append((4, State.PENDING, f"waits for {subject}"))
    return min(found)[1:]


def gather(parent: str, table: Table) -> Record:
    """A parent as an aggregate sees it: one directory, or what stands in the way."""
    if table.outage:
        return Record(ONCE, State.HELD, reason=table.outage)
    once = table.records.get(ONCE)
    others = [
        (parent, record, True)
        for record in table.records.values()
        if record.state is not State.DONE and (once or record.state is not State.SETTLED)
    ]
    if others:
        state, reason = obstacle(others)
        return Record(ONCE, state, reason=reason)
    if once:
        return once
    entries = [_entry(record) for record in table.records.values() if record.output]
    name = listing.listing_digest(ALGORITHM, listing.encode(entries))
    return Record(ONCE, State.DONE, f"dir-{ALGORITHM}-{name.hex()}")


def _entry(record: Record) -> tuple[bytes, int, bytes]:
    kind, _, digits, *executable = record.output.split("-")
    code = Kind.DIRECTORY if kind == "dir" else Kind.EXECUTABLE if executable else Kind.FILE
    return os.fsencode(flat_name(record.entity)), code, bytes.fromhex(digits)


def flat_name(entity: str) -> str:
    """Its name in an aggregate's directory, where `*` must match every entity."""
    if "%" in entity:
        entity = re.sub("%(?=2[5EF])", "%25", entity)
    if entity[0] == ".":
        entity = "%2E" + entity[1:]
    return entity.replace("/", "%2F")
