"""The status page."""

import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pytest

from tests.support.service import http_request, name_of, write
from vinecache.errors import VinecacheError
from vinecache.service.client import Remote

HOSTILE = "<img src=x onerror=\"document.title='owned'\"><script>document.write(1)<\\script>$up"


class Document(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture
def busy(service, tmp_path):
    name = service.offer(write(tmp_path, {HOSTILE: bytes(3 << 20)}) / HOSTILE)
    for _ in range(4):
        service.fetch(name, tmp_path / "store")
    service.remote.report_failure(name, VinecacheError(HOSTILE))
    service.request("GET", "/v1/ping", **{"Vinecache-Node": HOSTILE})
    service.show(9, 1, 3720, 0, 0, [(HOSTILE, f"input {HOSTILE} changed"), ("\udcff", "odd")])
    service.flush()
    return service


def assert_tells_all_as_text(source):
    page = Document(source)
    assert not page.tags & {"img", "script"}
    assert page.texts.count(HOSTILE) >= 4
    for text in ("9.0 MiB", "75%", "1 h 2 min", "90%", "3.0 MiB", f"input {HOSTILE} changed"):
        assert text in page.texts
    assert "vinecache status" in page.texts


def test_the_page_shows_savings_nodes_entries_and_misses_as_text(busy, tmp_path):
    status, body = http_request(busy.status_port, "GET", "/")
    assert status == 200
    assert_tells_all_as_text(body.decode())
    for secret in (busy.ticket.token, str(tmp_path), "://"):
        assert secret.encode() not in body


def test_folders_are_nodes_a_shared_miss_is_one_row_and_packs_are_no_entries(
    service, tmp_path, monkeypatch
):
    write(tmp_path, {"staged-pack": b"pack", "staged-buffer": b"buffer"})
    service.offer_file(name_of(b"pack"), tmp_path / "staged-pack", False, "env", is_pack=True)
    service.offer_file(name_of(b"buffer"), tmp_path / "staged-buffer", False, "buffer")
    service.flush()
    for folder in ("disk 1", "disk 2"):
        monkeypatch.setenv("VINECACHE_NODE_DIR", str(tmp_path / folder))
        service.fetch(name_of(b"pack"), tmp_path / folder, remote=Remote(service.ticket))
    source = http_request(service.status_port, "GET", "/")[1].decode()
    texts, host = Document(source).texts, os.uname().nodename
    assert texts[texts.index("Nodes") + 1] == "3"  # The fixture's ping gave no host or folder.
    assert f"{host}:disk 1" in texts
    assert texts[texts.index("Largest entries") + 1] == "1" and "buffer" in texts
    assert texts.count("env/ (packed)") == 1 and f"{host}:disk 1, {host}:disk 2" in texts
    assert "staged" not in source and str(tmp_path) not in source


def test_the_page_is_not_given_to_other_sites_and_its_port_serves_no_data(busy):
    assert http_request(busy.status_port, "GET", "/", Host="rebound.example:80")[0] == 403
    assert http_request(busy.status_port, "GET", "/", Host="localhost:8000")[0] == 200
    assert http_request(busy.status_port, "GET", "/v1/ping")[0] == 404


@pytest.mark.system
def test_the_page_is_not_given_to_other_users(service):
    program = (
        "import http.client, encodings.idna, os, sys; os.setuid(65534)\n"
        "c = http.client.HTTPConnection('127.0.0.1', int(sys.argv[1])); c.request('GET', '/')\n"
        "print(c.getresponse().status)"
    )
    command = [sys.executable, "-c", program, str(service.status_port)]
    assert subprocess.check_output(command) == b"403\n"


@pytest.mark.system
def test_chromium_shows_the_same_and_runs_nothing(busy, tmp_path):
    command = [
        shutil.which("chromium") or "chromium",
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        f"--user-data-dir={tmp_path / 'profile'}",
        *("--dump-dom", f"http://127.0.0.1:{busy.status_port}/"),
    ]
    assert_tells_all_as_text(subprocess.check_output(command, text=True, timeout=120))
