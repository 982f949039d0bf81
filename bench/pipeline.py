"""`vinecache run` against Snakemake: the same two commands over the same files, whole process."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bench.harness import Row, medians
from vinecache.memo.results import Results
from vinecache.naming.namer import Namer
from vinecache.pipeline import load
from vinecache.pipeline.records import Record, State, Table, gather, result_key

FILES = 5_000
MANY_FILES = 500_000
CORES = len(os.sched_getaffinity(0))
MEMORY = Path("/dev/shm")
ROOM_PER_FILE = 24 << 10  # A page each for a book, its record and its result, and as much to spare.
TOOLS = Path(sys.executable).parent

PIPELINE = r"""
[sources.books]
path = "books"

[steps.count]
each = { text = "books" }
config = { min_len = 3 }
command = "tr -cs A-Za-z '\\n' < text | awk -v n=$min_len 'length >= n' | wc -l > out"

[steps.total]
all = { counts = "count" }
command = "find counts -type f -exec cat {} + | awk '{ s += $1 } END { print s }' > out"
"""

SNAKEFILE = r"""
import os

rule total:
    input: [f"results/count/{book}" for book in os.listdir("books")]
    output: "results/total"
    shell: "find results/count -type f -exec cat {{}} + | awk '{{s+=$1}} END {{print s}}' >{output}"

rule count:
    input: "books/{book}"
    output: "results/count/{book}"
    params: min_len=3
    shell: "tr -cs A-Za-z '\\n' <{input} | awk -v n={params.min_len} 'length>=n' | wc -l >{output}"
"""


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    stdout: str


def run(scratch: Path) -> Iterator[Row]:
    yield from against_snakemake(scratch, FILES)
    yield at_scale(scratch, MANY_FILES)


def against_snakemake(scratch: Path, files: int) -> Iterator[Row]:
    ours, peer = _project(scratch / "ours", files), _project(scratch / "snakemake", files)
    numbers = {ours: itertools.count(files), peer: itertools.count(files)}

    def compare(work: str, target: float, rounds: int, ran: int, new_file: bool = False) -> Row:
        def contend(folder: Path) -> float:
            if new_file:
                _add_book(folder, next(numbers[folder]))
            return (_vinecache(folder, ran) if folder is ours else _snakemake(folder)).seconds

        seconds = medians({"ours": lambda: contend(ours), "peer": lambda: contend(peer)}, rounds)
        if (ours / "results/total").read_text() != (peer / "results/total").read_text():
            raise AssertionError("the two totals differ")
        work = f"pipeline over {files:,} files: {work}"
        return Row(work, seconds["ours"], "Snakemake", seconds["peer"], target)

    yield compare("first run", 2, rounds=1, ran=files)
    yield compare("nothing to do", 8, rounds=5, ran=0)
    yield compare("one new file", 5, rounds=3, ran=1, new_file=True)
    shutil.rmtree(ours)
    shutil.rmtree(peer)


def at_scale(scratch: Path, files: int) -> Row:
    """Making and deleting this many files takes most of the time, so memory is preferred."""
    in_memory = MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > files * ROOM_PER_FILE
    with tempfile.TemporaryDirectory(dir=MEMORY if in_memory else scratch) as top:
        small, large = (_nothing_to_do(Path(top, str(n)), n) for n in (files // 10, files))
    return Row(
        f"pipeline over {files:,} files: nothing to do",
        large.seconds,
        f"10 times our own time for {files // 10:,}",
        10 * small.seconds,
        note=f"peak memory {large.megabytes:.0f} MB; on {'tmpfs' if in_memory else 'disk'}; "
        "records and results were written directly",
    )


def _nothing_to_do(folder: Path, files: int) -> Measured:
    """Running a command for each file would take an hour, so what they would leave is made here."""
    _project(folder, 0)
    (folder / "results/count").mkdir(parents=True)
    # In other processes, also because a child's peak memory starts at its parent's.
    with ProcessPoolExecutor(CORES) as pool:
        shares = [pool.submit(_record_counts, folder, range(n, files, CORES)) for n in range(CORES)]
        for work in [*shares, pool.submit(_record_total, folder, files)]:
            work.result()
    _vinecache(folder, ran=0)  # Hashes every file, and publishes the run.
    return _vinecache(folder, ran=0)


def _record_counts(folder: Path, numbers: range) -> None:
    step_hash = load(folder / "pipeline.toml").hashes()["count"]
    with Namer(folder / "cache") as namer, contextlib.closing(Results(folder / "cache")) as results:
        for number in numbers:
            _add_book(folder, number)
            key = result_key(step_hash, [str(namer.buffer(_book(number)))], "")
            results.record(key, "", {"out": _count(number)}, 0)
            with open(f"{folder}/results/count/{number}.txt", "wb", buffering=0) as stream:
                stream.write(_count(number))


def _record_total(folder: Path, files: int) -> None:
    step_hash = load(folder / "pipeline.toml").hashes()["total"]
    with Namer(folder / "cache") as namer, contextlib.closing(Results(folder / "cache")) as results:
        counts = (
            Record(f"{number}.txt", State.DONE, str(namer.buffer(_count(number))))
            for number in range(files)
        )
        whole = gather("count", Table({record.entity: record for record in sorted(counts)}))
        total = b"%d\n" % sum(map(_words, range(files)))
        results.record(result_key(step_hash, [whole.output], ""), "", {"out": total}, 0)


def _project(folder: Path, files: int) -> Path:
    (folder / "books").mkdir(parents=True)
    (folder / "pipeline.toml").write_text(PIPELINE)
    (folder / "Snakefile").write_text(SNAKEFILE)
    for number in range(files):
        _add_book(folder, number)
    return folder


def _words(number: int) -> int:
    return 50 + number % 100


def _count(number: int) -> bytes:
    return b"%d\n" % _words(number)


def _book(number: int) -> bytes:
    return b"%d " % number + b"a vine " * _words(number)


def _add_book(folder: Path, number: int) -> None:
    (folder / "books" / f"{number}.txt").write_bytes(_book(number))


def _vinecache(folder: Path, ran: int) -> Measured:
    measured = _measure(folder, "vinecache", "run", "pipeline.toml", "--json")
    steps = json.loads(measured.stdout)["steps"]
    if (steps["count"]["ran"], steps["total"]["ran"]) != (ran, min(ran, 1)):
        raise AssertionError(f"expected {ran} to run: {measured.stdout}")
    return measured


def _snakemake(folder: Path) -> Measured:
    # Tuned in its favour. By default it weighs every ready job for each that it starts.
    scheduler = ["--scheduler", "greedy", "--scheduler-subsample", str(2 * CORES)]
    limits = ["--cores", str(CORES), "--max-jobs-per-timespan", "100000/1s"]
    return _measure(folder, "snakemake", *scheduler, *limits, "--quiet", "all")


def _measure(folder: Path, tool: str, *arguments: str) -> Measured:
    cache = str(folder / "cache")
    environment = {**os.environ, "VINECACHE_DIR": cache, "XDG_CACHE_HOME": cache}
    environment["TMPDIR"] = str(folder)  # An aggregate leaves its inputs there for the next run.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Installed programs have their bytecode.
    command = [str(TOOLS / tool), *arguments]
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as process:
        assert process.stdout
        stdout = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise AssertionError(f"{tool} failed in {folder}")
    return Measured(seconds, usage.ru_maxrss / 1000, stdout)
