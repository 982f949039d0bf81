"""Waiting until a pipeline's inputs change.

It polls, since files often arrive from other hosts, of which inotify hears nothing.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from vinecache.pipeline.pipeline import Pipeline
from vinecache.pipeline.sandbox import everything_in
from vinecache.pipeline.sources import Folder

_LEAST_PAUSE = 0.25
_MOST_SETTLING = 8  # Polls. Files that never stop arriving must not put the run off for ever.


class Watch:
    """Remembers how some files are now."""

    def __init__(self, paths: Callable[[], Iterable[str]]) -> None:
        self._paths = paths
        start = time.monotonic()
        self._seen = self._look()
        self.cost = time.monotonic() - start

    def changed(self) -> bool:
        """Since the last call."""
        before, self._seen = self._seen, self._look()
        return before != self._seen

    def _look(self) -> int:
        return hash(tuple(map(_stamp, self._paths())))


def wait(watches: Sequence[Watch]) -> None:
    """Returns once something has changed, and has come to rest."""
    while not sum(watch.changed() for watch in watches):
        time.sleep(max(_LEAST_PAUSE, 10 * sum(watch.cost for watch in watches)))
    for _ in range(_MOST_SETTLING):
        time.sleep(_LEAST_PAUSE)
        if not sum(watch.changed() for watch in watches):
            return


def inputs(pipeline: Pipeline) -> Iterator[str]:
    for phase in pipeline.phases():
        yield from phase.files
        if phase is not pipeline:
            yield phase.layout.ledger
        for resource in phase.resources.values():
            yield from everything_in(resource.path) if resource.path else ()
        for source in phase.sources.values():
            if isinstance(source, Folder):
                yield from _files(source)


def _files(folder: Folder) -> Iterable[str]:
    try:
        return folder.load(sorted(folder.entities())).values()
    except OSError:
        return ()


def _stamp(path: str) -> int:
    try:
        info = os.stat(path)
    except OSError:
        return hash(path)
    return hash((path, info.st_size, info.st_mtime_ns, info.st_ctime_ns, info.st_ino))
