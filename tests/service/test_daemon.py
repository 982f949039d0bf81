"""The daemon and its commands, as a user runs them."""

import json
import os
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.origin import Page, ScriptedOrigin
from tests.support.procs import eventually, is_alive
from tests.support.service import certificate, http_request, name_of, write
from vinecache.service.daemon import ensure_running


def run(*arguments, fails=None):
    done = subprocess.run(["vinecache", *map(str, arguments)], capture_output=True, text=True)
    if fails is None:
        assert done.returncode == 0, done.stderr
    else:
        assert done.returncode == 1
        (line,) = done.stderr.splitlines()
        assert fails in line
    return done.stdout


def publish(*arguments):
    return run("publish", *arguments).split()[0]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, private_folders):
    folder = tmp_path / ("too long for a socket é " * 6)
    monkeypatch.setenv("VINECACHE_DIR", str(folder))
    monkeypatch.chdir(tmp_path)
    yield folder
    run("stop")


def test_it_serves_on_loopback_alone_until_it_is_stopped():
    info = json.loads(run("serve", "--detach", "--json"))
    assert {urlsplit(info[key]).hostname for key in ("url", "status_url")} == {"127.0.0.1"}
    assert stat.S_IMODE(os.stat(info["ticket"]).st_mode) == 0o600
    assert http_request(urlsplit(info["url"]).port, "GET", "/healthz")[0] == 200
    assert b"Transfers saved" in http_request(urlsplit(info["status_url"]).port, "GET", "/")[1]
    run("serve", "--detach", fails="running already")
    run("stop")
    assert not os.path.exists(info["ticket"])
    run("serve", "--detach", "--port", urlsplit(info["url"]).port)
    eventually(lambda: not is_alive(info["pid"]))


def test_in_the_foreground_a_signal_stops_it_cleanly():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(["vinecache", "serve", "--json"], **pipes) as process:
        info = json.loads(process.stdout.readline())
        with socket.create_connection(("127.0.0.1", urlsplit(info["url"]).port)):
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), process.stderr.read()) == (0, b"")
    assert not os.path.exists(info["ticket"])


def test_many_starts_give_one_daemon_also_after_a_kill(cache):
    killed = ensure_running(str(cache)).pid
    os.kill(killed, signal.SIGKILL)
    eventually(lambda: not is_alive(killed))
    with ThreadPoolExecutor(3) as pool:
        (info,) = set(pool.map(ensure_running, [str(cache)] * 3))
    assert is_alive(info.pid)


def test_a_start_that_fails_says_why(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run("serve", "--detach", "--port", taken.getsockname()[1], fails="in use")
    write(tmp_path, {"junk": b"junk"})
    run("serve", "--detach", "--tls-key", "junk", "--tls-cert", "junk", fails="not a PEM")


def test_a_script_gets_what_was_published_and_moves_it_once(tmp_path):
    key, cert = certificate(tmp_path)
    info = json.loads(run("serve", "--detach", "--json", "--tls-key", key, "--tls-cert", cert))
    write(tmp_path / "my é", {"a": bytes(100_000), "d/b": b"b"})
    name = publish("my é")
    Path(info["ticket"]).with_name("other-host.ticket").write_text('{"version": 2}')
    run("fetch", name, "one")
    Path("one/a").write_bytes(b"the copy is the user's own")
    run("fetch", name, "two/", "--link")
    assert Path("two/a").read_bytes() == bytes(100_000)
    text = http_request(urlsplit(info["status_url"]).port, "GET", "/metrics")[1].decode()
    families = text_string_to_metric_families(text)
    metrics = {sample.name: sample.value for family in families for sample in family.samples}
    assert 100_001 < metrics["vinecache_served_bytes_total"] < 101_000
    assert metrics["vinecache_reused_bytes_total"] == 100_001
    run("stop")
    run("fetch", name, "three")
    assert Path("three/d/b").read_bytes() == b"b"


def test_a_destination_is_replaced_only_when_asked_and_only_on_success(tmp_path):
    write(tmp_path, {"file": b"new", "tree/a": b"a", "mine": b"mine", "folder/mine": b"mine"})
    file, tree = (record["name"] for record in json.loads(run("publish", "--json", "file", "tree")))
    Path("dangling").symlink_to("nowhere")
    for taken in ("mine", "folder", "dangling"):
        run("fetch", file, taken, fails=f"{taken}: exists already")
    run("fetch", file, "folder", "--force", fails="is a directory")
    run("fetch", tree, ".", "--force", fails="path to create")
    run("fetch", tree, tmp_path, "--force", fails="working directory")
    run("fetch", name_of(b"unknown"), "mine", "--force", fails="not offered")
    assert Path("mine").read_bytes() == Path("folder/mine").read_bytes() == b"mine"
    run("fetch", file, "mine", "--force")
    run("fetch", tree, "folder", "--force")
    assert (Path("mine").read_bytes(), os.listdir("folder")) == (b"new", ["a"])
    assert not list(tmp_path.glob(".vinecache-*"))


def test_bad_input_gets_one_line(tmp_path, cache):
    name = name_of(b"old")
    write(tmp_path, {"file": b"old", "ticket": b"[" * 50_000})
    run("publish", "file", "absent", fails="absent: No such file")
    run("fetch", name, "out", fails="no daemon is known")
    run("fetch", "nonsense", "out", fails="not a cachename")
    run("fetch", name, "out", "--ticket", "ticket", fails="ticket: not a ticket")
    publish("file")
    run("fetch", name, "absent/out", fails="absent/out: No such file")
    Path("file").write_bytes(b"new")
    run("fetch", name, "out", fails="file: changed since it was named")
    run("publish", "--remove", "./file")
    run("publish", "--remove", "file", fails="is not published")
    publish("file")
    run("publish", "--remove", "absent", "file", fails="absent: is not published")
    run("publish", "--remove", "file", fails="is not published")
    assert not Path("out").exists()


def test_urls_are_published_by_name_and_their_secrets_are_not_shown(tmp_path, cache):
    (tmp_path / "origin").mkdir()
    with ScriptedOrigin(tmp_path / "origin") as origin:
        run("publish", origin.put("/bare", Page(b"bare", {})), fails="--checksum")
        url = origin.put("/data", Page(b"data", {"ETag": '"1"'})).replace("//", "//me:hunter2@")
        printed = run("publish", url)
        run("fetch", printed.split()[0], "out")
    assert Path("out").read_bytes() == b"data"
    page = http_request(urlsplit(ensure_running(str(cache)).status_url).port, "GET", "/")[1]
    assert b"/data" in page
    assert "hunter2" not in printed + page.decode()


def test_the_node_store_stays_within_its_bound(tmp_path, monkeypatch):
    monkeypatch.setenv("VINECACHE_NODE_SIZE", "250K")
    files = {"a": os.urandom(100_000), "b": os.urandom(100_000), "huge": os.urandom(400_000)}
    write(tmp_path, files)
    for line in run("publish", *files).splitlines():
        name, source = line.split()
        run("fetch", name, f"{source}.out")
        assert Path(f"{source}.out").read_bytes() == files[source]
    held = [path for path in Path(os.environ["VINECACHE_NODE_DIR"]).rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in held) <= 250 * 1024
