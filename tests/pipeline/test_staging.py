"""Copies of inputs are cheap, and one that is used again is exactly what its name says."""

import os
import shutil
import tempfile

import pytest

from tests.support.project import Inventory
from vinecache.pipeline import Pipeline, shelf

ROWS = {name: name.encode() * (1 << 19) for name in "abc"}
DESCRIBE = "cd all; stat -c '%n %A' . *; cksum *; cd .."


@pytest.fixture
def kept(tmp_path):
    return tmp_path / f"vinecache-inputs-{os.geteuid()}"


def describe(project, source, then="true", name="pipeline"):
    pipeline = Pipeline(name, project.root, results=name)
    pipeline.source("rows", source)
    pipeline.step("all", f"({DESCRIBE}) > out; {then}", all={"all": "rows"})
    assert pipeline.run(force=["all"]).ok
    return (project.root / name / "all").read_text()


def test_an_aggregate_copies_only_what_changed(project):
    source = Inventory(dict(ROWS))
    describe(project, source)
    source.rows = {"a": ROWS["a"], "b": b"edited", "d": b"new"}
    source.batches.clear()
    found = describe(project, source)
    assert source.batches == [3, 2]  # All are named, and two are copied.
    assert found == describe(project, source, name="fresh")


@pytest.mark.parametrize(
    "damage",
    [
        "touch -r all/a was; printf z 1<> all/a; touch -r was all/a",
        "mv all/a t; mv all/b all/a; mv t all/b",
        "rm all/a; mkdir all/a; touch all/extra",
        "chmod +x all/a",
        "chmod 500 all",
        'rm -r all; ln -s "BOOKS" all',
    ],
)
def test_what_a_step_did_to_its_inputs_reaches_no_later_job(project, damage):
    source = Inventory(ROWS)
    first = describe(project, source, damage.replace("BOOKS", str(project.root / "books")))
    assert describe(project, source) == first
    assert sorted(os.listdir(project.root / "books")) == ["a.txt", "b.txt"]


def test_a_change_deep_in_a_directory_result_is_noticed(project):
    pipeline = project.pipeline()
    command = "mkdir -p out/sub; cp text out/sub/text; head -c 600000 /dev/zero > out/zeros"
    pipeline.step("tree", command, each={"text": "books"})
    command = "cat t/*/sub/text > out; printf X 1<> t/a.txt/sub/text"
    pipeline.step("all", command, all={"t": "tree"})
    for _ in range(2):
        pipeline.run(force=["all"])
        assert (project.root / "results/all").read_text() == "oneone two"


def test_kept_copies_are_private_bounded_and_disposable(project, kept, monkeypatch):
    source = Inventory(ROWS)
    first = describe(project, source)
    assert kept.stat().st_mode & 0o077 == 0
    [entries] = kept.glob("*/entries")
    entries.write_bytes(b"torn")
    assert describe(project, source) == first
    [before] = os.listdir(kept)
    monkeypatch.setattr(shelf, "SHARE", (2 << 20) / shutil.disk_usage(kept).free)
    describe(project, source, name="other")
    [after] = os.listdir(kept)
    assert after != before


def test_what_every_job_reads_is_fetched_once(project):
    source = Inventory(ROWS)
    project.write({"books/c.txt": "3", "books/d.txt": "4"})
    pipeline = project.pipeline()
    pipeline.source("rows", source)
    pipeline.step("s", "cat all/* | wc -c > out", each={"text": "books"}, all={"all": "rows"})
    pipeline.run()
    assert source.batches == [3, 3]  # To name them, and to copy them.
    assert list(project.results().values()) == [str(3 << 19)] * 4


def test_a_sparse_input_stays_sparse(project):
    with open(project.root / "books/a.txt", "r+b") as stream:
        stream.seek(8 << 20)
        stream.write(b"middle")
        stream.truncate(16 << 20)
    pipeline = project.pipeline()
    pipeline.step("s", "(stat -c %b text; tr -d '\\0' < text) > out", each={"text": "books"})
    pipeline.run()
    blocks, text = project.results()["s/a.txt"].split()
    assert int(blocks) * 512 < 1 << 20 and text == "onemiddle"


def test_a_resource_written_through_a_mapping_reaches_no_other_job(project, monkeypatch):
    def spoil(text, model):
        import mmap

        with open(model, "r+b") as stream, mmap.mmap(stream.fileno(), 0) as view:
            seen, view[:4] = view[:4], b"bad!"
        return seen

    project.write({"model": "good" + " " * shelf.WORTH_KEEPING})
    pipeline = project.counting(spoil, resources=["model"])
    pipeline.resource("model", path="model")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:  # There it moves no time.
        monkeypatch.setattr(tempfile, "tempdir", memory)
        pipeline.run(jobs=1)
    assert project.results()["count/b.txt"] == "good"


@pytest.mark.parametrize("size", [4, shelf.WORTH_KEEPING])
@pytest.mark.parametrize(
    "damage", ["cp -p alt ref", "touch -r ref was; printf B 1<> ref; touch -r was ref"]
)
def test_a_resource_altered_under_its_old_time_reaches_no_other_job(project, damage, size):
    project.write({"ref": "A" * size, "alt": "B" * size})
    pipeline = project.counting(f"head -c 4 ref > out; {damage}", resources=["ref", "alt"])
    pipeline.resource("ref", path="ref")
    pipeline.resource("alt", path="alt")
    pipeline.run(jobs=1)
    assert project.results()["count/b.txt"] == "AAAA"


def test_a_large_resource_that_is_left_alone_is_copied_once(project):
    project.write({"ref": "A" * shelf.WORTH_KEEPING})
    pipeline = project.counting("stat -c '%i %y' ref > out", resources=["ref"])
    pipeline.resource("ref", path="ref")
    pipeline.run(jobs=1)
    assert project.results()["count/a.txt"] == project.results()["count/b.txt"]
