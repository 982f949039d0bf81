"""Naming files and trees beside stock TaskVine and other hashing tools.

Every contender is a new process. Libraries time their own call, after their imports. Against
programs (b3sum, git) the time of our whole command is also given. The page cache is warm unless a
row says otherwise: a run that had to read from disk is made again.
"""

import compileall
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import vinecache
from bench import naming_shapes
from bench.harness import Row, medians, timed
from bench.inputs import big_file, conda_env, small_files
from bench.naming_contenders import (
    VINECACHE,
    call,
    private_memory,
    program,
    unindexed_command,
    warm_medians,
)
from vinecache import Namer
from vinecache.naming.algorithms import ALGORITHMS, digest_of
from vinecache.naming.scan import scan_tree
from vinecache.naming.stamps import SECOND, WRITEBACK

GIT = ["git", "-c", "core.fsmonitor=false", "-c", "gc.auto=0"]


def one_file(scratch: Path) -> Iterator[Row]:
    path = big_file(scratch)
    memory = private_memory(path, scratch)
    stock = warm_medians({"stock": partial(call, "stock", path, scratch)}, 1)["stock"]
    for algorithm, options, tool in (
        ("blake3", [], "b3sum"),
        ("xxh128", ["--hash", "xxh128"], "xxh128sum"),
    ):
        times = warm_medians(
            {
                "ours": partial(call, algorithm, path, scratch),
                "command": partial(unindexed_command, scratch, *options, path),
                "tool": program(tool, path),
            },
            7,
        )
        work = f"1 GiB file, no index, {algorithm}"
        if algorithm == "blake3":
            yield Row(work, times["ours"], "stock", stock, 20, memory)
        yield Row(work, times["ours"], tool, times["tool"], 1 / 1.25)
        yield Row(f"{work}, whole command", times["command"], tool, times["tool"], 1 / 1.25)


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
        runs = {name: partial(seconds, each, size) for name, each in hashers.items()}
        times = medians(runs, 3 if size < len(data) else 1)
        for algorithm in ALGORITHMS:
            note = f"{size / times[algorithm] / 1e9:.2f} GB/s, MD5 {size / times['MD5'] / 1e9:.2f}"
            work = f"hash {label} on one core, {algorithm}"
            yield Row(work, times[algorithm], "MD5", times["MD5"], note=note)


def unindexed_tree(
    work: str, path: Path, scratch: Path, targets: dict[str, float], note: str = ""
) -> Iterator[Row]:
    # Files under a minute old cost more, since each is checked for writers.
    time.sleep(max(0.0, path.stat().st_ctime + WRITEBACK / SECOND + 1 - time.time()))
    times = {}
    for names, rounds in ((("blake3", "dirhash"), 3), (("stock", "dvc-data"), 1)):
        times |= warm_medians({name: partial(call, name, path, scratch) for name in names}, rounds)
    for peer in ("stock", "dirhash", "dvc-data"):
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
        times = warm_medians(contenders, 3)
        work = "100,000 files, unchanged, new process"
        note = f"whole command {times['command']:.3f} s"
        yield Row(work, times["ours"], "dvc-data", times["dvc-data"], 5)
        yield Row(work, times["ours"], "git status", times["git"], 0.5, note)
        yield from watched_tree(path, cache, status, contenders["command"])


def watched_tree(
    path: Path, cache: Path, status: Callable[[], float], command: Callable[[], float]
) -> Iterator[Row]:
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
    yield Row(work, times["ours"], "git status", times["git"], 10)
    yield Row(f"{work}, whole command", times["command"], "git status", times["git"], 10)


def scale(work: str, whole: Path, tenth: Path, scratch: Path) -> Row:
    memory = private_memory(whole, scratch)  # Which also reads it into the page cache.
    ours = warm_medians({work: partial(call, "blake3", whole, scratch)}, 3)[work]
    part = warm_medians({"tenth": partial(call, "blake3", tenth, scratch)}, 3)["tenth"]
    return Row(work, ours, "a tenth of them", part, 1 / 12, memory)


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
    compileall.compile_dir(Path(vinecache.__file__).parent, quiet=1)  # As installing does.
    many = small_files(scratch, 100_000)
    fresh = call("blake3", many, scratch)
    with ProcessPoolExecutor(1) as pool:
        making = pool.submit(small_files, scratch, 1_000_000)
        environment = conda_env(scratch)
        naming_shapes.make_inputs(scratch)
        flat, flat_tenth = (small_files(scratch, count, count) for count in (400_000, 40_000))
        million = making.result()
    os.sync()

    yield start_up(scratch)
    yield from one_file(scratch)
    yield from throughput(scratch)
    tree = scan_tree(environment, "blake3")
    work = f"a conda environment ({tree.files:,} files, {tree.size / 1e6:.0f} MB), no index"
    yield from unindexed_tree(work, environment, scratch, {"stock": 8, "dirhash": 3})
    work = "100,000 files of 0.2 to 8 kB, no index, index written"
    note = f"{fresh:.3f} s just after they were written"
    yield from unindexed_tree(work, many, scratch, {"stock": 3, "dirhash": 2}, note)
    yield from unchanged_tree(many, scratch)
    yield from naming_shapes.shapes(scratch)
    yield scale("1,000,000 files, no index", million, many, scratch)
    yield scale("400,000 files in one directory, no index", flat, flat_tenth, scratch)
    for removal in [subprocess.Popen(["rm", "-r", path]) for path in (million, flat, flat_tenth)]:
        removal.wait()
