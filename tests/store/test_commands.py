"""`vinecache status`, `ls`, `gc` and `fsck`."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.disks import build, overwrite
from tests.support.origin import Page, ScriptedOrigin
from vinecache import Namer
from vinecache.memo.results import Results
from vinecache.store.locations import node_store


def vinecache(*arguments):
    return subprocess.run(["vinecache", *arguments], capture_output=True, text=True)


def report(*arguments):
    return json.loads(vinecache(*arguments, "--json").stdout)


@pytest.fixture(params=["node", "manager"])
def side(request):
    return request.param, node_store() if request.param == "node" else Results().store


def test_status_ls_and_gc(side, tmp_path):
    label, store = side
    tree = store.add_path(build(tmp_path / "tree", {"a": b"one", "b": b"three"}))
    blob = store.add_bytes(bytes(1 << 20))
    rows = [(row["store"], row["name"], row["bytes"], row["files"]) for row in report("ls")]
    assert rows == [(label, str(blob), 1 << 20, 1), (label, str(tree), 8, 2)]
    assert str(tree) in vinecache("ls", "--store", label).stdout
    status = report("status")[label]
    assert status["entries"] == 2
    assert 1 << 20 < status["bytes"] < 2 << 20
    assert "--size needs --store" in vinecache("gc", "--size", "0").stderr and store.has(blob)
    assert report("gc", "--store", label, "--size", "0")[label]["bytes"] > 1 << 20
    assert not store.has(tree) and not store.has(blob)


def test_ls_says_where_entries_came_from(tmp_path):
    tree = build(tmp_path / "two\nlines", {"a": b"one"})
    with ScriptedOrigin(tmp_path / "origin") as origin:
        url = origin.put("/data", Page(b"two", {"ETag": '"1"'}))
        secret = url.replace("://", "://ann:SECRET@") + "?token=SECRET"
        try:
            for number, row in enumerate(report("publish", tree, secret)):
                assert vinecache("fetch", row["name"], tmp_path / str(number)).returncode == 0
        finally:
            vinecache("stop")
    node_store().add_path(build(tmp_path / "adopted", {"bin": {}, "notes": b""}))
    results = Results()
    results.record("0" * 64, "", {"out.dat": bytes(1 << 20)}, 1, "make data")
    results.close()

    shown = f"{url}?token=..."
    sources = [row["source"] for row in report("ls")]
    assert sources == ["", shown, shown, str(tree), "out.dat of make data"]
    head, *lines = vinecache("ls").stdout.splitlines()
    assert head.split() == ["STORE", "LAST", "USED", "SIZE", "FILES", "SOURCE", "NAME"]
    assert len(lines) == 5 and "(holds bin/, notes)" in lines[0] and "two\\nlines" in lines[3]
    assert subprocess.run(["grep", "-rq", "SECRET", node_store().root]).returncode == 1
    assert vinecache("fsck").returncode == 0


def test_fsck_finds_what_no_stat_can_and_repairs_only_when_asked(side, tmp_path):
    label, store = side
    tree = store.add_path(build(tmp_path / "tree", {"d": {"a": b"one"}}))
    sound = store.add_bytes(b"sound")
    assert vinecache("fsck").returncode == 0
    rotten = store.folders.objects.path(Namer().buffer(b"one"))
    overwrite(rotten, b"two", keep_time=True)
    Path(store.folders.records.directory, "stray").write_text("?")
    found = vinecache("fsck")
    assert found.returncode == 1
    assert f"{rotten}: holds other bytes" in found.stdout
    assert len(report("fsck", "--repair")[label]["problems"]) == 3
    assert vinecache("fsck").returncode == 0
    assert store.has(sound) and not store.has(tree)


def test_looking_at_a_node_creates_nothing():
    for command in ("status", "ls", "gc", "fsck"):
        assert vinecache(command, "--store", "node").returncode == 0
    assert not os.path.exists(os.environ["VINECACHE_NODE_DIR"])


def test_fsck_does_not_call_an_absent_store_sound(side):
    label, store = side
    assert vinecache("fsck", "--store", label).stdout == f"{label:<8} no store at {store.root}\n"
    store.add_bytes(b"1")
    assert vinecache("fsck", "--store", label).stdout == f"{label:<8} sound\n"


def test_a_bad_bound_gets_one_line(monkeypatch):
    monkeypatch.setenv("VINECACHE_NODE_SIZE", "plenty")
    result = vinecache("status")
    assert result.returncode == 1
    assert result.stderr.startswith("vinecache: VINECACHE_NODE_SIZE: 'plenty' is not a size")
    assert result.stderr.count("\n") == 1
