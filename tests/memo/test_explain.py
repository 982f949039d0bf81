"""Every task that runs can say why."""

import json
import logging
import os
import random
import subprocess
import sys
import zlib
from pathlib import Path

import pytest
from click.testing import CliRunner

from vinecache.cli.group import cli
from vinecache.errors import VinecacheError
from vinecache.memo import history, nearest
from vinecache.memo.changes import between
from vinecache.memo.memo import Memo
from vinecache.memo.results import Result
from vinecache.naming.documents import TaskDocument
from vinecache.naming.namer import Namer


def name(text):
    return Namer().buffer(text.encode())


def run(*documents, audit=0.0, output=b"same", succeed=True, trees=()):
    memo = Memo(None, Namer(), audit)
    for tree in trees:
        memo.note_tree(tree)
    for document in documents:
        key, label = document.digest("blake3"), document.command
        if memo.find(key, document, label) is None:
            if succeed:
                memo.finish(key, document, label, "", {"out": output}, 2)
            else:
                memo.note_failed(key, label)
    memo.close()
    return memo


def vinecache(*arguments):
    return CliRunner().invoke(cli, arguments, catch_exceptions=False).output


def explained(*arguments):
    return json.loads(vinecache("explain", "--json", *arguments))


def reasons():
    return [task["reason"] for task in explained()["tasks"]]


def base():
    return TaskDocument(
        "sort in > out",
        inputs={"in": name("a")},
        outputs=["out"],
        environment={"TZ": "UTC"},
        facts={"package numpy": "1.0", "function helpers.g": "a" * 64},
    )


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda d: {"command": "sort -r in > out"}, "command changed"),
        (lambda d: {"inputs": {"in": name("b")}}, "input in changed"),
        (lambda d: {"inputs": {**d.inputs, "é\n\udcff": name("b")}}, r"input é\n\udcff added"),
        (
            lambda d: {"inputs": {"in": name("a").with_executable(True)}},
            "input in changed (its executable bit)",
        ),
        (lambda d: {"outputs": []}, "output out removed"),
        (lambda d: {"environment": {"TZ": None}}, "environment variable TZ changed"),
        (lambda d: {"salt": "v2"}, "salt added"),
        (lambda d: {"contexts": [name("c")]}, "execution context 1 added"),
        (lambda d: {"features": ["gpu"]}, "feature gpu added"),
        (
            lambda d: {"facts": {"package numpy": "2.0", "function helpers.g": "b" * 64}},
            "function helpers.g changed; package numpy changed (1.0 -> 2.0)",
        ),
    ],
)
def test_the_field_that_changed_is_named(edit, reason):
    run(base())
    assert reasons() == ["first run"]
    edited = base()._replace(**edit(base()))
    memo = run(base()._replace(command="other", inputs={}, facts={}), edited)
    assert reasons()[1] == memo.new_misses()[1][1] == reason
    assert memo.new_misses() == []
    assert "; ".join(map(str, between(base(), edited))) == reason


def test_the_file_inside_a_tree_is_named(tmp_path):
    (tmp_path / "lib").mkdir()
    for file in ("lib/a.py", "lib/b.py", "old"):
        (tmp_path / file).write_text(file)
    for _ in range(2):
        tree = Namer().tree(tmp_path)
        run(TaskDocument("run", {"env": tree.name}), trees=[tree])
        (tmp_path / "lib/b.py").write_text("edited")
        (tmp_path / "old").unlink(missing_ok=True)
    (task,) = explained()["tasks"]
    assert task["reason"] == "input env changed (lib/b.py changed, old removed)"
    assert task["changes"][0]["files"][0] == {"path": "lib/b.py", "change": "changed"}


def test_a_task_is_compared_with_the_version_last_used_and_a_new_one_is_called_new():
    def version(**facts):
        return TaskDocument("f", facts={"x": "0", "y": "0", **facts})

    for document in (version(x="1"), version(y="1"), version(x="1")):
        run(document)
    assert (explained()["hits"], explained()["ran"]) == (1, 0)
    run(version())
    assert reasons() == ["x changed"]
    run(version(), version(x="1"), version(y="1"), version(y="2"))
    assert reasons() == ["new task; against the nearest earlier one: y changed"]


