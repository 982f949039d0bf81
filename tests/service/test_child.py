"""The manager's service: its life, its reports, and fan-out."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.support.procs import eventually, is_alive
from tests.support.service import Service, name_of, write
from vinecache.errors import ChangedError, TransientError, VinecacheError
from vinecache.service.admission import Gate
from vinecache.service.client import Crowded
from vinecache.service.protocol import LARGE

PARENT = """
import os, sys
from vinecache.service.child import ChildService
service = ChildService(host="127.0.0.1", ports=None, manager_port=1, tls=None, status_port=None)
service.flush()
print(service._process.pid, flush=True)
os.fork()
sys.stdin.read()
"""


def test_it_dies_with_its_parent_even_if_a_fork_lives_on(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('shadowed')")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-Pc", PARENT], cwd=tmp_path, **pipes) as parent:
        child = int(parent.stdout.readline())
        assert is_alive(child)
        parent.kill()
        eventually(lambda: not is_alive(child))


def test_it_inherits_no_descriptor_and_ignores_ctrl_c():
    reading, writing = os.pipe()
    os.set_inheritable(writing, True)
    with closing(Service()) as service, open(reading, "rb") as pipe:
        os.close(writing)
        assert pipe.read() == b""
        service.flush()
        os.kill(service.pid, signal.SIGINT)
        assert service.request("GET", "/v1/ping")[0] == 204
    assert not service.alive


def test_it_takes_the_first_free_port_or_says_why_not():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(VinecacheError, match=f"port {port} .* in use"):
            Service(ports=(port, port))
        with closing(Service(ports=(port, port + 50))) as service:
            assert port < service.ticket.port <= port + 50


def test_a_service_that_is_down_is_a_transient_error_and_its_counters_remain(service, tmp_path):
    name = service.offer(write(tmp_path, {"a": b"12345"}) / "a")
    service.fetch(name, tmp_path / "store")
    os.kill(service.pid, signal.SIGKILL)
    eventually(lambda: not service.alive)
    with pytest.raises(TransientError, match=f"cannot reach .* port {service.ticket.port}"):
        service.fetch(name, tmp_path / "other")
    with pytest.raises(TransientError):
        service.flush()
    assert service.fetch(name, tmp_path / "store") == 0
    service.close()
    assert service.counters() == (5, 0, 0)


def test_a_service_that_hangs_is_a_transient_error(service, monkeypatch):
    monkeypatch.setattr("vinecache.service.client._ANSWER_SECONDS", 0.1)
    os.kill(service.pid, signal.SIGSTOP)
    with pytest.raises(TransientError, match="no answer"):
        service.remote.report_reuse(name_of(b""), 0)


def test_failures_reach_the_manager_once_and_by_kind(service):
    name = name_of(b"x").with_executable(True)
    errors = [ChangedError("a"), VinecacheError("é\n"), TransientError("c"), Crowded("d" * 5000)]
    for error in errors:
        service.remote.report_failure(name, error)
    assert service.failures() == [
        (name, "changed", "a"),
        (name, "permanent", "é\\n"),
        (name, "transient", "c"),
        (name, "crowded", "d" * 1000),
    ]
    assert service.failures() == []


def test_two_digests_under_one_name_are_a_warning_and_a_metric(service, caplog):
    name = name_of(b"x")._replace(kind="task")
    assert service.remote.digest_of(name) is None
    for data in (b"one", b"one", b"two"):
        assert (service.failures(), caplog.text) == ([], "")
        service.remote.report_digest(name, name_of(data))
    assert service.failures() == []
    assert f"{name} is not deterministic" in caplog.text
    assert service.remote.digest_of(name) == name_of(b"one")
    assert b"vinecache_digest_conflicts_total 1.0" in service.request("GET", "/metrics")[1]


def test_a_url_that_is_also_used_as_a_program_has_a_digest_for_each_mode(service):
    name, content = name_of(b"x", "sha256")._replace(kind="url"), name_of(b"x")
    pairs = [(name, content), (name.with_executable(True), content.with_executable(True))]
    for pair in pairs:
        service.remote.report_digest(*pair)
    assert [(name, service.remote.digest_of(name)) for name, _ in pairs] == pairs


def test_a_large_file_goes_to_one_node_at_a_time(service, tmp_path):
    name = service.offer(write(tmp_path, {"big": bytes(LARGE)}) / "big", fan_out=True)
    third_asks = f"admissions/{name}?store=third&worker="
    with ExitStack() as waiting:
        with service.remote.admitted(name, "first"), service.remote.admitted(name, "first"):
            third = waiting.enter_context(service.remote.request("POST", third_asks + "1", b""))
            assert third.line() == b"wait\n"
        assert third.line() == b"crowded\n"
    assert service.fetch(name, tmp_path / "third") == LARGE
    with pytest.raises(Crowded):  # It was sent here before a peer had the file.
        service.fetch(name, tmp_path / "late")
    assert service.fetch(name, tmp_path / "late") == LARGE
    for worker, verdict in (("2", b"crowded\n"), ("1", b"admitted\n")):
        with service.remote.request("POST", third_asks + worker, b"") as reply:
            assert reply.line() == verdict


def test_a_suspended_node_does_not_hold_the_others_up_for_ever():
    async def verdicts():
        gate = Gate(tree=False, turn_seconds=0.01)
        with gate.admitted("suspended"):
            before = gate.decide("second", "")
            await gate.turn_ended.wait()
            after = gate.decide("second", "")
            with gate.admitted("second"):
                return before, after, gate.decide("third", "")

    assert asyncio.run(verdicts()) == ("wait", "admitted", "wait")


def test_a_cold_tree_goes_to_one_node_but_an_edit_to_all(service, tmp_path):
    root = write(tmp_path / "tree", {"big": bytes(LARGE + 1), "small": b"1"})
    name = service.offer(root)
    service.fetch(name, tmp_path / "warm")
    (root / "small").write_bytes(b"2")
    name = service.offer(root, fan_out=True)
    with service.remote.admitted(name, "fails"), pytest.raises(Crowded):
        service.fetch(name, tmp_path / "second")

    def is_served(store):
        try:
            return service.fetch(name, tmp_path / store) > 0
        except Crowded:
            return False

    eventually(lambda: is_served("second"))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(is_served, ["third", "warm"])) == [False, True]
