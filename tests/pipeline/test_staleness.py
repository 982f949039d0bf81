import os
import shutil

import pytest

from tests.support.project import Inventory, Project, cache_files, counts
from vinecache.pipeline import MissingData, Pipeline
from vinecache.pipeline.records import CHUNK

BOTH = {"count/a.txt": "1", "count/b.txt": "2", "total": "1+2"}


def from_inventory(project, inventory, **options):
    pipeline = Pipeline("pipeline", project.root)
    pipeline.source("rows", inventory)
    pipeline.step("count", "wc -w < text > out", each={"text": "rows"}, **options)
    pipeline.step("again", "cp n out", each={"n": "count"})
    pipeline.step("total", "cat n/* | paste -sd+ - > out", all={"n": "again"})
    return pipeline


def reasons(pipeline):
    return [tuple(note) for note in pipeline.run(dry_run=True).work]


def test_a_new_file_costs_one_files_work(project):
    pipeline = project.counting()
    assert counts(pipeline.run()) == {"count": (2, 0, 0, 0), "total": (1, 0, 0, 0)}
    assert counts(pipeline.run()) == {"count": (0, 2, 0, 0), "total": (0, 1, 0, 0)}
    project.write({"books/c.txt": "one two three"})
    assert counts(pipeline.run()) == {"count": (1, 2, 0, 0), "total": (1, 0, 0, 0)}
    assert project.results() == {**BOTH, "count/c.txt": "3", "total": "1+2+3"}


def test_content_counts_and_timestamps_do_not(project):
    pipeline = project.counting()
    pipeline.run()
    os.utime(project.root / "books/a.txt", (1, 1))
    edited = project.root / "books/b.txt"
    before = edited.stat()
    edited.write_text("a b c d")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert counts(pipeline.run())["count"] == (1, 1, 0, 0)
    assert project.results()["total"] == "1+4"


def test_pipelines_of_one_structure_share_results(project, tmp_path):
    project.counting().run()
    other = Project(tmp_path / "other")
    shutil.copytree(project.root / "books", other.root / "books")
    pipeline = other.pipeline("another")
    pipeline.step("sum", "cat ./counts/* | paste -sd+ - > out", all={"counts": "words"})
    pipeline.step("words", "wc -w < text > out", each={"text": "books"})
    assert counts(pipeline.run()) == {"words": (0, 2, 0, 0), "sum": (0, 1, 0, 0)}


def test_two_sources_share_entities_but_never_cross(project):
    project.write({"papers/a.txt": "one two three", "papers/b.txt": "one two"})
    pipeline = project.counting()
    pipeline.source("papers", "papers")
    pipeline.step("count2", pipeline.steps["count"].task, each={"text": "papers"})
    pipeline.step("total2", pipeline.steps["total"].task, all={"counts": "count2"})
    report = pipeline.run()
    assert report.hashes["count"] == report.hashes["count2"]
    assert report.steps["count"].ran + report.steps["count2"].ran == 3
    assert project.results() == {**BOTH, "count2/a.txt": "3", "count2/b.txt": "2", "total2": "3+2"}
    assert not pipeline.run().work


def test_the_id_is_part_of_the_key_only_if_the_step_sees_it(project):
    project.write({"books/b.txt": "one"})
    assert counts(project.counting().run())["count"] == (1, 1, 0, 0)
    assert counts(project.counting("echo $entity > out", uses=["entity"]).run())["count"][0] == 2
    assert project.results()["total"] == "a.txt+b.txt"


def test_a_dry_run_gives_sorted_reasons_and_changes_nothing(project):
    assert reasons(project.counting())[0] == ("count", "a.txt", "first run of this step")
    assert os.listdir(project.root) == ["books"]
    project.counting(config={"n": 1}).run()
    project.write({"books/b.txt": "edited", "books/0.txt": "new"})
    assert reasons(project.counting(config={"n": 1})) == [
        ("count", "0.txt", "new entity"),
        ("count", "b.txt", "input text changed"),
        ("total", "", "waits for count"),
    ]
    assert reasons(project.counting(config={"n": 2}))[0][2] == "config n changed"
    assert reasons(project.counting("true", config={"n": 1}))[0][2] == "command changed"
    assert project.results() == BOTH


@pytest.mark.parametrize("damage", ["garbage", "empty record", "deleted"])
def test_a_record_of_no_use_is_stale(project, damage):
    from vinecache.memo.results import Results

    pipeline = project.counting()
    pipeline.run()
    for path in cache_files("results-v1"):
        if damage == "garbage":
            path.write_bytes(b"garbage")
        elif damage == "deleted":
            path.unlink()
        else:
            Results().record(path.name, "", {}, 0)
    assert reasons(pipeline)[0] == ("count", "a.txt", "its record is gone or cannot be read")
    assert counts(pipeline.run()) == {"count": (2, 0, 0, 0), "total": (1, 0, 0, 0)}


