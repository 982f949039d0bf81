"""Giving a job its own copy of each result and entity that it reads."""

import os
from collections import defaultdict
from collections.abc import Mapping

from vinecache.errors import ChangedError, one_line
from vinecache.memo.results import Results
from vinecache.pipeline import sandbox
from vinecache.pipeline.jobs import WORK, Mount
from vinecache.pipeline.records import ONCE, Record, Table, chunks, flat_name
from vinecache.pipeline.shelf import WORTH_KEEPING, Loan, Shelf
from vinecache.pipeline.sources import Source
from vinecache.pipeline.stored import copy_out
from vinecache.pipeline.work import Stale

_MANY_JOBS = 4  # For fewer, the shared copy costs more than it saves.


class SourceFailed(Exception):
    pass


class Stager:
    def __init__(
        self, results: Results, sources: Mapping[str, Source], run_folder: str, pipeline: str
    ) -> None:
        self._sources = sources
        self._results = results
        self._run_folder = run_folder
        self._shelf = Shelf(run_folder, pipeline)
        self._loans: dict[str, list[Loan]] = defaultdict(list)
        self._shared: dict[str, Mount | None] = {}  # By content name.

    def stage(self, folder: str, stale: Stale, tables: Mapping[str, Table]) -> dict[str, Mount]:
        """Returns the inputs that are left to the runner, to be provided like resources."""
        step, mounts = stale.node.step, {}
        for (parameter, parent), name in zip(
            step.parents.items(), stale.record.inputs, strict=True
        ):
            records, path = tables[parent].records, f"{folder}/{WORK}/{parameter}"
            if parameter in step.each:
                self._copy(parent, {path: records[stale.record.entity]})
            elif stale.among >= _MANY_JOBS and (mount := self._share(parent, records, name, path)):
                mounts[parameter] = mount
            elif loan := self._copy_whole(parent, records, path):
                self._loans[folder].append(loan)
        return mounts

    def _share(
        self, parent: str, records: Mapping[str, Record], name: str, draft: str
    ) -> Mount | None:
        """One copy of what every job of a step reads. None for a file that is quickly copied."""
        if name not in self._shared:
            path = f"{self._run_folder}/shared-{os.urandom(8).hex()}"
            self._copy_whole(parent, records, draft)  # If it fails, it goes with the job's folder.
            os.rename(draft, path)
            small = os.path.isfile(path) and os.path.getsize(path) < WORTH_KEEPING
            self._shared[name] = None if small else Mount(path, name)
        return self._shared[name]

    def _copy_whole(self, parent: str, records: Mapping[str, Record], path: str) -> Loan | None:
        if ONCE in records:
            self._copy(parent, {path: records[ONCE]})
            return None
        named = {flat_name(r.entity): r for r in records.values() if r.output}
        wanted = {name: record.output for name, record in named.items()}
        sound = self._shelf.take(parent, path, wanted)
        for chunk in chunks([name for name in named if name not in sound]):
            self._copy(parent, {f"{path}/{name}": named[name] for name in chunk})
        return self._shelf.lend(parent, path, wanted, sound)

    def release(self, folder: str) -> None:
        for loan in self._loans.pop(folder, ()):
            self._shelf.put_back(loan)

    def _copy(self, parent: str, wanted: Mapping[str, Record]) -> None:
        if (source := self._sources.get(parent)) is None:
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