def sweep(side, function):
    return [
        TaskDocument("f", facts={"function f": function, "a": str(a), "b": str(b), "c": str(c)})
        for a in range(side)
        for b in range(side)
        for c in range(side)
    ]


def test_each_task_of_a_sweep_finds_its_own_predecessor_among_a_few(monkeypatch):
    run(*sweep(10, "old"))
    run(*random.Random(1).sample(sweep(10, "new"), 1000))
    compared, related = [], nearest._related
    monkeypatch.setattr(nearest, "_related", lambda *pair: compared.append(1) or related(*pair))
    assert reasons() == ["function f changed"] * 1000
    assert len(compared) <= 16 * 1000


def test_other_causes_are_told_apart(monkeypatch):
    run(base(), succeed=False)
    run(base(), output=bytes(100_000))
    assert reasons() == ["it did not finish with a result before"]
    Memo(None, Namer()).results.store.collect(0)
    run(base())
    assert reasons() == ["its outputs are gone"]
    assert vinecache("forget", "sort in") == "Forgot 1 result.\n"
    run(base())
    assert reasons() == ["its result was forgotten or evicted"]
    monkeypatch.setenv("VINECACHE_FORCE", "1")
    run(base(), output=b"fresh")
    assert reasons() == ["forced by VINECACHE_FORCE"]
    monkeypatch.setenv("VINECACHE_FORCE", "0")
    memo = Memo(None, Namer())
    result = memo.find(base().digest("blake3"), base(), "sort")
    assert (result.outputs["out"].data, memo.hits, memo.seconds_saved) == (b"fresh", 1, 2)
    memo.retract(result, "sort", "its temp is needed")
    memo.note_shared("sort")
    memo.note_uncached("fetch", "no validator")
    memo.close()
    assert reasons() == ["its temp is needed", "not cached: no validator"]
    assert (memo.hits, memo.misses) == (explained()["hits"], explained()["ran"]) == (1, 2)


def test_an_audit_that_agrees_changes_nothing():
    run(base())
    assert run(base(), audit=1).misses == 1
    assert reasons() == ["audit of a recorded result"]
    assert run(base()).hits == 1


@pytest.mark.parametrize(
    ("rerun", "finding"),
    [({"output": b"other"}, "output out differed"), ({"succeed": False}, "fail")],
)
def test_an_audit_that_differs_is_reported_and_ends_reuse(caplog, rerun, finding):
    run(base())
    with caplog.at_level(logging.WARNING, "vinecache"):
        run(base(), audit=1, **rerun)
    assert "sort in > out" in caplog.text
    assert finding in caplog.text
    assert reasons() == ["audit of a recorded result, which differed"]
    assert run(base()).hits == run(base()).hits == 0
    assert reasons() == ["an audit found that its result varies"]
    vinecache("forget", "sort")
    assert (run(base()).hits, run(base()).hits) == (0, 1)


def test_an_audit_takes_its_share_and_leaves_the_users_generator_alone():
    run(base())
    state = random.getstate()
    assert 100 < run(*[base()] * 1000, audit=0.25).misses < 400
    assert random.getstate() == state
    with pytest.raises(VinecacheError, match="audit"):
        Memo(None, Namer(), 5)


def test_no_secret_is_kept():
    command = "curl https://me:hunter2@example.org/x"
    run(TaskDocument(command, environment={"TOKEN": "hunter2"}, salt="hunter2"))
    folder = Path(os.environ["VINECACHE_DIR"])
    (journal,) = (folder / "runs-v1").iterdir()
    kept = zlib.decompressobj().decompress(journal.read_bytes())
    assert b"TOKEN" in kept
    kept += b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert b"hunter2" not in kept


def test_a_result_that_cannot_be_kept_is_one_warning(tmp_path, caplog):
    memo = Memo(None, Namer())
    for key in ("a1", "b2"):
        assert memo.finish(key, base(), "sort", "", {"out": tmp_path / key}, 1) is None
        assert memo.results.lookup(key) is None
    assert len(caplog.records) == 1


