"""What the cache costs tasks that it cannot help. Each side runs in a process of its own."""

import functools
import importlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.harness import Row, medians

SIDES = {
    "ours": ("vinecache.taskvine", "vinecache-worker"),
    "stock": ("ndcctools.taskvine", "vine_worker"),
    "pushed": ("vinecache.taskvine", "vine_worker"),
    "trusting": ("vinecache.taskvine", "vinecache-worker"),
}
EXTRAS = {"pushed": "ours on a stock worker", "trusting": "with VINECACHE_TRUST_TASKS"}
TREE = 7000  # Files, as in a small conda environment.


def double(x):
    return 2 * x


def no_op(vine, manager, folder, number):
    return vine.Task(":")


def own_input(vine, manager, folder, number, cache=False):
    task = vine.Task(":")
    task.add_input(manager.declare_file(f"{folder}/inputs/{number}", cache=cache), "in")
    return task


def own_cached_input(vine, manager, folder, number):
    return own_input(vine, manager, folder, number, cache=True)


def shared_input(vine, manager, folder, number):
    task = vine.Task(":")
    task.add_input(_declared_once(manager, f"{folder}/inputs/0"), "in")
    return task


@functools.cache
def _declared_once(manager, path):
    return manager.declare_file(path, cache=True)


def linked_tree(vine, manager, folder, number):
    return _with_tree(vine.Task(":"), manager, folder)


def _with_tree(task, manager, folder):
    task.add_input(_declared_once(manager, f"{folder}/inputs"), "in", mount_symlink=True)
    return task


def python_task(vine, manager, folder, number):
    return vine.PythonTask(double, number)


def function_call(vine, manager, folder, number):
    return vine.FunctionCall("library", "double", number)


def call_with_tree(vine, manager, folder, number):
    return function_call(vine, manager, folder, number)


def seconds_for(side, make, count, folder):
    """From the first submit to the last result, with the worker already running."""
    module, program = SIDES[side]
    vine = importlib.import_module(module)
    os.makedirs(f"{folder}/inputs")
    files = dict.fromkeys([own_input, own_cached_input], count)
    files |= dict.fromkeys([linked_tree, call_with_tree], TREE)
    for number in range(files.get(make, 1)):
        Path(f"{folder}/inputs/{number}").write_bytes(os.urandom(1000))
    with vine.Manager(port=0, run_info_path=f"{folder}/logs") as manager:
        flags = ["--single-shot", "--cores", "2", "--workspace", f"{folder}/workspace"]
        worker = subprocess.Popen(
            [program, *flags, "127.0.0.1", str(manager.port)], stdout=subprocess.DEVNULL
        )
        warm_up = vine.Task("sleep 1")
        if make is linked_tree:
            _with_tree(warm_up, manager, folder)
        if make in (function_call, call_with_tree):
            library = manager.create_library_from_functions("library", double, add_env=False)
            if make is call_with_tree:
                _with_tree(library, manager, folder)
            manager.install_library(library)
            warm_up = function_call(vine, manager, folder, 0)
        manager.submit(warm_up)
        while not manager.empty():
            manager.wait(5)
        time.sleep(0.5)

        start = time.perf_counter()
        for number in range(count):
            task = make(vine, manager, folder, number)
            task.set_cores(1)
            manager.submit(task)
        while not manager.empty():
            task = manager.wait(5)
            assert task is None or task.successful(), task.std_output
        seconds = time.perf_counter() - start
    worker.wait()
    return seconds


def in_new_process(scratch, side, make, count):
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        environment = {**os.environ, "VINECACHE_DIR": folder, "VINECACHE_NODE_DIR": f"{folder}/n"}
        environment["VINECACHE_TRUST_TASKS"] = str(int(side == "trusting"))
        command = [sys.executable, "-m", __name__, side, make.__name__, str(count), folder]
        return float(subprocess.check_output(command, env=environment).split()[-1])


def run(scratch):
    for work, make, count, *extras in [
        ("no-op Tasks", no_op, 2000),
        ("Tasks, each with its own small input", own_input, 2000),
        ("the same, with cache=True", own_cached_input, 2000),
        ("Tasks that share one cached input", shared_input, 2000, "pushed"),
        (f"Tasks that share a linked tree of {TREE:,} files", linked_tree, 500, "trusting"),
        ("PythonTasks", python_task, 200),
        ("FunctionCalls", function_call, 500, "pushed"),
        ("FunctionCalls whose library has that tree", call_with_tree, 500, "trusting"),
    ]:
        sides = {
            side: functools.partial(in_new_process, scratch, side, make, count)
            for side in ("ours", "stock", *extras)
        }
        took = medians(sides, rounds=7)
        note = f"{count / took['ours']:.0f} a second"
        note += "".join(f"; {EXTRAS[side]} {took[side]:.2f} s" for side in extras)
        yield Row(f"{count:,} {work}", took["ours"], "stock", took["stock"], 0.9, note)

    few, many = (in_new_process(scratch, "ours", no_op, count) for count in (10_000, 100_000))
    yield Row("100,000 no-op Tasks, submitted at once", many, "10 x our 10,000", 10 * few, 1.0)


if __name__ == "__main__":
    side, make, count, folder = sys.argv[1:]
    print(seconds_for(side, globals()[make], int(count), folder))
