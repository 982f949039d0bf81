"""Eight nodes on a bridge, with traffic measured at their interfaces."""

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.network import network
from vinecache.store.fsck import fsck
from vinecache.store.store import Store

NODES = [f"node{number}" for number in range(1, 9)]
WORKERS = [*NODES, *NODES[:2]]  # Two nodes have a second worker.
PORT = 9123
FILE_SIZE = 64 << 20

# For each line of input, every worker runs one task on one input.
MANAGER = """
import json, sys
import vinecache.taskvine as vine

port, workers, logs = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
with vine.Manager(port=port, run_info_path=logs) as manager:
    print("listening", flush=True)
    while manager.stats.workers_connected < workers:
        manager.wait(1)
    for line in sys.stdin:
        path, command = json.loads(line)
        file = manager.declare_file(path, cache="forever")
        tasks = [vine.Task(command, cores=1) for _ in range(workers)]
        for number, task in enumerate(tasks):
            task.add_input(file, "in")
            task.add_feature(f"worker{number}")
            manager.submit(task)
        while not manager.empty():
            manager.wait(1)
            assert manager.stats.workers_connected == workers, "TaskVine released a worker"
        print(json.dumps([(task.result, task.std_output) for task in tasks]), flush=True)
"""

# Every name, kind, link text, executable bit and byte, and then a run of the environment's Python.
INSPECT = (
    "cd in && { find . -printf '%p %y %l\\n'; find . -type f -perm -u+x;"
    " find . -type f -exec cksum {} +; } | LC_ALL=C sort | sha256sum"
    " && bin/python3 -I -B -c 'import json; print(json.__version__)'"
)


@contextmanager
def ending(process):
    with process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def workflow(net, folder):
    """A new manager and new workers. Gives a function that runs a task on every worker."""
    folder.mkdir()
    with ExitStack() as stack:
        arguments = (sys.executable, "-c", MANAGER, PORT, len(WORKERS), folder / "logs")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        manager = subprocess.Popen(net.command("manager", *arguments), **pipes)
        stack.enter_context(ending(manager))
        assert manager.stdout.readline() == "listening\n"
        workers = []
        for number, node in enumerate(WORKERS):
            command = net.command(
                *(node, "vinecache-worker", "--single-shot", "--feature", f"worker{number}"),
                *("--cores", 1, "--memory", 500, "--disk", 4000),
                *("--workspace", folder / f"worker{number}", net.addresses["manager"], PORT),
            )
            log = stack.enter_context(open(folder / f"worker{number}.log", "wb"))
            environment = {**os.environ, "VINECACHE_NODE_DIR": str(folder.parent / node)}
            workers.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))
            stack.enter_context(ending(workers[-1]))

        def run(path, command, expected):
            before = net.sent()
            print(json.dumps([str(path), command]), file=manager.stdin, flush=True)
            assert json.loads(manager.stdout.readline()) == [["success", expected]] * len(WORKERS)
            return {host: sent - before[host] for host, sent in net.sent().items()}

        yield run
        manager.stdin.close()
        assert manager.wait(60) == 0
        for worker in workers:
            worker.wait(60)


def python_of_this_environment(target):
    """The interpreter, standard library and some libraries of the conda environment under test."""
    prefix = Path(sys.base_prefix)
    assert (prefix / "conda-meta").is_dir()
    patterns = ("bin/python3*", "lib/libz.*", "lib/libssl.*", "lib/libsqlite3.*", "lib/libffi.*")
    for path in (path for pattern in patterns for path in prefix.glob(pattern)):
        (target / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target / path.relative_to(prefix), follow_symlinks=False)
    library = Path(os.__file__).parent
    skipped = shutil.ignore_patterns("site-packages", "__pycache__", "config-*", "test")
    shutil.copytree(library, target / library.relative_to(prefix), symlinks=True, ignore=skipped)
    (target / "lib/dangling").symlink_to("../nowhere")
    return target


def regular_files(root):
    return [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]


def inspected(tree):
    command = INSPECT.replace("cd in", "cd .")
    return subprocess.check_output(command, shell=True, cwd=tree, text=True)


@pytest.mark.system
@pytest.mark.timeout(400)
def test_inputs_leave_the_manager_at_most_three_times_and_never_again(tmp_path):
    data = random.Random(1).randbytes(FILE_SIZE)
    big = tmp_path / "big.bin"
    big.write_bytes(data)
    on_file = (big, "sha256sum < in", f"{hashlib.sha256(data).hexdigest()}  -\n")
    tree = python_of_this_environment(tmp_path / "env")
    tree_size = sum(path.stat().st_size for path in regular_files(tree))
    assert sum(path.is_symlink() for path in tree.rglob("*")) > 5

    with network(["manager", *NODES]) as net:
        with workflow(net, tmp_path / "cold") as run:
            cold = run(*on_file), run(tree, INSPECT, inspected(tree))
        start = sum(net.sent().values())
        with workflow(net, tmp_path / "again") as run:
            run(*on_file)
            run(tree, INSPECT, inspected(tree))
        again = sum(net.sent().values()) - start
        module = next(tree.glob("lib/python3.*/json/__init__.py"))
        module.write_text(module.read_text() + "__version__ = 'edited'\n")
        with workflow(net, tmp_path / "edited") as run:
            assert inspected(tree).endswith("edited\n")
            run(tree, INSPECT, inspected(tree))
        edited = sum(net.sent().values()) - start - again

    copies = cold[0]["manager"] / FILE_SIZE, cold[1]["manager"] / tree_size
    totals = [sum(sent.values()) for sent in cold]
    print(f"copies from the manager: {copies}; bytes cold {totals}, again {again}, edited {edited}")
    assert all(1 <= count <= 3 for count in copies)
    assert totals[0] >= len(NODES) * FILE_SIZE
    assert again < sum(totals) / 100
    assert edited < totals[1] / 100
    for node in NODES:
        assert_holds_each_object_once(tmp_path / node, [big, *regular_files(tree)])


def assert_holds_each_object_once(node, inputs):
    def identity(path):
        return hashlib.sha256(path.read_bytes()).digest(), os.access(path, os.X_OK)

    inodes = {path.stat().st_ino: path for path in regular_files(node)}
    held = Counter(identity(path) for path in inodes.values() if path.stat().st_size)
    wanted = {identity(path) for path in inputs if path.stat().st_size}
    assert {held[each] for each in wanted} == {1}
    assert sum(path.stat().st_size for path in inodes.values()) < 1.05 * sum(
        path.stat().st_size for path in inputs
    ), "a pack or a second copy was left behind"
    (root,) = {path.parent.parent for path in node.rglob("objects")}
    assert fsck(Store(root), repair=False) == []
