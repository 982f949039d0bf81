"""Naming inputs of unusual shapes, and from a cold page cache. None has an index."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import inputs
from bench.harness import Row, medians
from bench.naming_contenders import call, program, unindexed_command, warm_medians

WARM = (
    ("250 nested directories, 5,020 files", inputs.deep_tree, "b3sum"),
    ("1 GiB sparse file", inputs.sparse_file, "b3sum"),
    ("20,000 empty files", inputs.empty_files, "b3sum"),
    ("20,000 empty directories", inputs.empty_directories, "dirhash"),
    ("20,000 symbolic links", inputs.symlinks, "dirhash"),
    ("200 files of 1 to 4 MB", inputs.medium_files, "b3sum"),
)
COLD = (
    ("1 GiB file", inputs.big_file),
    ("200 files of 1 to 4 MB", inputs.medium_files),
    ("10,000 small files", partial(inputs.small_files, count=10_000)),
)


def make_inputs(scratch: Path) -> None:
    for _, make, *_ in (*WARM, *COLD):
        make(scratch)


def contenders(path: Path, scratch: Path, peer: str) -> dict[str, Callable[[], float]]:
    if peer != "b3sum":
        theirs = partial(call, peer, path, scratch)
    elif path.is_dir():
        script = 'cd "$0" && find . -type f -print0 | xargs -0 -P "$1" b3sum'
        theirs = program("sh", "-c", script, path, str(len(os.sched_getaffinity(0))))
    else:
        theirs = program("b3sum", path)
    return {
        "ours": partial(call, "blake3", path, scratch),
        "command": partial(unindexed_command, scratch, path),
        peer: theirs,
    }


def row(work: str, path: Path, peer: str, times: dict[str, float]) -> Row:
    label = "find and xargs -P b3sum" if peer == "b3sum" and path.is_dir() else peer
    return Row(
        work, times["ours"], label, times[peer], note=f"whole command {times['command']:.3f} s"
    )


def many_arguments(scratch: Path) -> Row:
    files = list(inputs.regular_files(inputs.small_files(scratch, 10_000)))
    ours = partial(unindexed_command, scratch, *files)
    times = warm_medians({"ours": ours, "b3sum": program("b3sum", *files)}, 3)
    return Row(
        "10,000 small files as arguments, whole command", times["ours"], "b3sum", times["b3sum"]
    )


def evicted(path: Path, run: Callable[[], float]) -> float:
    inputs.evict(path)
    return run()


def shapes(scratch: Path) -> Iterator[Row]:
    for work, make, peer in WARM:
        path = make(scratch)
        yield row(work, path, peer, warm_medians(contenders(path, scratch, peer), 3))
    yield many_arguments(scratch)
    for work, make in COLD:
        path = make(scratch)
        runs = contenders(path, scratch, "b3sum")
        times = medians({name: partial(evicted, path, run) for name, run in runs.items()}, 3)
        yield row(f"{work}, cold page cache", path, "b3sum", times)
