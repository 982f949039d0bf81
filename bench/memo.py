"""What memoization saves on a rerun, and costs on a first run. Each side has its own process."""

import importlib
import os
import pickle
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from bench.dispatch import SIDES, double
from bench.harness import Row, medians

COUNT = 10_000
ROUNDS = 2


def finish(manager):
    tasks = []
    while not manager.empty():
        if task := manager.wait(5):
            tasks.append(task)
    return tasks


def python_hits(folder, count):
    """From making the first task to holding the last value, with no worker."""
    import vinecache.taskvine as vine

    with vine.Manager(port=0, run_info_path=f"{folder}/logs", memoize=True) as manager:
        time.sleep(1)  # The manager's service is starting.
        start = time.perf_counter()
        for number in range(count):
            manager.submit(vine.PythonTask(double, number))
        values = [task.output for task in finish(manager)]
        seconds = time.perf_counter() - start
        assert manager.cache_stats.task_hits == count
    assert sorted(values) == [double(number) for number in range(count)]
    return seconds


def python_records(folder, count):
    """Workers would start an interpreter for each call, for minutes. So compute them here."""
    from vinecache.memo.memo import Memo
    from vinecache.taskvine.keys import RETURN_VALUE

    numbers, reuse = iter(range(count)), Memo.reuse

    def record_and_reuse(memo, key):
        value = pickle.dumps(double(next(numbers)))
        memo.results.record(key, "", {RETURN_VALUE: value}, 0, "double")
        return reuse(memo, key)

    with mock.patch.object(Memo, "reuse", record_and_reuse):
        return python_hits(folder, count)


def joblib_calls(folder, count):
    import joblib

    cached = joblib.Memory(f"{folder}/joblib", verbose=0).cache(double)
    start = time.perf_counter()
    values = [cached(number) for number in range(count)]
    seconds = time.perf_counter() - start
    assert values == [double(number) for number in range(count)]
    return seconds


def commands(folder, count, side, cached=False):
    """From the first declaration to the last result. The outputs are not there beforehand."""
    module, program = SIDES[side]
    vine = importlib.import_module(module)
    outputs = tempfile.mkdtemp(dir=folder)
    options = {"memoize": True} if side == "ours" else {}
    with vine.Manager(port=0, run_info_path=f"{outputs}.logs", **options) as manager:
        if not cached:
            flags = ["--single-shot", "--cores", "2", "--workspace", f"{outputs}.workspace"]
            command = [program, *flags, "127.0.0.1", str(manager.port)]
            worker = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            manager.submit(vine.Task("sleep 1"))
            finish(manager)
        time.sleep(1)
        start = time.perf_counter()
        for number in range(count):
            task = vine.Task("cat in > out")
            task.add_input(manager.declare_file(f"{folder}/../inputs/{number}"), "in")
            task.add_output(manager.declare_file(f"{outputs}/{number}"), "out")
            task.set_cores(1)
            manager.submit(task)
        tasks = finish(manager)
        seconds = time.perf_counter() - start
        assert all(task.successful() and getattr(task, "cached", False) == cached for task in tasks)
    if not cached:
        worker.wait()
    for number in range(count):
        assert Path(outputs, str(number)).read_bytes() == content(number)
    return seconds


def stock_run(folder, count):
    return commands(folder, count, "stock")


def first_run(folder, count):
    return commands(folder, count, "ours")


def rerun(folder, count):
    return commands(folder, count, "ours", cached=True)


def content(number):
    return b"%1000d" % number


def in_new_process(work, folder, count):
    folder.mkdir(exist_ok=True)
    folders = {"VINECACHE_DIR": f"{folder}/cache", "VINECACHE_NODE_DIR": f"{folder}/node"}
    command = [sys.executable, "-m", __name__, work.__name__, str(folder), str(count)]
    return float(subprocess.check_output(command, env=os.environ | folders).split()[-1])


def run(scratch, count=COUNT):
    root = Path(tempfile.mkdtemp(dir=scratch))

    def row(work, ours, peer_name, peer, target, note=""):
        rate = f"{count / ours:,.0f} a second"
        return Row(work.format(f"{count:,}"), ours, peer_name, peer, target, rate + note)

    def timer(work, name):
        return lambda: in_new_process(work, root / name, count)

    timer(python_records, "calls")()
    timer(joblib_calls, "calls")()
    took = medians({"ours": timer(python_hits, "calls"), "peer": timer(joblib_calls, "calls")})
    note = "; the records were made without workers"
    yield row("rerun of {} PythonTasks", took["ours"], "joblib.Memory hits", took["peer"], 2, note)

    (root / "inputs").mkdir()
    for number in range(count):
        (root / "inputs" / str(number)).write_bytes(content(number))
    rounds = [
        [timer(work, str(number))() for work in (stock_run, first_run, rerun)]
        for number in range(ROUNDS)
    ]
    stock, first, again = map(statistics.median, zip(*rounds, strict=True))
    yield row("rerun of {} Tasks with a file in and out", again, "stock, running them", stock, 10)
    yield row("their first run, with memoize=True", first, "stock", stock, 0.85)
    shutil.rmtree(root)


if __name__ == "__main__":
    name, folder, count = sys.argv[1:]
    print(globals()[name](folder, int(count)))
