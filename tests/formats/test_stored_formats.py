"""What an earlier release stored still opens, whole.

Each archive here was written by the release that introduced its formats, and is never made again.
For a new format, add one: `python -m tests.formats.test_stored_formats tests/formats/v2.tar.gz`.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.disks import Link, Program, build
from tests.support.project import Project, counts
from vinecache import Cachename, Namer
from vinecache.memo.results import Results
from vinecache.store.fsck import fsck
from vinecache.store.store import Store

LARGE = b"too long to lie in a record\n" * 1000
TREE = {"data": LARGE, "café": {"run": Program(b"#!/bin/sh\n"), "go": Link(b"run")}, "empty": {}}
URL = Cachename("url", "etag", "1" * 64)
KEY = "2" * 64
BOOKS = {"books/one.txt": "one word more", "books/two.txt": "two"}


def pipeline(top):
    project = Project(top / "project")
    built = project.pipeline(cache_dir=top / "cache")
    built.step("count", "wc -w < text > out", each={"text": "books"})
    built.step("total", "cat counts/* | paste -sd+ - > out", all={"counts": "count"})
    return project, built


def fill(top):
    tree = build(top / "tree", TREE)
    store = Store(top / "node")
    store.add_path(tree)
    store.alias(URL, store.add_bytes(b"downloaded"))
    results = Results(top / "cache")
    results.record(KEY, LARGE.decode(), {"small": b"x", "large": LARGE, "tree": tree}, 1.5, "make")
    results.close()
    project, built = pipeline(top)
    project.write(BOOKS)
    built.run()


@pytest.fixture(params=["v1.tar.gz"])
def top(request, tmp_path):
    archive = Path(__file__).with_name(request.param)
    subprocess.run(["tar", "xpf", archive, "--no-same-owner", "-C", tmp_path], check=True)
    return tmp_path


def test_a_nodes_store_opens(top):
    store, tree = Store(top / "node"), Namer().path(build(top / "expected", TREE))
    store.materialise(tree, top / "copy", private=True)
    assert Namer().path(top / "copy") == tree
    assert store.read_bytes(URL) == b"downloaded"
    assert fsck(store, repair=False) == []


def test_a_recorded_result_opens(top):
    results = Results(top / "cache")
    result = results.lookup(KEY)
    assert (result.stdout, result.seconds, result.label) == (LARGE.decode(), 1.5, "make")
    assert [results.read(result.outputs[name]) for name in ("small", "large")] == [b"x", LARGE]
    results.restore(result.outputs["tree"], top / "copy")
    assert Namer().path(top / "copy") == Namer().path(build(top / "expected", TREE))
    assert results.check() == []


def test_a_pipeline_has_nothing_to_run(top):
    project, built = pipeline(top)
    assert counts(built.run()) == {"count": (0, 2, 0, 0), "total": (0, 1, 0, 0)}
    assert project.results()["total"] == "3+1"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder))
        # The index and the history of runs are about one machine, and disposable.
        anonymous = ["--owner=0", "--group=0", "--exclude=index-*", "--exclude=runs-*"]
        parts = ["node", "cache", "project"]
        subprocess.run(["tar", "czf", sys.argv[1], *anonymous, "-C", folder, *parts], check=True)
