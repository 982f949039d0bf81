"""Running jobs on TaskVine workers.

A job's folder travels as one tar each way, since TaskVine mangles some names in directories.
"""

import logging
import os
import shlex
import socket
import sys
import tarfile
import time
from typing import Any

from vinecache.errors import VinecacheError
from vinecache.pipeline import sandbox, shell
from vinecache.pipeline.jobs import FIXED, INHERITED, LOG, WORK, Finished, Job
from vinecache.pipeline.model import OUTPUT

log = logging.getLogger("vinecache")

_CALL = "import os, sys; from vinecache.pipeline.call import call; sys.exit(call(os.getcwd()))"


class VineRunner:
    def __init__(self, scratch: str, port: int, cache_dir: str) -> None:
        try:
            import vinecache.taskvine as vine
        except ImportError as error:
            raise VinecacheError(f"running on a port needs TaskVine: {error}") from None
        self._vine: Any = vine
        self._scratch = scratch
        try:
            socket.create_server(("", port)).close()  # TaskVine would not tell the cause.
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise VinecacheError(f"cannot listen on port {port}: {cause}") from None
        self._manager = self._vine.Manager(
            port, run_info_path=f"{scratch}/vine", cache_dir=cache_dir, memoize=False
        )
        log.warning(
            "waiting for workers; start them with: vinecache-worker %s %d",
            socket.gethostname(),
            self._manager.port,
        )
        self._resources: dict[str, Any] = {}
        self._running: dict[int, tuple[str, list[Any]]] = {}

    @property
    def capacity(self) -> int:
        return 8 + 2 * int(self._manager.stats.total_cores)

    def provide(self, job: Job) -> None:
        for mount in job.resources.values():
            if mount.name not in self._resources:
                copy = f"{self._scratch}/resource-{os.urandom(8).hex()}"
                sandbox.copy_checked(mount.path, copy, mount.name)
                self._resources[mount.name] = self._manager.declare_file(copy, cache="workflow")
        for name, script in (("outer.sh", _outer_script(job)), ("inner.sh", _inner_script(job))):
            with open(f"{job.folder}/{name}", "wb") as stream:
                stream.write(os.fsencode(script))
        names = os.listdir(job.folder)
        with tarfile.open(f"{job.folder}/in.tar", "w", format=tarfile.GNU_FORMAT) as tar:
            for name in names:
                tar.add(f"{job.folder}/{name}", name)
        for entry in list(os.scandir(f"{job.folder}/{WORK}")):
            if entry.is_file():  # An aggregate's directory may be kept for its next job.
                os.unlink(entry)

    def start(self, job: Job) -> None:
        task = self._vine.Task("tar -xmof in.tar && . ./outer.sh")
        task.set_cores(1)
        files = [self._manager.declare_file(f"{job.folder}/{n}") for n in ("in.tar", "out.tar")]
        task.add_input(files[0], "in.tar")
        task.add_output(files[1], "out.tar")
        for index, mount in enumerate(job.resources.values()):
            task.add_input(self._resources[mount.name], f"resource{index}")
        self._running[self._manager.submit(task)] = job.folder, files

    def finished(self) -> list[Finished]:
        task = self._manager.wait(1)
        if not task:
            return []
        folder, files = self._running.pop(task.id)
        for file in files:
            self._manager.undeclare_file(file)
        try:
            with tarfile.open(f"{folder}/out.tar") as tar:
                tar.extractall(folder, filter="tar")
            with open(f"{folder}/status") as stream:
                status = int(stream.read())
        except (OSError, ValueError, tarfile.TarError):
            with open(f"{folder}/{LOG}", "w") as stream:
                said = " ".join((task.std_output or "").split())
                stream.write(f"TaskVine reports {task.result}: {said}")
            status = 255  # Never the status that settles an entity.
        return [Finished(folder, status, task.get_metric("time_workers_execute_last") / 1e6)]

    def close(self) -> list[Finished]:
        last: list[Finished] = []
        deadline = time.monotonic() + 2
        while self._running and time.monotonic() < deadline and (more := self.finished()):
            last += more
        self._manager.__exit__(None, None, None)
        return [finished for finished in last if finished.status == 0]


def _outer_script(job: Job) -> str:
    # Workers link one cached copy into every sandbox, so a step gets a copy of its own.
    copies = "".join(
        f"cp -RH resource{index} {shlex.quote(f'{WORK}/{parameter}')}\n"
        for index, parameter in enumerate(job.resources)
    )
    if copies:
        copies += f"chmod -R u+w {WORK}\n"
    inherited = " ".join(f'${{{name}+"{name}=${name}"}}' for name in INHERITED)
    output = f"{WORK}/{OUTPUT}"
    return f"""set -e
{copies}status=0
env -i {inherited} /bin/sh inner.sh >> {LOG} 2>&1 < /dev/null || status=$?
echo $status > status
set -- status {LOG}
if [ -e {shell.FAULT} ]; then set -- "$@" {shell.FAULT}
elif [ $status = 0 ] && [ -e {output} ]; then
    if [ -L {output} ]; then cp -RH {output} copy; rm {output}; mv copy {output}; fi
    set -- "$@" {output}
fi
exec tar -cf out.tar "$@"
"""


def _inner_script(job: Job) -> str:
    """Values are in a file, where no list of processes shows them."""
    variables = {**FIXED, **job.variables}
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    if job.command is None:
        ours = shlex.quote(sys.executable)
        lines.append(f"if [ -x {ours} ]; then set -- {ours}; else set -- python3; fi")
        lines.append(f'exec "$1" -BPc {shlex.quote(_CALL)}')
    else:
        lacking = f'echo "$(uname -n): {shell.NEEDS_BASH}"; exit 127'
        lines.insert(0, f'set -- "$(command -v bash)"; [ "$1" ] || {{ {lacking}; }}')
        lines.append(f'cd {WORK} && echo | "$1" {shlex.join(shell.arguments(job.command))}')
    return "\n".join(lines) + "\n"