def test_an_unreadable_ledger_costs_nothing(project):
    pipeline = project.counting()
    pipeline.run()
    for path in (project.root / ".vinecache").rglob("*"):
        if path.is_file():
            path.write_bytes(b"\xff{")
    assert not pipeline.run().work
    assert project.results() == BOTH


def test_sources_are_read_in_bounded_chunks_without_duplicates(project):
    inventory = Inventory({f"{n:05}": b"%d" % n for n in range(2 * CHUNK + 1)})
    work = [n.entity for n in from_inventory(project, inventory).run(dry_run=True).work]
    assert work[: len(inventory.rows)] == sorted(inventory.rows)
    assert max(inventory.batches) <= CHUNK and sum(inventory.batches) == len(inventory.rows)


def test_an_error_is_retried_stops_no_other_entity_and_blocks_the_aggregate(project):
    flag = project.root / "mended"
    command = 'grep -q two text || test -e "$flag" || { echo no luck; exit 7; }; wc -w <text >out'
    pipeline = project.counting(command, operational={"flag": str(flag)})
    pipeline.step("again", "cp n out", each={"n": "count"})
    pipeline.step("listing", "ls n > out", all={"n": "again"})
    report = pipeline.run()
    assert not report.ok
    assert ("count", "a.txt", "exit status 7: no luck") in report.failures
    assert ("total", "", "not run, because count/a.txt has no result") in report.failures
    assert (counts(report)["again"], counts(report)["listing"]) == ((1, 0, 1, 0), (0, 0, 0, 1))
    assert project.results() == {"count/b.txt": "2", "again/b.txt": "2"}
    assert reasons(pipeline)[1] == ("count", "a.txt", "retry after: exit status 7: no luck")
    flag.touch()
    assert counts(pipeline.run())["count"] == (1, 1, 0, 0)
    assert project.results()["listing"] == "a.txt\nb.txt"


def test_an_old_result_does_not_outlive_a_failure_on_new_input(project):
    pipeline = project.counting("grep -q one text && wc -w < text > out")
    pipeline.run()
    project.write({"books/a.txt": "bad"})
    assert not pipeline.run().ok
    assert project.results() == {"count/b.txt": "2"}


def picky(text):
    if "two" not in text.read_text():
        raise MissingData("too short")
    return len(text.read_text().split())


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (picky, {}),
        (
            "grep -q two text || { echo too short; exit 3; }; wc -w <text >out",
            {"missing_data_exit": 3},
        ),
    ],
    ids=["exception", "exit status"],
)
def test_missing_data_is_settled_until_the_input_changes(project, task, options):
    pipeline = project.counting(task, **options)
    pipeline.step("again", "cp n out", each={"n": "count"})
    report = pipeline.run()
    assert report.ok
    assert report.settled == [
        ("again", "a.txt", "missing_data: no result from count/a.txt"),
        ("count", "a.txt", "missing_data: too short"),
    ]
    assert project.results()["total"] == "2"
    second = pipeline.run()
    assert not second.work and counts(second)["count"] == (0, 1, 1, 0)
    project.write({"books/a.txt": "one two three"})
    assert counts(pipeline.run())["again"] == (1, 1, 0, 0)
    assert project.results()["total"] == "3+2"


def test_an_entity_that_one_parent_lacks_is_settled_until_it_arrives(project):
    project.write({"notes/a.txt": "A"})
    pipeline = project.pipeline()
    pipeline.source("notes", "notes")
    pipeline.step("join", "cat x y > out", each={"y": "books", "x": "notes"})
    assert pipeline.run().settled == [("join", "b.txt", "missing_data: no result from notes/b.txt")]
    project.write({"notes/b.txt": "B"})
    assert counts(pipeline.run()) == {"join": (1, 1, 0, 0)}
    assert project.results() == {"join/a.txt": "Aone", "join/b.txt": "Bone two"}


def test_unloadable_files_are_settled(project):
    (project.root / "books/link").symlink_to("../elsewhere")
    os.mkfifo(project.root / "books/pipe")
    pipeline = project.counting()
    report = pipeline.run()
    assert counts(report)["count"] == (2, 0, 2, 0) and project.results() == BOTH
    assert report.settled[0].reason.startswith("missing_data: cannot load books/link")
    project.write({"elsewhere": "a b c"})
    assert counts(pipeline.run())["count"] == (1, 2, 1, 0)


@pytest.mark.parametrize(
    "fault", ["listing fails", "lists nothing", "loading fails", "loads nothing"]
)
def test_a_source_that_does_not_answer_settles_and_removes_nothing(project, fault):
    inventory = Inventory({"a": b"one", "b": b"one two"})
    pipeline = from_inventory(project, inventory)
    pipeline.run()
    before = project.results()
    inventory.fault = fault
    for _ in range(2):
        report = pipeline.run()
        assert counts(report) == {
            "count": (0, 0, 0, 2),
            "again": (0, 0, 0, 2),
            "total": (0, 0, 0, 1),
        }
        assert project.results() == before
    with pipeline.last_run() as run:
        assert [(r.status, r.output) for r in run.records("count")] == [("failed", None)] * 2
    inventory.fault = None
    report = pipeline.run()
    assert report.ok and not report.work


