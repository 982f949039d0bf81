"""Naming files and trees with a warm page cache, beside stock TaskVine and other hashing tools.

Every contender is a new process. Libraries time their own call, after their imports. Against
programs (b3sum, git) the note also gives the time of our whole command.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import psutil

from bench.harness import Row, medians, timed
from bench.inputs import big_file, conda_env, small_files
from vinecache import Namer
from vinecache.naming.algorithms import ALGORITHMS, digest_of
from vinecache.naming.scan import scan_tree
from vinecache.naming.stamps import SECOND, WRITEBACK

VINECACHE = str(Path(sys.executable).with_name("vinecache"))
GIT = ["git", "-c", "core.fsmonitor=false", "-c", "gc.auto=0"]

# What to prepare, and what to time. Each has `path`, and `state`: a folder of its own.
LIBRARIES = {
    **{
        algorithm: (
            f"from vinecache import Namer; import {row.module}",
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
        "dirhash(path, 'md5', jobs=len(os.sched_getaffinity(0)), linked_dirs=False)",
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


def cold_command(path: Path, scratch: Path, algorithm: str) -> float:
    with tempfile.TemporaryDirectory(dir=scratch) as empty:
        return program(VINECACHE, "name", "--hash", algorithm, path, cache=Path(empty))()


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
            time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return f"peak private memory {peak / 1e6:.0f} MB"


def one_file(scratch: Path) -> Iterator[Row]:
    path = big_file(scratch)
    stock = medians({"stock": partial(call, "stock", path, scratch)}, 3)["stock"]
    for algorithm, tool in (("blake3", "b3sum"), ("xxh128", "xxh128sum")):
        times = medians(
            {
                "ours": partial(call, algorithm, path, scratch),
                "command": partial(cold_command, path, scratch, algorithm),
                "tool": program(tool, path),
            }
        )
        work = f"1 GiB file, no index, {algorithm}"
        if algorithm == "blake3":
            yield Row(work, times["ours"], "stock", stock, 20, private_memory(path, scratch))
        note = f"whole command {times['command']:.3f} s"
        yield Row(work, times["ours"], tool, times["tool"], 1 / 1.25, note)


def throughput(scratch: Path) -> Iterator[Row]:
    """Seconds for one buffer on one core. MD5 is what stock TaskVine uses."""
    data = memoryview(big_file(scratch).read_bytes())
    hashers = {algorithm: partial(digest_of, algorithm) for algorithm in ALGORITHMS}
    hashers["MD5"] = lambda part: hashlib.md5(part).digest()

    def seconds(hasher: Callable[[memoryview], bytes], size: int) -> float:
        part, repeats = data[:size], max(1, (1 << 24) // size)
        return timed(lambda: [hasher(part) for _ in range(repeats)])() / repeats

    sizes = {"1 KiB": 10, "32 KiB": 15, "1 MiB": 20, "32 MiB": 25, "1 GiB": 30}
    for label, power in sizes.items():
        size = 1 << power
        times = medians({name: partial(seconds, each, size) for name, each in hashers.items()}, 3)
        for algorithm in ALGORITHMS:
            note = f"{size / times[algorithm] / 1e9:.2f} GB/s, MD5 {size / times['MD5'] / 1e9:.2f}"
            work = f"hash {label} on one core, {algorithm}"
            yield Row(work, times[algorithm], "MD5", times["MD5"], note=note)


def cold_tree(
    work: str, path: Path, scratch: Path, targets: dict[str, float], note: str = ""
) -> Iterator[Row]:
    # Files under a minute old cost more, since each is checked for writers.
    time.sleep(max(0.0, path.stat().st_ctime + WRITEBACK / SECOND + 1 - time.time()))
    peers = ("stock", "dirhash", "dvc-data")
    times = medians({name: partial(call, name, path, scratch) for name in ("blake3", *peers)}, 3)
    for peer in peers:
        yield Row(work, times["blake3"], peer, times[peer], targets.get(peer), note)


def unchanged_tree(path: Path, scratch: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        cache, dvc = Path(folder, "cache"), Path(folder, "dvc")
        git = [*GIT, f"--git-dir={folder}/git", f"--work-tree={path}"]
        author = ["-c", "user.name=bench", "-c", "user.email=bench@localhost"]
        for step in (
            ["init", "-q"],
            ["-c", "core.bigFileThreshold=1", "-c", "core.compression=0", "add", "."],
            [*author, "commit", "-q", "--no-gpg-sign", "-m", "All"],
        ):
            subprocess.run([*git, *step], check=True, cwd=path)
        status = program(*git, "-C", path, "status", "--porcelain")
        contenders = {
            "ours": partial(call, "blake3", path, scratch, cache),
            "command": program(VINECACHE, "name", path, cache=cache),
            "dvc-data": partial(call, "dvc-data", path, scratch, dvc),
            "git": status,
        }
        medians(contenders, 1)
        times = medians(contenders, 3)
        work = "100,000 files, unchanged, new process"
        note = f"whole command {times['command']:.3f} s"
        yield Row(work, times["ours"], "dvc-data", times["dvc-data"], 5)
        yield Row(work, times["ours"], "git status", times["git"], 0.5, note)
        yield watched_tree(path, cache, status, contenders["command"])


def watched_tree(
    path: Path, cache: Path, status: Callable[[], float], command: Callable[[], float]
) -> Row:
    edited = next(path.glob("*/*/*"))
    original = edited.read_bytes()
    seen = []

    def after_edit(ask: Callable[[], float]) -> float:
        edited.write_bytes(os.urandom(len(original)))
        return ask()

    try:
        program(VINECACHE, "watch", path, cache=cache)()
        with Namer(cache) as namer:
            ours = timed(lambda: seen.append(namer.path(path)))
            asks = {"ours": ours, "command": command, "git": status}
            times = medians({name: partial(after_edit, ask) for name, ask in asks.items()}, 9)
    finally:
        program(VINECACHE, "stop", cache=cache)()
        edited.write_bytes(original)
    if len(set(seen)) != len(seen):
        raise AssertionError("an edit did not move the name")
    work = "100,000 files, watched, after one edit"
    note = f"whole command {times['command']:.3f} s"
    return Row(work, times["ours"], "git status", times["git"], 10, note)


def scale(work: str, whole: Path, tenth: Path, scratch: Path) -> Row:
    memory = private_memory(whole, scratch)
    paths = {"whole": whole, "tenth": tenth}
    times = medians({key: partial(call, "blake3", path, scratch) for key, path in paths.items()}, 3)
    return Row(work, times["whole"], "a tenth of them", times["tenth"], 1 / 12, memory)


def start_up(scratch: Path) -> Row:
    small = big_file(scratch, 1024)
    # As a user has it, with no setting: finding the cache folder is part of the cost.
    environment = {key: value for key, value in os.environ.items() if key != "VINECACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(scratch / "start-up-cache")
    command = [VINECACHE, "name", str(small)]
    times = medians(
        {
            "ours": timed(lambda: subprocess.check_output(command, env=environment)),
            "python": program(sys.executable, "-c", "pass"),
        },
        21,
    )
    work = "`vinecache name` of one small file, whole process"
    return Row(work, times["ours"], "python -c pass", times["python"], 1 / 10)


def run(scratch: Path) -> Iterable[Row]:
    many = small_files(scratch, 100_000)
    fresh = call("blake3", many, scratch)
    environment = conda_env(scratch)
    flat, flat_tenth = (small_files(scratch, count, count) for count in (400_000, 40_000))
    million = small_files(scratch, 1_000_000)
    big_file(scratch)
    os.sync()

    yield start_up(scratch)
    yield from one_file(scratch)
    yield from throughput(scratch)
    tree = scan_tree(environment, "blake3")
    work = f"a conda environment ({tree.files:,} files, {tree.size / 1e6:.0f} MB), no index"
    yield from cold_tree(work, environment, scratch, {"stock": 8, "dirhash": 3})
    work = "100,000 files of 0.2 to 8 kB, no index, index written"
    note = f"{fresh:.3f} s just after they were written"
    yield from cold_tree(work, many, scratch, {"stock": 3, "dirhash": 2}, note)
    yield from unchanged_tree(many, scratch)
    yield scale("1,000,000 files, no index", million, many, scratch)
    yield scale("400,000 files in one directory, no index", flat, flat_tenth, scratch)
    for tree_of_ours in (million, flat, flat_tenth):
        shutil.rmtree(tree_of_ours)
