"""Giving a job its own copy of each result and entity that it reads."""

from collections import defaultdict
from collections.abc import Mapping

from vinecache.errors import ChangedError, one_line
from vinecache.memo.results import Results
from vinecache.pipeline import sandbox
from vinecache.pipeline.jobs import WORK
from vinecache.pipeline.records import ONCE, Record, Table, chunks, flat_name
from vinecache.pipeline.shelf import Loan, Shelf
from vinecache.pipeline.sources import Source
from vinecache.pipeline.stored import copy_out
from vinecache.pipeline.work import Stale


class SourceFailed(Exception):
    pass


class Stager:
    def __init__(self, results: Results, shelf: Shelf) -> None:
        self._results = results
        self._shelf = shelf
        self._loans: dict[str, list[Loan]] = defaultdict(list)

    def stage(
        self, folder: str, stale: Stale, tables: Mapping[str, Table], sources: Mapping[str, Source]
    ) -> None:
        step = stale.node.step
        for parameter, parent in step.parents.items():
            records, source = tables[parent].records, sources.get(parent)
            path = f"{folder}/{WORK}/{parameter}"
            if parameter in step.each or ONCE in records:
                record = records.get(ONCE) or records[stale.record.entity]
                self._copy(parent, source, {path: record})
                continue
            named = {flat_name(r.entity): r for r in records.values() if r.output}
            wanted = {name: record.output for name, record in named.items()}
            sound = self._shelf.take(parent, path, wanted)
            for chunk in chunks([name for name in named if name not in sound]):
                self._copy(parent, source, {f"{path}/{name}": named[name] for name in chunk})
            if loan := self._shelf.lend(parent, path, wanted, sound):
                self._loans[folder].append(loan)

    def release(self, folder: str) -> None:
        for loan in self._loans.pop(folder, ()):
            self._shelf.put_back(loan)

    def _copy(self, parent: str, source: Source | None, wanted: Mapping[str, Record]) -> None:
        if source is None:
            copy_out(self._results, wanted)
            return
        try:
            loaded = source.load([record.entity for record in wanted.values()])
        except Exception as error:
            raise SourceFailed(f"source {parent} failed: {one_line(error)}") from None
        for path, record in wanted.items():
            if record.entity not in loaded:
                raise ChangedError
            sandbox.copy_checked(loaded[record.entity], path, record.output)