def test_a_missing_folder_removes_nothing(project):
    pipeline = project.counting()
    pipeline.run()
    shutil.rmtree(project.root / "books")
    assert "No such file" in pipeline.run().failures[0].reason
    assert project.results() == BOTH


def test_a_miss_never_replaces_a_result_on_record(project):
    inventory = Inventory({"a": b"one", "b": b"one two"})
    pipeline = from_inventory(project, inventory)
    pipeline.run()
    before = project.results()
    inventory.rows["a"] = None
    for _ in range(2):
        report = pipeline.run()
        assert counts(report) == {
            "count": (0, 1, 0, 1),
            "again": (0, 1, 0, 1),
            "total": (0, 0, 0, 1),
        }
        assert project.results() == before
    inventory.rows["a"] = b"one"
    assert not pipeline.run().work


def test_a_forced_step_that_finds_no_data_keeps_its_result(project):
    flag = project.root / "gone"
    command = 'test ! -e "$flag" || exit 3; wc -w < text > out'
    pipeline = project.counting(command, operational={"flag": str(flag)}, missing_data_exit=3)
    pipeline.run()
    flag.touch()
    assert counts(pipeline.run(force=["count"]))["count"] == (0, 0, 0, 2)
    assert pipeline.run().ok and project.results() == BOTH


def test_removed_entities_leave_aggregates_and_results(project):
    project.write({"books/deep/c.txt": "a b c"})
    pipeline = project.counting()
    pipeline.run()
    shutil.rmtree(project.root / "books/deep")
    assert counts(pipeline.run()) == {"count": (0, 2, 0, 0), "total": (1, 0, 0, 0)}
    assert project.results() == BOTH
    assert not (project.root / "results/count/deep").exists()


def test_force_runs_the_step_and_what_its_new_results_reach(project):
    project.write({"outside": "1"})
    outside = {"outside": str(project.root / "outside")}
    pipeline = project.counting('cat "$outside" > out; echo >> out', operational=outside)
    pipeline.run()
    assert counts(pipeline.run(force=["count"])) == {"count": (2, 0, 0, 0), "total": (0, 1, 0, 0)}
    project.write({"outside": "5"})
    assert counts(pipeline.run(force=["count"]))["total"] == (1, 0, 0, 0)
    assert project.results()["total"] == "5+5"


def test_a_write_while_the_step_runs_is_seen_by_the_next_run(project):
    own = {"book": str(project.root / "books/a.txt")}
    command = 'grep -qx one text && echo a b c d > "$book"; wc -w < text > out'
    pipeline = project.counting(command, operational=own)
    pipeline.run()
    assert project.results()["count/a.txt"] == "1"
    assert counts(pipeline.run())["count"] == (1, 1, 0, 0)
    assert project.results()["total"] == "4+2"


def test_a_write_between_naming_and_reading_records_nothing_under_the_old_name(project):
    later = {"book": str(project.root / "books/b.txt")}
    command = 'grep -qx one text && echo a b c d > "$book"; wc -w < text > out'
    pipeline = project.counting(command, operational=later)
    report = pipeline.run(jobs=1)
    assert counts(report) == {"count": (2, 0, 0, 0), "total": (1, 0, 0, 0)}
    assert project.results()["total"] == "1+4"
    project.write({"books/b.txt": "one two"})
    assert counts(pipeline.run())["count"] == (1, 1, 0, 0)
    assert project.results() == BOTH


def test_an_input_that_never_holds_still_fails(project):
    inventory = Inventory({"a": b"x"})
    inventory.after_load = lambda: inventory.rows.update(a=inventory.rows["a"] + b" x")
    report = from_inventory(project, inventory).run()
    assert ("count", "a", "an input changed while it was read") in report.failures
    assert not cache_files("results-v1")


@pytest.mark.parametrize("entity", ["../up", "/root", "", "a/b"])
def test_an_id_that_is_no_path_of_its_own_fails_the_source(project, entity):
    report = from_inventory(project, Inventory({"a": b"", entity: b""})).run()
    assert any("entity id" in note.reason for note in report.failures)
    assert project.results() == {}


def test_the_force_variable_runs_every_step_again(project, monkeypatch):
    pipeline = project.counting()
    pipeline.run()
    monkeypatch.setenv("VINECACHE_FORCE", "1")
    assert counts(pipeline.run()) == {"count": (2, 0, 0, 0), "total": (1, 0, 0, 0)}
    monkeypatch.setenv("VINECACHE_FORCE", "0")
    assert not pipeline.run().work
