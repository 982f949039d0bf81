"""Reading a published run."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vinecache.errors import VinecacheError
from vinecache.memo.results import Output, Results
from vinecache.pipeline.hashes import ALGORITHM
from vinecache.pipeline.ledger import Ledger
from vinecache.pipeline.model import unknown
from vinecache.pipeline.records import ONCE, State, chunks, label
from vinecache.pipeline.stored import stored_output
from vinecache.settings import StrPath

_STATUS = {State.ORPHANED: "settled", State.HELD: "failed"}


class EntityRecord(NamedTuple):
    entity: str
    status: str  # "done", "settled" or "failed".
    output: str | None  # The result's content name.
    reason: str
    inputs: dict[str, str]  # Parameter -> content name.


class Run:
    """One run's outputs. Later runs do not change what it shows."""

    def __init__(self, path: str, cache_dir: str) -> None:
        self._ledger = Ledger.open(path)
        if not self._ledger.hashes:
            self._ledger.close()
            raise VinecacheError(f"{path}: no run is on record; run the pipeline first")
        self._results = Results(cache_dir, ALGORITHM)
        self.hashes = self._ledger.hashes

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._ledger.close()
        self._results.close()

    def records(self, step: str, entities: Iterable[str] | None = None) -> Iterator[EntityRecord]:
        """Sorted by entity. Entities that the run did not know are left out."""
        parameters = self._ledger.details[self._known(step)].parameters
        if entities is None:
            found = self._ledger.records(step)
        else:
            chosen = sorted({entities} if isinstance(entities, str) else set(entities))
            found = (r for chunk in chunks(chosen) for r in self._ledger.find(step, chunk).values())
        return (
            EntityRecord(
                entity,
                _STATUS.get(state, state.value),
                output or None,
                reason,
                dict(zip(parameters, inputs, strict=False)),
            )
            for entity, state, output, reason, _, inputs in found
        )

    def read(self, step: str, entity: str = ONCE) -> bytes:
        """A result that is a file."""
        output = self._output(step, entity)
        if output.name.kind == "dir":
            raise VinecacheError(f"{label(step, entity)}: is a directory; use copy()")
        return self._results.read(output)

    def copy(self, step: str, entity: str = ONCE, *, to: StrPath) -> None:
        """A result of any kind, to a path where nothing is yet."""
        if os.path.lexists(to):
            raise VinecacheError(f"{to}: exists already")
        self._results.restore(self._output(step, entity), os.fspath(to))

    def _known(self, step: str) -> str:
        if step not in self.hashes:
            raise unknown("run", "step", step, self.hashes)
        return step

    def _output(self, step: str, entity: str) -> Output:
        record = self._ledger.find(self._known(step), [entity]).get(entity)
        if record is None or not record.output:
            reason = record.reason if record else "the run has no such entity"
            raise VinecacheError(f"{label(step, entity)}: has no result: {reason}")
        return stored_output(self._results, record)
