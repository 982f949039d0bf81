"""Finding, starting and stopping the daemon: one for each user, host and cache folder.

Its lock and sockets are on the host's own disk, so the cache folder may be on NFS.
"""

import glob
import json
import os
import socket
import subprocess
import time
from contextlib import closing, suppress
from typing import NamedTuple

from vinecache.errors import TransientError, VinecacheError
from vinecache.naming.local import runtime_dir
from vinecache.service.control import Control
from vinecache.service.launching import python_command, python_environment
from vinecache.service.listening import LOOPBACK, Tls
from vinecache.service.wire import Ticket, read_ticket
from vinecache.settings import private_dir

_FOLDER = "daemons-1"
_PATIENCE = 30


class Options(NamedTuple):
    host: str = LOOPBACK
    port: int = 0
    tls: Tls | None = None
    status_host: str = LOOPBACK
    status_port: int = 0


class Info(NamedTuple):
    """A running daemon."""

    pid: int
    url: str
    status_url: str
    ticket: str  # The file's path.


class AlreadyRunning(VinecacheError):
    def __init__(self, cache_dir: str) -> None:
        super().__init__(f"{cache_dir}: a daemon is running already; `vinecache stop` ends it")


class Daemon(Control):
    """A connection to a running daemon."""

    def info(self) -> Info:
        return Info(*self._ask("info"))

    def stop(self) -> None:
        """Returns when it has let go of its ports and files."""
        self._ask("stop")
        try:
            self._channel.receive()
        except TimeoutError:
            raise TransientError(f"the daemon has not stopped after {_PATIENCE} s") from None


def control_path(cache_dir: str) -> str:
    return os.path.join(runtime_dir(cache_dir), "control-1.sock")


def host_file(cache_dir: str, suffix: str) -> str:
    """Where this host's daemon keeps its ticket or log."""
    folder = private_dir(os.path.join(private_dir(cache_dir), _FOLDER))
    return os.path.join(folder, f"{os.uname().nodename.replace('/', '_')}.{suffix}")


def connect(cache_dir: str) -> Daemon | None:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_PATIENCE)
    try:
        connection.connect(control_path(cache_dir))
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return Daemon(connection)


def start(cache_dir: str, options: Options) -> Info:
    """Start a daemon in the background. Returns when it serves."""
    settings = json.dumps([cache_dir, options]).encode()
    with open(host_file(cache_dir, "log"), "ab") as log:
        answer = subprocess.run(
            python_command("vinecache.service.daemon_main"),
            input=settings,
            stdout=subprocess.PIPE,
            stderr=log,
            env=python_environment(),
            cwd="/",
            start_new_session=True,
        ).stdout
    match json.loads(answer or "null"):
        case ["serving", info]:
            return Info(*info)
        case ["taken"]:
            raise AlreadyRunning(cache_dir)
        case ["failed", cause]:
            raise VinecacheError(cause)
    raise VinecacheError(f"the daemon did not start; see {log.name}")


def ensure_running(cache_dir: str) -> Info:
    """The daemon of this folder, started on loopback if none runs."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        # Another may be starting or stopping just now.
        with suppress(AlreadyRunning, TransientError):
            if (daemon := connect(cache_dir)) is None:
                return start(cache_dir, Options())
            with closing(daemon):
                return daemon.info()
        if time.monotonic() > deadline:
            raise TransientError(f"{cache_dir}: a daemon holds the lock but does not answer")
        time.sleep(0.1)


def tickets(cache_dir: str) -> list[Ticket]:
    """Those in the cache folder that can work from this host, its own first."""
    own = host_file(cache_dir, "ticket")
    found = []
    paths = glob.glob(os.path.join(glob.escape(os.path.dirname(own)), "*.ticket"))
    for path in sorted(paths, key=lambda path: (path != own, path)):
        with suppress(OSError, VinecacheError):  # Another host may run another version.
            ticket = read_ticket(path)
            # Another host's loopback is ours here, where a stranger may listen.
            if path == own or not (ticket.host == "::1" or str(ticket.host).startswith("127.")):
                found.append(ticket)
    return found
