"""Only what was declared, only for the token, and within limits."""

import os
import socket
import time
from contextlib import ExitStack, closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.procs import eventually
from tests.support.service import Service, http_request, name_of, write
from vinecache.service.protocol import MAX_BATCH, MAX_BODY

SECRET = b"top secret"
RESOURCES = ["names", "files", "digests", "listings", "batches", "deliveries", "failures"]


def test_nothing_is_told_without_the_token(service, tmp_path):
    name = service.offer(write(tmp_path, {"a": SECRET}) / "a")
    port, token = service.ticket.port, service.ticket.token
    for wrong in ({}, {"Authorization": f"Bearer {token[:-1]}"}, {"Authorization": "\xe9"}):
        for resource in [*RESOURCES, "admissions", "ping"]:
            for method in ("GET", "POST"):
                assert http_request(port, method, f"/v1/{resource}/{name}", **wrong)[0] == 401
    assert http_request(port, "GET", "/")[0] == 401
    assert http_request(port, "GET", "/healthz") == (200, b"ok\n")
    assert service.request("GET", f"/v1/files/{name}") == (200, SECRET)
    assert service.request("GET", f"/v1/files/{name}", Range="bytes=4-") == (206, SECRET[4:])
    for place in ("cmdline", "environ"):
        with open(f"/proc/{service.pid}/{place}", "rb") as stream:
            assert token.encode() not in stream.read()


def replace_file_by_link(root, elsewhere):
    (root / "d/a").unlink()
    (root / "d/a").symlink_to(elsewhere / "d/a")


def replace_file_by_hard_link(root, elsewhere):
    (root / "d/a").unlink()
    os.link(elsewhere / "d/a", root / "d/a")


def replace_file_by_fifo(root, elsewhere):
    (root / "d/a").unlink()
    os.mkfifo(root / "d/a")


def overwrite_file(root, elsewhere):
    before = (root / "d/a").stat()
    (root / "d/a").write_bytes(SECRET)
    os.utime(root / "d/a", ns=(before.st_atime_ns, before.st_mtime_ns))


def replace_directory_by_link(root, elsewhere):
    (root / "d").rename(root / "old")
    (root / "d").symlink_to(elsewhere / "d")


def replace_directory(root, elsewhere):
    (root / "d").rename(root / "old")
    (elsewhere / "d").rename(root / "d")


def replace_top_by_link(root, elsewhere):
    root.rename(root.with_name("old"))
    root.symlink_to(elsewhere)


def test_what_took_a_declared_files_place_is_not_served(service, tmp_path):
    for change in (
        *(replace_file_by_link, replace_file_by_hard_link, replace_file_by_fifo, overwrite_file),
        *(replace_directory_by_link, replace_directory, replace_top_by_link),
    ):
        data = change.__name__.encode()[-len(SECRET) :] + change.__name__.encode()
        root = write(tmp_path / change.__name__ / "tree", {"d/a": data})
        elsewhere = write(tmp_path / change.__name__ / "elsewhere", {"d/a": SECRET})
        time.sleep(0.03)  # Past the clock's tick, so that these files count as untouched.
        tree, file = service.offer(root), service.offer(root / "d/a")
        change(root, elsewhere)
        answers = [
            service.request("GET", f"/v1/files/{file}"),
            service.request("GET", f"/v1/files/{file}?tree={tree}"),
            service.request("POST", f"/v1/batches/{tree}", bytes.fromhex(file.hex)),
        ]
        for _, body in answers:
            assert SECRET not in body
            assert b"changed since it was named" in body, change.__name__


def test_files_beside_declared_ones_are_not_served(service, tmp_path):
    root = write(tmp_path, {"tree/a": b"a", "secret": SECRET}) / "tree"
    (root / "link").symlink_to("../secret")
    tree, secret = service.offer(root), name_of(SECRET)
    (root / "later").write_bytes(SECRET)
    for path in (f"files/{secret}", f"files/{secret}?tree={tree}", f"names/{secret}"):
        assert service.request("GET", f"/v1/{path}")[0] == 404
    for resource in ("batches", "listings"):
        assert (
            service.request("POST", f"/v1/{resource}/{tree}", bytes.fromhex(secret.hex))[0] == 404
        )
    assert service.request("GET", "/v1/files/../secret")[0] == 400


def test_malformed_requests_are_refused_without_harm(service, tmp_path):
    tree = service.offer(write(tmp_path / "tree", {"a": b"a"}))
    file = service.offer(tmp_path / "tree/a")
    bodies = [b"[" * 100_000, b"{}", b'{"content": 1}', b'{"kind": "x", "cause": ""}']
    bodies.append(b'{"reused": -1, "downloaded": 0, "lacked": ""}')

    @given(
        st.sampled_from(["GET", "POST", "PUT"]),
        st.sampled_from(RESOURCES),
        st.sampled_from([str(tree), str(file), "", "x", "%00", "%ff", f"{file}?tree=x"]),
        st.binary(min_size=1, max_size=70) | st.sampled_from(bodies),
        st.sampled_from(["bytes=9-", "bytes=-1", "nonsense", "bytes=0-0"]),
    )
    def check(method, resource, name, body, wanted):
        assert service.request(method, f"/v1/{resource}/{name}", body, Range=wanted)[0] < 500

    check()
    assert service.request("POST", f"/v1/batches/{tree}", bytes(MAX_BODY + 32))[0] == 413
    assert service.request("POST", f"/v1/batches/{tree}", bytes(32 * (MAX_BATCH + 1)))[0] == 400
    assert service.failures() == []
    service.fetch(tree, tmp_path / "store")


def test_a_malformed_request_does_not_log_the_token(capfd):
    with closing(Service()) as service:
        with socket.create_connection(("127.0.0.1", service.ticket.port)) as connection:
            line = f"GET / HTTP/1.1\r\nAuthorization: Bearer {service.ticket.token}\0\r\n\r\n"
            connection.sendall(line.encode())
            assert b" 400 " in connection.recv(100)
        service.remote.ping()
    assert capfd.readouterr().err == ""


def test_idle_strangers_make_room_for_nodes(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with closing(Service()) as service, ExitStack() as stack:
        assert service.request("GET", "/v1/ping")[0] == 204
        address = ("127.0.0.1", service.ticket.port)
        idle = [stack.enter_context(socket.create_connection(address, 5)) for _ in range(150)]
        assert idle[0].recv(1) == b""
        assert service.request("GET", "/v1/ping")[0] == 204
        idle[-1].settimeout(0.05)
        with pytest.raises(TimeoutError):
            idle[-1].recv(1)


def test_nodes_that_do_not_read_stall_nobody_and_leak_nothing(service, tmp_path):
    name = service.offer(write(tmp_path, {"big": bytes(32 << 20)}) / "big")
    descriptors = len(os.listdir(f"/proc/{service.pid}/fd"))
    with ExitStack() as stack:
        for _ in range(40):  # More than it has threads.
            stack.enter_context(service.remote.request("GET", f"files/{name}"))
        assert service.request("GET", f"/v1/files/{name}") == (200, bytes(32 << 20))
    eventually(lambda: len(os.listdir(f"/proc/{service.pid}/fd")) <= descriptors)
