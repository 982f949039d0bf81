"""`vinecache status`, `ls`, `gc` and `fsck`."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.disks import build, overwrite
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


def test_a_bad_bound_gets_one_line(monkeypatch):
    monkeypatch.setenv("VINECACHE_NODE_SIZE", "plenty")
    result = vinecache("status")
    assert result.returncode == 1
    assert result.stderr.startswith("vinecache: VINECACHE_NODE_SIZE: 'plenty' is not a size")
    assert result.stderr.count("\n") == 1
