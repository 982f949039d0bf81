import os
import shutil
import subprocess
import sys

import pytest

from tests.support.project import EXAMPLE, Project, counts
from vinecache import Namer, VinecacheError
from vinecache.pipeline import PipelineError, load

BOTH = {"count/a.txt": "1", "count/b.txt": "2", "total": "1+2"}


def test_edited_and_deleted_results_are_repaired_without_running(project):
    pipeline = project.counting()
    pipeline.step("big", "seq 100000 > out")
    pipeline.run()
    before = project.results()
    project.write({"results/count/a.txt": "9\n", "results/big": "spoilt"})
    (project.root / "results/total").unlink()
    assert not pipeline.run().work and project.results() == before
    shutil.rmtree(project.root / "results")
    assert not pipeline.run().work and project.results() == before
    info = (project.root / "results/big").stat()
    assert info.st_nlink == 1 and info.st_mode & 0o200


def test_results_that_are_right_are_not_touched(project):
    pipeline = project.counting()
    pipeline.run()
    before = (project.root / "results/count/a.txt").stat()
    project.write({"books/c.txt": "new"})
    pipeline.run()
    after = (project.root / "results/count/a.txt").stat()
    assert (after.st_ino, after.st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


def test_only_what_we_put_there_is_deleted(project):
    pipeline = project.counting()
    pipeline.step("tree", "mkdir -p out/sub; echo 1 > out/sub/ours; ln -s sub/ours out/link")
    pipeline.run()
    mine = {"notes": "n", "count/notes": "n", "tree/sub/notes": "n", "count/a.txt": "my own now"}
    project.write({f"results/{name}": text for name, text in mine.items()})
    smaller = project.pipeline()
    smaller.step("other", "echo 1 > out")
    smaller.run()
    assert project.results() == {**mine, "other": "1"}


def test_what_is_in_the_way_is_set_aside(project, caplog):
    project.write({"results/count": "a file", "results/total/thesis": "years of work"})
    project.counting().run()
    aside = {"count.~1~": "a file", "total.~1~/thesis": "years of work"}
    assert project.results() == {**BOTH, **aside}
    assert "total.~1~" in caplog.text


def test_a_users_file_at_a_results_path_is_not_overwritten(project):
    project.write({"results/total": "mine"})
    project.counting().run()
    assert project.results() == {**BOTH, "total.~1~": "mine"}


def test_links_in_results_are_never_written_or_deleted_through(project):
    pipeline = project.counting()
    pipeline.run()
    project.write({"mine/a.txt": "mine", "mine/b.txt": "2\n"})
    shutil.rmtree(project.root / "results")
    (project.root / "results").mkdir()
    (project.root / "results/count").symlink_to("../mine")
    (project.root / "results/total").symlink_to("../mine/a.txt")
    (project.root / "books/b.txt").rename(project.root / "books/c.txt")
    pipeline.run()
    mine = {path.name: path.read_text() for path in (project.root / "mine").iterdir()}
    assert mine == {"a.txt": "mine", "b.txt": "2\n"}
    assert project.results() == {"count/a.txt": "1", "count/c.txt": "2", "total": "1+2"}


def test_a_result_may_change_its_kind(project):
    for command, each, expected in [
        ("echo 1 > out", {}, {"s": "1"}),
        ("mkdir -p out/a.txt; echo 2 > out/a.txt/x", {}, {"s/a.txt/x": "2"}),
        ("echo 3 > out", {"t": "books"}, {"s/a.txt": "3", "s/b.txt": "3"}),
        ("echo 1 > out", {}, {"s": "1"}),
    ]:
        pipeline = project.pipeline()
        pipeline.step("s", command, each=each)
        pipeline.run()
        assert project.results() == expected


def test_two_pipelines_in_one_folder_leave_each_others_results(project):
    other = project.pipeline("other")
    other.step("note", "echo 1 > out")
    for pipeline in (project.counting(), other, project.counting()):
        pipeline.run()
    assert project.results() == {**BOTH, "note": "1"}


def test_a_step_name_that_another_pipeline_holds_is_refused_before_any_work(project):
    project.counting().run()
    other = project.counting(f"touch '{project.root}/ran'; wc -c < text > out", name="other")
    with pytest.raises(PipelineError, match="count, total there belong to the pipeline 'pipeline'"):
        other.run()
    assert project.results() == BOTH and not (project.root / "ran").exists()
    (project.root / "results").rename(project.root / "kept")
    assert other.run().ok and project.results()["total"] == "3+7"
    with pytest.raises(PipelineError, match="'other'"):
        project.counting().run()


def test_a_name_that_is_taken_during_the_run_is_refused_too(project):
    project.write({"rival.toml": '[steps.total]\ncommand = "echo rival > out"'})
    cache = os.environ["VINECACHE_DIR"]
    pipeline = project.pipeline()
    pipeline.step("total", f"VINECACHE_DIR={cache} vinecache run '{project.root}/rival.toml' > out")
    with pytest.raises(PipelineError, match="'rival'"):
        pipeline.run()
    assert project.results() == {"total": "rival"}


def test_namesakes_in_other_folders_are_other_pipelines(project, tmp_path):
    twin = Project(tmp_path / "twin")
    twin.write({"books/a.txt": "one two three"})
    project.counting().run()
    (twin.root / "results").symlink_to(project.root / "results")
    with pytest.raises(PipelineError, match="belong to"):
        twin.counting().run()  # The same hashes, but other books.
    apart = twin.pipeline()
    apart.step("note", "echo 1 > out")
    apart.run()
    assert project.results() == {**BOTH, "note": "1"}
    with project.counting().last_run() as run:
        assert list(run.hashes) == ["count", "total"]


def test_a_step_that_two_pipelines_share_stays_until_both_drop_it(project):
    for name in ("one", "two"):
        project.counting(name=name).run()
    with pytest.raises(PipelineError, match="'one'"):
        project.counting("wc -c < text > out", name="two").run()
    for name, left in (("two", BOTH), ("one", {})):
        smaller = project.pipeline(name)
        smaller.step("note", "echo 1 > out")
        smaller.run()
        assert project.results() == {**left, "note": "1"}


def test_results_may_not_go_where_a_source_is(project):
    pipeline = project.pipeline(results=".")
    pipeline.source("more", "count/more")
    pipeline.step("count", "true")
    with pytest.raises(PipelineError, match=r"sources\.more\.path"):
        pipeline.run()


def test_a_reader_stays_within_one_run(project):
    with pytest.raises(VinecacheError, match="no run is on record"):
        project.counting().last_run()
    first = project.counting()
    first.run()
    with first.last_run() as old:
        second = project.counting("wc -c < text > out")
        second.run()
        assert old.hashes == first.hashes() != second.hashes()
        assert (old.read("count", "b.txt"), old.read("total")) == (b"2\n", b"1+2\n")
    with first.last_run() as new:
        assert new.hashes == second.hashes() and new.read("total") == b"3+7\n"


def test_records_can_be_read_for_chosen_entities(project):
    project.write({"books/c.txt": "bad", "books/d.txt": ""})
    command = "test -s text || exit 3; grep -q one text && wc -w < text > out"
    pipeline = project.counting(command, missing_data_exit=3)
    pipeline.run()
    name = Namer().buffer
    with pipeline.last_run() as run:
        assert list(run.records("count", ["d.txt", "c.txt", "a.txt", "a.txt", "unknown"])) == [
            ("a.txt", "done", str(name(b"1\n")), "", {"text": str(name(b"one"))}),
            ("c.txt", "failed", None, "exit status 1", {"text": str(name(b"bad"))}),
            ("d.txt", "settled", None, "missing_data: exit status 3", {"text": str(name(b""))}),
        ]
        run.copy("count", "b.txt", to=project.root / "copy")
        assert (project.root / "copy").read_text() == "2\n"
        with pytest.raises(VinecacheError, match="exists"):
            run.copy("count", "b.txt", to=project.root / "books")
        with pytest.raises(VinecacheError, match="has no result: exit status 1"):
            run.read("count", "c.txt")
        with pytest.raises(VinecacheError, match="nearest is 'count'"):
            run.records("cont")


def test_an_aggregates_input_is_named_as_the_directory_that_it_sees(project):
    project.write({"books/sub/c.txt": "a b c"})
    pipeline = project.counting(
        "if grep -q two text; then mkdir out; else cp text out; chmod +x out; fi"
    )
    pipeline.step("copy", "cp -R counts out", all={"counts": "count"})
    pipeline.run()
    with pipeline.last_run() as run:
        [record] = run.records("copy")
    assert record.inputs["counts"] == record.output
    assert sorted(os.listdir(project.root / "results/copy")) == ["a.txt", "b.txt", "sub%2Fc.txt"]


def test_a_later_phase_reads_the_results_of_another_process(project):
    project.write(
        {
            "background.py": """
from vinecache.pipeline import Pipeline
pipeline = Pipeline("background")
pipeline.source("books", "books")

@pipeline.function(each={"text": "books"})
def count(text):
    return len(text.read_text().split())

if __name__ == "__main__":
    pipeline.run()
""",
            "later.py": """
import background
from vinecache.pipeline import Pipeline
pipeline = Pipeline("later", upstream=background.pipeline)
pipeline.step("double", "echo $((2 * $(cat n))) > out", each={"n": "count"})
print(*pipeline.run().steps["double"])
with background.pipeline.last_run() as run:
    print(run.hashes == background.pipeline.hashes())
""",
        }
    )

    def python(script):
        return subprocess.check_output([sys.executable, script], cwd=project.root, text=True)

    python("background.py")
    project.write({"books/c.txt": "a b c"})
    assert python("later.py") == "2 0 1 0\nTrue\n"
    python("background.py")
    assert python("later.py") == "1 2 0 0\nTrue\n"
    assert project.results()["double/c.txt"] == "6"


def test_a_later_aggregate_waits_for_its_upstream_phase(project):
    later = 'upstream = "first.toml"\n[steps.list]\nall = { n = "count" }\ncommand = "ls n > out"'
    project.write({"first.toml": EXAMPLE, "later.toml": later})
    assert counts(load(project.root / "later.toml").run()) == {"list": (0, 0, 0, 1)}
    load(project.root / "first.toml").run()
    assert counts(load(project.root / "later.toml").run()) == {"list": (1, 0, 0, 0)}


def test_a_reader_keeps_a_result_that_a_forced_run_replaces(project):
    pipeline = project.pipeline()
    pipeline.step("dice", "od -An -N16 -tx1 /dev/urandom > out")
    pipeline.run()
    with pipeline.last_run() as old:
        before = old.read("dice")
        pipeline.run(force=["dice"])
        assert old.read("dice") == before != (project.root / "results/dice").read_bytes()
