"""Waiting until a pipeline's inputs change.

It polls, since files often arrive from other hosts, of which inotify hears nothing.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator

from vinecache.pipeline.pipeline import Pipeline
from vinecache.pipeline.sandbox import everything_in
from vinecache.pipeline.sources import Folder

_LEAST_PAUSE = 0.25
_MOST_SETTLING = 8  # Polls. Files that never stop arriving must not put the run off for ever.


def waiter(path: str, pipeline: Pipeline | None) -> Callable[[], None]:
    """A function that returns once something has changed since now, and has come to rest."""

    def look() -> int:
        return hash(tuple(map(_stamp, [path, *(_inputs(pipeline) if pipeline else ())])))

    start = time.monotonic()
    before = look()
    pause = max(_LEAST_PAUSE, 10 * (time.monotonic() - start))

    def wait() -> None:
        while (seen := look()) == before:
            time.sleep(pause)
        for _ in range(_MOST_SETTLING):
            time.sleep(_LEAST_PAUSE)
            if seen == (seen := look()):
                return

    return wait


def _inputs(pipeline: Pipeline) -> Iterator[str]:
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
