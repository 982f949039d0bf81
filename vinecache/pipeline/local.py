"""Running jobs on this machine's cores. Each is in a process group that ends with the run."""

import contextlib
import fcntl
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vinecache.errors import VinecacheError
from vinecache.pipeline import shell
from vinecache.pipeline.jobs import FIXED, INHERITED, LOG, WORK, Finished, Job
from vinecache.pipeline.model import OUTPUT
from vinecache.pipeline.resources import ResourceCopies

_SERVE = "from vinecache.pipeline.call import serve; serve()"


class Process(subprocess.Popen[bytes]):
    """The leader of a group that Linux kills if we die. It must wait for its first line of input.

    When one end of a pipe closes, Linux signals the owner of the other, and we hold both.
    """

    step: str | None = None  # The only one that it may still run.

    def __init__(self, arguments: list[str], **options: Any) -> None:
        super().__init__(
            arguments, stdin=subprocess.PIPE, bufsize=0, start_new_session=True, **options
        )
        self._lifeline = os.pipe()
        for end in self._lifeline:
            fcntl.fcntl(end, fcntl.F_SETOWN, -self.pid)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def tell(self, line: str) -> None:
        assert self.stdin
        with contextlib.suppress(BrokenPipeError):
            self.stdin.write(line.encode() + b"\n")

    def kill(self) -> None:
        """With whatever it left running in the background."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def close(self) -> None:
        with self:
            self.kill()
        for end in self._lifeline:
            os.close(end)


class LocalRunner:
    def __init__(self, scratch: str, cores: int | None) -> None:
        self.capacity = cores or len(os.sched_getaffinity(0))
        self._environment = {
            name: os.environ[name] for name in INHERITED if name in os.environ
        } | FIXED
        self._bash = shutil.which("bash")
        self._copies = ResourceCopies(scratch)
        self._waiters = ThreadPoolExecutor(self.capacity)
        self._finished: queue.SimpleQueue[Finished] = queue.SimpleQueue()
        self._running: dict[str, tuple[Job, Process]] = {}
        self._interpreters: list[Process] = []  # Idle ones.

    def provide(self, job: Job) -> None:
        for parameter, mount in job.resources.items():
            self._copies.lend(mount, f"{job.folder}/{WORK}/{parameter}")

    def start(self, job: Job) -> None:
        if job.command is None:
            process = self._interpreter(job.step)
        elif not self._bash:
            raise VinecacheError(shell.NEEDS_BASH)
        else:
            with open(f"{job.folder}/{LOG}", "ab", buffering=0) as log:
                process = Process(
                    [os.path.abspath(self._bash), *shell.arguments(job.command)],
                    cwd=f"{job.folder}/{WORK}",
                    env={**self._environment, **job.variables},
                    stdout=log,
                    stderr=log,
                )
        process.tell(json.dumps(job.folder) if job.command is None else "")
        self._running[job.folder] = job, process
        self._waiters.submit(self._wait, job, process)

    def finished(self) -> list[Finished]:
        try:
            finished = self._finished.get(timeout=0.1)
        except queue.Empty:
            return []
        job, process = self._running.pop(finished.folder)
        if process.returncode is None:
            self._interpreters.append(process)
        else:
            process.close()
        # An output that is a link may lead into a resource.
        if not os.path.islink(f"{job.folder}/{WORK}/{OUTPUT}"):
            for parameter, mount in job.resources.items():
                self._copies.take_back(mount, f"{job.folder}/{WORK}/{parameter}")
        return [finished]

    def close(self) -> list[Finished]:
        processes = [process for _, process in self._running.values()] + self._interpreters
        for process in processes:
            process.kill()
        self._waiters.shutdown()
        for process in processes:
            process.close()
        last = [self._finished.get() for _ in self._running]
        return [finished for finished in last if finished.status == 0]

    def _interpreter(self, step: str) -> Process:
        while self._interpreters:
            if (process := self._interpreters.pop()).step in (None, step):
                return process
            process.close()
        package_root = __file__.rsplit("/", 3)[0]
        return Process(
            [sys.executable, "-BPc", f"import sys; sys.path.append({package_root!r}); {_SERVE}"],
            env=self._environment,
            stdout=subprocess.PIPE,
        )

    def _wait(self, job: Job, process: Process) -> None:
        start = time.monotonic()
        if process.stdout:
            reply = process.stdout.readline().split()
            status = int(reply[0]) if reply else min(process.wait(), 0) or 1
            process.step = job.step if reply[1:] == [b"1"] else None
        else:
            status = process.wait()
        self._finished.put(Finished(job.folder, status, time.monotonic() - start))
