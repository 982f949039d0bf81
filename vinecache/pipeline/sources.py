"""Where entities come from, and their content names at the time they are read."""

import errno
import fnmatch
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from vinecache.errors import ChangedError, VinecacheError, one_line
from vinecache.naming.namer import Namer
from vinecache.naming.names import Cachename
from vinecache.pipeline.records import MISSING_DATA, Record, State, Table, chunks
from vinecache.pipeline.survey import survey
from vinecache.settings import StrPath

KEPT_CHANGING = "changed while it was read"

_LASTING_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP)


class Source(Protocol):
    """Any inventory of entities. It is called from the thread that runs the pipeline."""

    type: str  # Sources of one type share their per-entity results.
    identity: str  # Tells this source's aggregates from those of any other.

    def entities(self) -> Iterable[str]:
        """The ids, as relative paths."""

    def load(self, entities: Sequence[str]) -> Mapping[str, bytes | StrPath]:
        """The bytes or the path of each. Leave out those that cannot be loaded."""


class Folder:
    """One entity for each file, at any depth. Names that start with a dot are passed over."""

    def __init__(
        self, path: str, pattern: str, type: str, identity: str, excluded: Sequence[str]
    ) -> None:
        self.path = path
        self.pattern = pattern
        self.type = type
        self.identity = identity
        self._excluded = excluded

    def entities(self) -> list[str]:
        return self.scan()[0]

    def scan(self) -> tuple[list[str], bool]:
        """The entities, and whether they are all that the folder holds."""
        found: list[str] = []
        whole = True
        excluded = frozenset(map(os.path.realpath, self._excluded))
        stack: list[tuple[str, tuple[str, ...]]] = [("", (os.path.realpath(self.path),))]
        while stack:
            prefix, above = stack.pop()  # The real paths on the way down, since links may loop.
            with os.scandir(os.path.join(self.path, prefix) if prefix else self.path) as entries:
                for entry in entries:
                    if entry.name[0] == ".":
                        whole = False
                    elif not (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                        found.append(prefix + entry.name)
                    elif (real := _real(entry, above[-1])) not in above and real not in excluded:
                        stack.append((f"{prefix}{entry.name}/", (*above, real)))
                    else:
                        whole = False
        chosen = found if self.pattern == "*" else fnmatch.filter(found, self.pattern)
        return chosen, whole and len(chosen) == len(found)

    def load(self, entities: Sequence[str]) -> dict[str, str]:
        return {entity: f"{self.path}/{entity}" for entity in entities}


def _real(entry: os.DirEntry[str], real_folder: str) -> str:
    return os.path.realpath(entry) if entry.is_symlink() else os.path.join(real_folder, entry.name)


def read(name: str, source: Source, namer: Namer) -> Table:
    surveyed: dict[str, str] = {}
    try:
        if isinstance(source, Folder):
            entities, whole = source.scan()
            entities.sort()
            if whole:
                surveyed = dict(survey(namer, source.path))
        else:
            entities = sorted(set(source.entities()))
            _check_ids(entities)
    except Exception as error:
        return Table({}, _outage(name, error))
    if not entities:
        return Table({}, f"source {name} has no entities, so nothing was removed")
    records: dict[str, Record] = {}
    for batch in chunks(entities):
        names = [surveyed.pop(entity, "") for entity in batch]
        if all(found.startswith("file-") for found in names):
            answers = list(map(Record, batch, itertools.repeat(State.DONE), names))
        else:
            answers = _read_batch(name, source, namer, batch)
        records.update(zip(batch, answers, strict=True))
    return Table(records)


def _outage(name: str, error: Exception) -> str:
    known = isinstance(error, OSError | VinecacheError)
    return f"source {name} failed: {'' if known else f'{type(error).__name__}: '}{one_line(error)}"


def _check_ids(entities: list[str]) -> None:
    known = set(entities)
    for entity in entities:
        if not isinstance(entity, str) or "\0" in entity or {"", ".", ".."} & {*entity.split("/")}:
            raise VinecacheError(f"the entity id {entity!r} is not a relative path")
        folder = entity
        while folder := folder.rpartition("/")[0]:
            if folder in known:
                raise VinecacheError(f"the entity id {folder!r} is also the folder of {entity!r}")


def _read_batch(name: str, source: Source, namer: Namer, batch: Sequence[str]) -> list[Record]:
    try:
        loaded = source.load(batch)
        contents = [loaded.get(entity) for entity in batch]
        paths = [os.fspath(c) for c in contents if c is not None and not isinstance(c, bytes)]
    except Exception as error:
        return [Record(entity, State.HELD, reason=_outage(name, error)) for entity in batch]
    names = iter(namer.paths(paths))
    records = []
    for entity, content in zip(batch, contents, strict=True):
        if content is None:
            records.append(_miss(name, entity, VinecacheError("the source does not have it")))
            continue
        found = namer.buffer(content) if isinstance(content, bytes) else next(names)
        if isinstance(found, Cachename):
            records.append(Record(entity, State.DONE, str(found)))
        else:
            records.append(_miss(name, entity, found))
    if all(record.state is State.UNLOADABLE for record in records):
        first = records[0].reason.removeprefix(MISSING_DATA)
        reason = f"source {name} answered nothing for a whole batch: {first}"
        return [Record(entity, State.HELD, reason=reason) for entity in batch]
    return records


def _miss(name: str, entity: str, error: OSError | VinecacheError) -> Record:
    if isinstance(error, ChangedError):
        return Record(entity, State.HELD, reason=f"{name}/{entity} {KEPT_CHANGING}")
    cause = error.strerror if isinstance(error, OSError) else one_line(error)
    reason = f"cannot load {name}/{entity}: {cause}"
    if isinstance(error, OSError) and error.errno not in _LASTING_ERRORS:
        return Record(entity, State.HELD, reason=reason)
    return Record(entity, State.UNLOADABLE, reason=MISSING_DATA + reason)