def test_a_killed_run_and_a_torn_journal_are_explained():
    script = """if True:
        import os, vinecache
        from vinecache.memo.memo import Memo
        memo = Memo(None, vinecache.Namer())
        for n in range(3):
            memo.find(f"{n:064x}", vinecache.TaskDocument(f"task {n}"), f"task {n}")
        memo.finish(f"{0:064x}", vinecache.TaskDocument("task 0"), "task 0", "", {}, 1)
        os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    heading = "(killed, or still running): 3 had to run (1 finished and recorded), 0 cached"
    assert heading in vinecache("explain")
    (journal,) = Path(os.environ["VINECACHE_DIR"], "runs-v1").iterdir()
    journal.write_bytes(journal.read_bytes()[:-8])
    run()  # A run without tasks hides nothing.
    assert (explained()["ran"], explained()["recorded"]) == (3, 0)


def test_history_is_bounded_and_keeps_the_documents_still_in_use(monkeypatch):
    monkeypatch.setattr(history, "MAX_RUNS", 6)
    for number in range(30):
        run(base(), TaskDocument(f"echo {number}"))
        assert len(os.listdir(Path(os.environ["VINECACHE_DIR"], "runs-v1"))) <= 7
    run(base()._replace(salt="new"))
    assert reasons() == ["salt added"]


def test_explain_groups_by_reason_and_filters():
    with pytest.raises(VinecacheError, match="no run"):
        vinecache("explain")
    run(*[TaskDocument(f"echo {n}") for n in range(8)])
    listed = [f"  echo {n}" for n in range(5)]
    assert vinecache("explain").splitlines()[2:] == [
        *("first run", *listed, "  and 3 more (--all lists them)")
    ]
    assert len(vinecache("explain", "--all").splitlines()) == 3 + 8
    assert [task["label"] for task in explained("o 7")["tasks"]] == ["echo 7"]


def test_hits_that_are_taken_back_save_nothing_and_are_listed_after_their_cause():
    memo = Memo(None, Namer())
    for seconds in (0.1, 0.2, 0.3):
        memo.results.save(f"{seconds * 10:064.0f}", Result("", {}, seconds, "producer"))
    for hit in [memo.reuse(f"{n:064}") for n in (1, 2, 3)]:
        memo.retract(hit, "producer", "its temp file is needed")
    memo.find("f" * 64, TaskDocument("consumer"), "consumer")
    memo.close()
    assert str(memo.seconds_saved) == "0.0"
    assert vinecache("explain").splitlines()[2::3] == ["first run", "its temp file is needed"]


def test_the_name_of_an_output_alone_relates_no_tasks():
    run(TaskDocument("sort t > o", {"t": name("a")}, ["o"]))
    run(TaskDocument("exit 3", {}, ["o"]))
    assert reasons() == ["first run"]
    run(TaskDocument("exit 4", {}, ["o"]))
    assert reasons() == ["command changed"]


def test_forget_takes_only_what_was_asked_for():
    documents = [TaskDocument(command) for command in ("align a", "align b", "plot", "sum")]
    run(*documents)
    assert "--all" in vinecache("forget")
    assert "--all" in vinecache("forget", "")
    with pytest.raises(VinecacheError, match="no recorded result matches 'absent'"):
        vinecache("forget", "absent")
    assert len(json.loads(vinecache("forget", "--all", "--dry-run", "--json"))) == 4
    vinecache("forget", "align", documents[2].digest("blake3")[:8])
    run(*documents)
    assert [task["label"] for task in explained()["tasks"]] == ["align a", "align b", "plot"]
    assert vinecache("forget", "--all") == "Forgot 4 results.\n"


def test_many_changed_inputs_are_counted():
    for version in "ab":
        inputs = {f"part-{n:03}": name(f"{version}{n}") for n in range(200)}
        run(TaskDocument("merge", inputs, salt=version))
    assert reasons() == [
        "200 inputs changed (part-000, part-001, part-002, and 197 more); salt changed"
    ]


def test_text_that_matches_nothing_is_said_to():
    run(base())
    with pytest.raises(VinecacheError, match=r"'absent' is in no command .* 1 had to run"):
        vinecache("explain", "absent")
    assert explained("absent")["tasks"] == []
