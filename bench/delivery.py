"""From `Manager()` to the first task's result, with a new manager and worker each time.

The input is declared at cache="forever". Stock TaskVine keeps its workspace between runs, and
vinecache its node store. Each round runs cold, unchanged and edited, for both in turn.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path

from bench import inputs
from bench.harness import Row

ROUNDS = 3
SIDES = {
    "ours": ("vinecache.taskvine", "vinecache-worker"),
    "stock": ("ndcctools.taskvine", "vine_worker"),
    "pushed": ("vinecache.taskvine", "vine_worker"),
}


def workflow(side: str, folder: str, source: str, command: str) -> None:
    """Runs in a process of its own, so that nothing is left in memory from the run before."""
    module, program = SIDES[side]
    vine = import_module(module)
    start = time.perf_counter()
    manager = vine.Manager(port=0, run_info_path=f"{folder}/runs")
    options = ["--single-shot", "--cores", "1", "--workspace", f"{folder}/workspace"]
    worker = subprocess.Popen(
        [program, *options, "--keep-workspace", "127.0.0.1", str(manager.port)],
        stdout=subprocess.DEVNULL,
    )
    try:
        with manager:
            task = vine.Task(command)
            task.add_input(manager.declare_file(source, cache="forever"), "input")
            manager.submit(task)
            while not manager.empty():
                manager.wait(5)
            seconds = time.perf_counter() - start
            moved = manager.stats.bytes_sent
            if side != "stock":
                moved += manager.cache_stats.bytes_served
            print(json.dumps([seconds, moved, task.output]))
    finally:
        worker.terminate()
        worker.wait()


def _once(side: str, folder: Path, source: Path, witness: Path) -> tuple[float, int]:
    command = f"tail -c 16 {'input' / witness.relative_to(source)} | od -An -tx1"
    environment = {
        **os.environ,
        "VINECACHE_DIR": str(folder / "manager"),
        "VINECACHE_NODE_DIR": str(folder / "node"),
    }
    os.sync()
    arguments = [sys.executable, "-m", "bench.delivery", side, folder, source, command]
    printed = subprocess.check_output(arguments, env=environment, cwd=Path(__file__).parent.parent)
    seconds, moved, output = json.loads(printed)
    with witness.open("rb") as stream:
        stream.seek(-16, os.SEEK_END)
        if bytes.fromhex(output) != stream.read():
            raise RuntimeError(f"{side}: the task did not see the present content of {witness}")
    return seconds, moved


def _back_free_memory() -> None:
    """A virtual machine gives idle pages to its host. Even `cp` into those is ten times slower."""
    bytes([1]) * (3 << 30)


def compare(
    scratch: Path,
    label: str,
    source: Path,
    witness: Path,
    targets: dict[str, float | None],
    sides: Sequence[str] = ("ours", "stock"),
    before: Callable[[Path], object] = lambda source: None,
) -> Iterator[Row]:
    """`witness` is the file that the task reads, and that is edited."""
    samples = defaultdict(list)
    for number in range(ROUNDS):
        for state in targets:
            if state == "one file edited":
                with witness.open("a") as stream:
                    stream.write(f"# {time.time_ns()}\n")
            for side in sides:
                if state == "cold":
                    _back_free_memory()
                before(source)
                folder = scratch / "delivery" / f"{side}-{number}"
                samples[state, side].append(_once(side, folder, source, witness))
    # Not between rounds: ext4 is slow to create files just after many were deleted.
    shutil.rmtree(scratch / "delivery")
    for state, target in targets.items():
        (ours, our_bytes), (stock, stock_bytes), *pushed = (
            map(statistics.median, zip(*samples[state, side], strict=True)) for side in sides
        )
        note = f"moved {our_bytes:,.0f} bytes; stock {stock_bytes:,.0f}"
        note += "".join(f"; ours on a stock worker {seconds:.2f} s" for seconds, _ in pushed)
        yield Row(f"{label}, {state}", ours, "stock TaskVine", stock, target, note)


def run(scratch: Path) -> Iterable[Row]:
    big = inputs.big_file(scratch)
    yield from compare(scratch, "1 GiB file", big, big, {"cold": 2, "unchanged": 4})
    env = inputs.conda_env(scratch)
    targets = {"cold": 1.2, "unchanged": 4, "one file edited": 3}
    yield from compare(scratch, "conda environment", env, env / "lib/python3.11/this.py", targets)
    small = inputs.small_files(scratch, 100_000)
    targets = {"cold": 1.2, "unchanged": 2, "one file edited": 2}
    witness = min(small.glob("d005/d50/*"))
    yield from compare(scratch, "100,000 small files", small, witness, targets)


if __name__ == "__main__":
    workflow(*sys.argv[1:])
