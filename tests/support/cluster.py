"""A real manager with real workers, on loopback.

with cluster.run(memoize=True) as run:  # A new manager and a new worker, on the same node.
    assert run.see(run.m.declare_file(path, cache="forever")) == "text"
"""

import itertools
import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import vinecache.taskvine as vine

OURS, STOCK = "vinecache-worker", "vine_worker"
PATIENCE = 90


class Run:
    def __init__(self, manager, workers):
        self.m = manager
        self.workers = workers

    def task(self, command, inputs=None, outputs=None):
        task = vine.Task(command)
        for name, file in (inputs or {}).items():
            task.add_input(file, name)
        for name, file in (outputs or {}).items():
            task.add_output(file, name)
        return task

    def submit(self, *tasks):
        for task in tasks:
            task.set_cores(1)
            self.m.submit(task)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            self.m.wait(1)

    def drain(self):
        self.until(self.m.empty)

    def finish(self, *tasks):
        """Submits the tasks and waits for all. Returns the last."""
        self.submit(*tasks)
        self.drain()
        return tasks[-1]

    def see(self, file, command="cat in"):
        """What a task prints when it is given the file as `in`. It must succeed."""
        task = self.finish(self.task(command, {"in": file}))
        assert task.successful(), (task.result, task.std_output)
        return task.std_output


class Cluster:
    def __init__(self, folder, program=OURS):
        self.folder = folder
        self.program = program
        self._serial = itertools.count()

    def manager(self, kind=vine.Manager, **options):
        logs = self.folder / f"run-{next(self._serial)}"
        return kind(**{"port": 0, "run_info_path": str(logs), **options})

    @contextmanager
    def worker(self, port, *flags, program=None, node="node", workspace=None, cores=2, env=None):
        """Workers on one `node` share its store. A stock worker's cache is its `workspace`."""
        program = program or self.program
        number = next(self._serial)
        workspace = workspace or (f"{node}-workspace" if program == STOCK else f"w{number}")
        command = [
            program,
            *("--cores", str(cores), "--memory", "1000", "--disk", "4000", "--timeout", "120"),
            *("--workspace", str(self.folder / workspace), "--keep-workspace", *flags),
            *("127.0.0.1", str(port)),
        ]
        environment = {
            **{key: value for key, value in os.environ.items() if not key.startswith("TCP_")},
            "VINECACHE_NODE_DIR": str(self.folder / node),
            **(env or {}),
        }
        with open(self.folder / f"worker-{number}.log", "wb") as log:
            process = subprocess.Popen(
                command, env=environment, stdout=log, stderr=log, start_new_session=True
            )
        try:
            yield process
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1 if "--single-shot" in flags else 0)
            process.terminate()
            # On a busy machine vine_worker can fail to kill a task, and then waits for it.
            with suppress(subprocess.TimeoutExpired):
                process.wait(8)
            with suppress(ProcessLookupError):  # Its transfer server would outlive it.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    @contextmanager
    def run(self, workers=1, flags=(), kind=vine.Manager, **options):
        """Each worker is on a node of its own, and offers that node's name as a feature."""
        with ExitStack() as stack:
            manager = self.manager(kind, **options)
            started = []
            for node in ["node", *(f"node{n}" for n in range(2, workers + 1))][:workers]:
                all_flags = ("--single-shot", "--feature", node, *flags)
                started.append(
                    stack.enter_context(self.worker(manager.port, *all_flags, node=node))
                )
            with manager:
                yield Run(manager, started)
