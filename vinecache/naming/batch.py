"""Hashing many files, each with an index row of its own."""

from __future__ import annotations

import os
from collections import namedtuple
from collections.abc import Callable, Sequence
from itertools import accumulate

from vinecache.errors import VinecacheError
from vinecache.naming.algorithms import ALGORITHMS
from vinecache.naming.files import HUGE, SMALL, Hashed, examine
from vinecache.naming.processes import cores, spread
from vinecache.naming.stamps import NETWORK, UNTRUSTED, revalidated, stamp_of, storage_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vinecache.naming.index import Index

Progress = Callable[[int, int, str], None]  # Done, total, and of what: "files" or "bytes".
Outcome = Hashed | OSError | VinecacheError


class Hashing:
    """What one request works with, and how much it had to read."""

    def __init__(
        self, algorithm: str, index: Index | None = None, progress: Progress | None = None
    ) -> None:
        self.algorithm = algorithm
        self.index = index
        self.progress = progress
        self.bytes_hashed = 0
        self._storage: dict[int, int] = {}

    def storage(self, path: bytes, info: os.stat_result) -> int:
        if self.index is None:
            return UNTRUSTED
        if info.st_dev not in self._storage:
            self._storage[info.st_dev] = storage_of(path)
        return self._storage[info.st_dev]

    def reporter(self, amounts: Sequence[int], unit: str) -> Callable[[int], None] | None:
        """What `spread` calls, for jobs of these sizes."""
        progress = self.progress
        if progress is None:
            return None
        totals = [0, *accumulate(amounts)]
        return lambda jobs: progress(totals[jobs], totals[-1], unit)


class _Miss(namedtuple("_Miss", "size path storage key positions")):
    __slots__ = ()
    size: int
    path: bytes
    storage: int
    key: bytes | None
    positions: list[int]


def hash_files(
    files: Sequence[tuple[bytes, os.stat_result]], hashing: Hashing, flags: int = 0
) -> list[Outcome]:
    """For regular files, each with its `stat`. The index answers for those that are unchanged."""
    outcomes: dict[int, Outcome] = {}
    stamps: dict[int, bytes] = {}
    candidates: dict[object, _Miss] = {}  # Hard links and repeated paths are read once.
    for position, (path, info) in enumerate(files):
        storage, key = hashing.storage(path, info), None
        if hashing.index and storage != UNTRUSTED:
            try:
                info = revalidated(path, flags=flags) if storage == NETWORK else info
            except OSError as error:
                outcomes[position] = error
                continue
            key = hashing.index.key(hashing.algorithm, path, info, storage)
        stamp = stamps[position] = stamp_of(info)
        miss = _Miss(info.st_size, path, storage, key, [])
        candidates.setdefault((key or path, stamp), miss).positions.append(position)

    keys = [miss.key for miss in candidates.values() if miss.key]
    rows = hashing.index.get(keys) if hashing.index else {}
    misses = []
    for miss in candidates.values():
        row = rows.get(miss.key or b"")
        if row and row[3] == stamps[miss.positions[0]]:
            outcomes |= dict.fromkeys(miss.positions, row)
        else:
            misses.append(miss)

    misses.sort(key=lambda miss: -miss.size)
    for miss, outcome in zip(misses, _hash(misses, hashing, flags), strict=True):
        outcomes |= dict.fromkeys(miss.positions, outcome)
        if isinstance(outcome, tuple):
            hashing.bytes_hashed += outcome[1]
            if hashing.index and miss.key and outcome[3]:
                hashing.index.put(miss.key, outcome)
    if hashing.index and misses:
        hashing.index.flush(only_if_due=misses[0].size <= SMALL)
    return [outcomes[position] for position in range(len(files))]


def _hash(misses: list[_Miss], hashing: Hashing, flags: int) -> list[Outcome]:
    """Largest first. One that would keep a core busy after all others have ended gets them all."""
    algorithm, progress = hashing.algorithm, hashing.progress
    total, done = sum(miss.size for miss in misses), 0

    def advance(count: int) -> None:
        if progress:
            progress(min(done + count, total), total, "bytes")

    outcomes: list[Outcome] = []
    for size, path, storage, *_ in misses:
        left = total - done
        if ALGORITHMS[algorithm].parallel:
            dominant = size >= HUGE and size * cores() >= left
        else:
            dominant = size >= HUGE and size * 1.25 >= left
        if not dominant and len(outcomes) < len(misses) - 1:
            break
        try:
            outcomes.append(examine(path, algorithm, storage, flags, True, advance))
        except (OSError, VinecacheError) as error:
            outcomes.append(error)
        done += size
    if rest := misses[len(outcomes) :]:
        totals = [0, *accumulate(miss.size for miss in rest)]
        outcomes += spread(
            examine,
            [(miss.path, algorithm, miss.storage, flags) for miss in rest],
            [15e-6 + miss.size / 4e9 for miss in rest],
            lambda jobs: advance(totals[jobs]),
        )
    return outcomes
