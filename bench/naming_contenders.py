"""Ways to time us and our peers at naming. Each run is a new process."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil

from bench.harness import medians, timed
from vinecache.naming.algorithms import ALGORITHMS

VINECACHE = str(Path(sys.executable).with_name("vinecache"))

# What to prepare, and what to time. Each has `path`, and `state`: a folder of its own.
LIBRARIES = {
    **{
        algorithm: (
            f"from vinecache import Namer; import {row.module}\n"
            "from vinecache.naming import index, local, scan",
            f"namer = Namer(state, {algorithm!r}); namer.path(path); namer.close()",
        )
        for algorithm, row in ALGORITHMS.items()
    },
    "stock": (
        "import ndcctools.taskvine as vine; manager = vine.Manager(0, run_info_path=state)",
        "manager.declare_file(path, cache='worker')",
    ),
    "dirhash": (
        "from dirhash import dirhash",
        "dirhash(path, 'md5', jobs=len(os.sched_getaffinity(0)), linked_dirs=False,"
        " empty_dirs=True)",
    ),
    "dvc-data": (
        "from dvc_data.hashfile.build import build; from dvc_data.hashfile.state import State\n"
        "from dvc_data.hashfile.db.local import LocalHashFileDB\n"
        "from dvc_objects.fs.local import localfs",
        "odb = LocalHashFileDB(localfs, state + '/odb', state=State(path, state))\n"
        "build(odb, path, localfs, 'md5', dry_run=True); odb.state.close()",
    ),
}
PROGRAM = """
import os, sys, time
path, state = sys.argv[1:]
{}
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""


def command_of(library: str, path: Path, state: Path | str) -> list[str]:
    return [sys.executable, "-c", PROGRAM.format(*LIBRARIES[library]), str(path), str(state)]


def call(library: str, path: Path, scratch: Path, state: Path | None = None) -> float:
    """With no `state`, from nothing."""
    with tempfile.TemporaryDirectory(dir=scratch) as empty:
        command = command_of(library, path, state or empty)
        return float(subprocess.check_output(command, cwd=empty).split()[-1])


def program(*command: str | Path, cache: Path | None = None) -> Callable[[], float]:
    environment = os.environ | {"VINECACHE_DIR": str(cache)} if cache else None
    return timed(lambda: subprocess.check_output(command, env=environment))


def unindexed_command(scratch: Path, *arguments: str | Path) -> float:
    with tempfile.TemporaryDirectory(dir=scratch) as empty:
        return program(VINECACHE, "name", *arguments, cache=Path(empty))()


def warm_medians(contenders: dict[str, Callable[[], float]], rounds: int = 5) -> dict[str, float]:
    """Of runs that the page cache served. Some machines reclaim pages that idled for a minute."""
    return medians({name: partial(_warm, name, run) for name, run in contenders.items()}, rounds)


def _warm(name: str, run: Callable[[], float]) -> float:
    attempts = []
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock
        attempts.append(seconds := run())
        megabytes = (resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock - before) * 512 / 1e6
        if megabytes < 1 + 20 * seconds:  # Reclaiming never quite stops.
            return seconds
    print(f"bench: not warm: {name} still read {megabytes:.0f} MB from disk", file=sys.stderr)
    return min(attempts)


def private_memory(path: Path, scratch: Path) -> str:
    """The most anonymous memory seen in a namer and its helpers. Shared pages count in each."""
    peak = 0
    with tempfile.TemporaryDirectory(dir=scratch) as empty:
        process = psutil.Popen(command_of("blake3", path, empty), stdout=subprocess.DEVNULL)
        while process.poll() is None:
            try:
                uses = [each.memory_info() for each in (process, *process.children())]
            except psutil.NoSuchProcess:
                continue
            peak = max(peak, sum(use.rss - use.shared for use in uses))
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return f"peak private memory {peak / 1e6:.0f} MB"
