"""Random kills and other faults give a right result or a clear failure, and the next run is clean.

VINECACHE_TEST_KILLS=200 pytest -s tests/worker/test_faults.py     # the long form
"""

import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.disks import Link, build, small_disk
from tests.support.origin import Page, ScriptedOrigin
from tests.support.procs import children_of, eventually, family, is_alive
from vinecache.store.fsck import fsck
from vinecache.store.store import Store

KILLS = int(os.environ.get("VINECACHE_TEST_KILLS", "7"))
VERSIONS = 6
VICTIMS = ("hook", "handler", "vine_worker", "supervisor", "launcher", "service", "manager")
pytestmark = pytest.mark.timeout(180 + 10 * KILLS)


class Relay:
    """Stands between workers and the service. It is slow, so that faults hit mid-transfer."""

    def __init__(self, port_file):
        self._port_file = port_file
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.cuts_due = self.cuts = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(("127.0.0.1", int(self._port_file.read_text())))
                except (OSError, ValueError):
                    near.close()
                    continue
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                if len(data) > 10_000 and self.cuts < self.cuts_due:
                    self.cuts += 1
                    sink.sendall(data[:5000])
                    break
                sink.sendall(data)
                time.sleep(len(data) / 2e7)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def command_line(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


class Pool:
    """A manager and two workers on one node. Whatever has ended is started again."""

    def __init__(self, folder, node, stack):
        self.folder, self.node, self.random = folder, node, random.Random(KILLS)
        origin = stack.enter_context(ScriptedOrigin(folder))
        for number in range(VERSIONS):
            tree = {
                f"d{d}": {f"f{f}": b"%d %d %d" % (d, f, number * (f < 5)) * 50 for f in range(20)}
                for d in range(8)
            }
            tree["d0"]["large"] = self.random.randbytes(1 << 20)
            file, body = self.random.randbytes(2 << 20), self.random.randbytes(1 << 19)
            content = {"file": file, "url": body, "tree": {**tree, "link": Link(b"d1/f1")}}
            build(folder / str(number), content)
            page = Page(body, {"ETag": f'"{number}"'}, cut_after=300_000)
            self.url = origin.put(f"/{number}", page).removesuffix(str(number))
        self.relay = Relay(folder / "service-port")
        stack.callback(self.relay.close)
        # Bound but not listening: this reserves the port, and still lets each manager take it.
        self._reserved = stack.enter_context(socket.socket())
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        self.log = stack.enter_context((folder / "output").open("ab"))
        self.manager, self.workers, self.seen = None, [None, None], set()
        stack.callback(self.stop)

    def start_manager(self, versions):
        program = Path(__file__).with_name("fault_manager.py")
        words = [program, self.folder, self.url, self.port, self.relay.port, *versions]
        command = [sys.executable, *map(str, words)]
        self.manager = subprocess.Popen(command, stdout=self.log, stderr=self.log)

    def revive_workers(self):
        environment = {"VINECACHE_NODE_DIR": str(self.node), "VINECACHE_NODE_SIZE": "9M"}
        for number, worker in enumerate(self.workers):
            if not worker or worker.poll() is not None:
                flags = ["--cores=1", "--max-backoff=1", f"--workspace={self.node}/w{number}"]
                self.workers[number] = subprocess.Popen(
                    ["vinecache-worker", *flags, "127.0.0.1", str(self.port)],
                    env={**os.environ, **environment},
                    stdout=self.log,
                    stderr=self.log,
                )

    def find(self, victim):
        if not self.manager or self.manager.poll() is not None:
            self.start_manager(self.random.sample(range(VERSIONS), VERSIONS))
        self.revive_workers()
        launcher = self.random.choice(self.workers).pid
        members = family(launcher)
        self.seen.update(members, children_of(self.manager.pid))
        hooks = [pid for pid in members if b"hook.py" in command_line(pid)]
        if not hooks:  # Only a worker that is receiving something is worth disturbing.
            return []
        supervisors = list(children_of(launcher))
        below = [pid for supervisor in supervisors for pid in children_of(supervisor)]
        return {
            "manager": [self.manager.pid],
            "service": list(children_of(self.manager.pid)),
            "launcher": [launcher],
            "supervisor": supervisors,
            "vine_worker": [pid for pid in below if members.get(pid) == "vine_worker"],
            "handler": [pid for pid in below if members.get(pid) != "vine_worker"][-1:],
            "hook": hooks,
        }[victim]

    def kill(self, victim):
        pids = eventually(lambda: self.find(victim), 120)
        time.sleep(self.random.uniform(0, 0.04))
        try:
            os.kill(self.random.choice(pids), signal.SIGKILL)
        except ProcessLookupError:
            return False
        return True

    def stop(self):
        for process in filter(None, [self.manager, *self.workers]):
            self.seen.update(family(process.pid))
            process.terminate()
            process.wait(60)

    def verdicts(self):
        path = self.folder / "verdicts"
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        return Counter(lines)


def fill(disk, leaving):
    status = os.statvfs(disk)
    with suppress(OSError), open(disk / "filler", "wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, max(1, status.f_bavail * status.f_frsize - leaving))


def endure(folder, node, fills_disk):
    with ExitStack() as stack:
        pool, kills = Pool(folder, node, stack), Counter()
        while kills.total() < KILLS:
            victim = min(pool.random.sample(VICTIMS, len(VICTIMS)), key=kills.__getitem__)
            pool.relay.cuts_due = pool.relay.cuts + pool.random.randrange(2)
            kills[victim] += pool.kill(victim)
            if fills_disk and kills.total() % 3 == 0:
                fill(node, leaving=pool.random.randrange(1 << 20))
                time.sleep(pool.random.uniform(0, 1))
                (node / "filler").unlink(missing_ok=True)
        pool.stop()
        during = pool.verdicts()
        print(f"kills {dict(kills)}, cut connections {pool.relay.cuts}, tasks {dict(during)}")
        assert [verdict for verdict in during if verdict.startswith("wrong")] == []

        pool.relay.cuts_due = 0
        pool.start_manager(range(VERSIONS))
        pool.revive_workers()
        assert pool.manager.wait(150) == 0
        pool.stop()
        assert pool.verdicts() == {"right": 2 * VERSIONS}
        eventually(lambda: not any(map(is_alive, pool.seen)))
    store = Store(node / "store")
    assert fsck(store, repair=False) == []
    assert store.folders.records.by_last_use()
    assert list(store.folders.scratch.contents()) == []
    assert sorted(os.listdir(node)) == ["runs-v1", "store"]
    assert os.listdir(node / "runs-v1") == []
    assert "Traceback" not in (folder / "output").read_text()


@pytest.mark.slow
def test_kills_and_dropped_connections(tmp_path):
    endure(tmp_path, tmp_path / "node", fills_disk=False)


@pytest.mark.system
def test_kills_and_dropped_connections_on_a_disk_that_keeps_filling(tmp_path):
    with small_disk(tmp_path / "node", "200m") as node:
        endure(tmp_path, node, fills_disk=True)
