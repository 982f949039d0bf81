"""What a step is given, and what it cannot harm, on both runners."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.project import EXAMPLES, Project, counts, is_running, wait_until
from vinecache.pipeline import MissingData, load

ODD_NAMES = ["a b", "café", "two\nlines", "-rf", "sub/deep/x", "sub%2Fdeep%2Fx", "$(touch y)'\""]
HOSTILE = "$(touch hacked) `id` \"; '\\n é\n*"
OURS = pytest.param("vinecache-worker", marks=pytest.mark.taskvine)
STOCK = pytest.param("vine_worker", marks=pytest.mark.taskvine)


@contextmanager
def workers(folder, program):
    from tests.support.cluster import Cluster

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with Cluster(folder, program).worker(port):
        yield port


@pytest.fixture(params=["local", OURS, STOCK])
def port(request, tmp_path):
    if request.param == "local":
        yield None
    else:
        with workers(tmp_path, request.param) as port:
            yield port


@pytest.mark.parametrize("port", ["local", OURS], indirect=True)
def test_the_toml_example(tmp_path, port):
    project = Project(tmp_path / "example")
    shutil.copytree(EXAMPLES / "pipeline_toml/books", project.root / "books")
    shutil.copy(EXAMPLES / "pipeline_toml/pipeline.toml", project.root)
    done = project.cli("run", "pipeline.toml", "--json", *(["--port", str(port)] if port else []))
    assert done.returncode == 0, done.stderr
    assert done.stdout == (
        '{"steps": {"count": {"ran": 3, "cached": 0, "settled": 0, "failed": 0}, '
        '"total": {"ran": 1, "cached": 0, "settled": 0, "failed": 0}}}\n'
    )
    books = {"count/river.txt": "11", "count/road.txt": "8", "count/vine.txt": "9"}
    assert project.results() == {**books, "total": "28"}
    assert not load(project.root / "pipeline.toml").run().work


@pytest.mark.parametrize("port", ["local", STOCK], indirect=True)
def test_the_python_example(tmp_path, port):
    project = Project(tmp_path / "example")
    shutil.copytree(EXAMPLES / "pipeline_python/books", project.root / "books")
    script = shutil.copy(EXAMPLES / "pipeline_python/words.py", project.root)
    said = subprocess.check_output([sys.executable, script, *([str(port)] if port else [])])
    assert b"count Counts(ran=3, cached=0, settled=1, failed=0)" in said
    assert project.results()["commonest"] == "5 the\n3 and"


def test_names_values_and_inputs_come_through_unharmed(project, port, monkeypatch):
    """One pipeline for many promises, since a worker takes seconds to connect."""
    monkeypatch.setenv("UNDECLARED", "1")
    shutil.rmtree(project.root / "books")
    books = {f"books/{name}": name for name in ODD_NAMES}
    project.write({**books, "model/weights": "w", "tool": "#!/bin/sh\necho ran"})
    (project.root / "tool").chmod(0o755)
    pipeline = project.pipeline(structure={"columns": ["x"]})
    pipeline.resource("model", path="model")
    pipeline.resource("tool", path="tool")
    pipeline.resource("db", value="postgres:///a", identity="prod")
    pipeline.step(
        "vandal",
        'cat model/weights text > out; printf %s "$entity" >> out; '
        "echo x >> text; echo x >> model/weights; touch model/new",
        each={"text": "books"},
        resources=["model"],
        uses=["entity"],
    )
    pipeline.step("big", "head -c 100000 /dev/zero | tr '\\0' z > out")
    whole = {"big": "big", "in": "vandal"}
    pipeline.step("spoil", "ls -qd in/* | wc -l > out; echo x | tee -a big in/*", all=whole)
    pipeline.step("huge", "head -c 2000000 /dev/zero > out")
    pipeline.step(
        "shares",
        "cat huge in/* | wc -c > out; echo x | tee -a huge in/* > /dev/null",
        each={"text": "books"},
        all={"huge": "huge", "in": "vandal"},
    )
    pipeline.step("after", "wc -c < big > out", all={"big": "big", "after": "spoil"})
    pipeline.step(
        "values",
        'printf "%s|" "$text" "$flag" "$list" "$level" "$db" "$structure" "$(./tool)" > out',
        config={"text": HOSTILE, "flag": True, "list": [1, "é"]},
        operational={"level": 0.5},
        resources=["db", "tool"],
        uses=["structure"],
    )
    pipeline.step("tree", "mkdir -p out/é/empty; echo 1 > 'out/é/a\nb'; ln -s é out/link")
    pipeline.step("linked", "ln -s model/weights out", resources=["model"])
    pipeline.step("leak", "echo $UNDECLARED | cat > out")
    pipeline.step("lazy", "true")
    # It exits with 0, and buries the shell's message under later output.
    pipeline.step("long", "cat $(seq -f %0999g 7000) > out && sync; seq 9000")
    pipeline.step("typo", "catt /dev/null | wc -l > out")
    pipeline.step("absent", "cat < txet | wc -l > out")
    pipeline.step("piped", "sh -c 'echo broke >&2; exit 4' | sort > out")
    pipeline.step("inner", "echo $(sh -c 'exit 5') > out")
    pipeline.step("cut", "{ yes || [ $? = 141 ]; } | head -1 > out")
    pipeline.step("settles", "sh -c 'exit 9' | cat > out", missing_data_exit=9)
    pipeline.step("raises", lambda: 1 / 0)
    pipeline.step("dies", lambda: os._exit(0))
    report = pipeline.run(port=port)

    failures = {note.step: note.reason for note in report.failures}
    assert {note.step for note in pipeline.run(dry_run=True).work} == set(failures)
    assert "UNDECLARED" in failures.pop("leak")
    assert failures.pop("long").endswith("cat: Argument list too long")
    assert "catt" in failures.pop("typo")
    assert "txet" in failures.pop("absent")
    assert failures.pop("dies")
    assert failures == {
        "lazy": "it wrote no file or directory called out",
        "piped": "exit status 4: broke",
        "inner": "exit status 5",
        "raises": "ZeroDivisionError: division by zero",
    }
    assert report.settled == [("settles", "", "missing_data: exit status 9")]
    vandalised = sum(len(f"w{name}{name}".encode()) for name in ODD_NAMES)
    assert project.results() == {
        **{f"vandal/{name}": f"w{name}{name}" for name in ODD_NAMES},
        **dict.fromkeys((f"shares/{name}" for name in ODD_NAMES), str(2000000 + vandalised)),
        "huge": "\0" * 2000000,
        "big": "z" * 100000,
        "spoil": str(len(ODD_NAMES)),
        "after": "100000",
        "values": f'{HOSTILE}|true|[1, "é"]|0.5|postgres:///a|{{"columns": ["x"]}}|ran|',
        "tree/é/a\nb": "1",
        "linked": "w",
        "cut": "y",
    }
    assert os.readlink(project.root / "results/tree/link") == "é"
    assert (project.root / "results/tree/é/empty").is_dir()
    assert {name: (project.root / name).read_text() for name in books} == books
    assert [path.read_text() for path in (project.root / "model").iterdir()] == ["w"]


def test_a_name_that_is_not_utf8(project):
    name = os.fsdecode(b"caf\xe9")
    project.write({f"books/{name}": "a b c"})
    pipeline = project.counting()
    pipeline.run()
    assert project.results()[f"count/{name}"] == "3"
    assert not pipeline.run().work


def test_a_folder_source_keeps_to_its_pattern_and_out_of_its_own_results(project):
    (project.root / "books/loop").symlink_to("..")
    project.write({"notes.md": "", ".hidden.txt": ""})
    pipeline = project.pipeline()
    pipeline.source("everything", ".", pattern="*.txt")
    pipeline.step("copy", "cp text out", each={"text": "everything"})
    for _ in range(2):
        pipeline.run()
        assert sorted(project.results()) == ["copy/books/a.txt", "copy/books/b.txt"]


def test_resources_rerun_their_steps(project, monkeypatch):
    def run(model, threshold):
        project.write({"model": model})
        monkeypatch.setenv("THRESHOLD", threshold)
        pipeline = project.counting("echo $(cat model)$limit > out", resources=["model", "limit"])
        pipeline.resource("model", path="model")
        pipeline.resource("limit", variable="THRESHOLD")
        return pipeline.run(jobs=1).steps["count"].ran, project.results()["total"]

    assert run("m", "1") == (2, "m1+m1")
    assert run("m", "1") == (0, "m1+m1")
    assert run("n", "1") == (2, "n1+n1")
    assert run("n", "2") == (2, "n2+n2")


def test_a_step_can_take_one_entity_and_an_aggregate(project):
    pipeline = project.counting()
    command = "echo $(cat n) of $(($(cat sum))) > out"
    pipeline.step("share", command, each={"n": "count"}, all={"sum": "total"})
    pipeline.run()
    assert project.results()["share/b.txt"] == "2 of 3"


def test_functions_run_side_by_side_and_the_script_runs_once(project):
    project.write(
        {
            "script.py": """
import os, time
from vinecache.pipeline import Pipeline
print("started", flush=True)
pipeline = Pipeline("p")
pipeline.source("books", "books")

@pipeline.function(each={"text": "books"}, operational={"room": os.path.abspath("room")})
def meet(text, room):
    open(f"{room}/{os.getpid()}", "w").close()
    while len(os.listdir(room)) < 2:
        time.sleep(0.01)
    return text.read_bytes()

os.mkdir("room")
print(pipeline.run(jobs=2).ok)
"""
        }
    )
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True, timeout=90)
    assert (done.stdout, done.stderr) == ("started\nTrue\n", "")
    assert not any(map(is_running, os.listdir(project.root / "room")))


def test_a_function_that_kills_its_process_stops_no_other_entity(project):
    def fragile(text):
        if text.read_text() == "one":
            os.kill(os.getpid(), 9)
        if text.read_text() == "none":
            raise MissingData
        return "fine"

    project.write({"books/c.txt": "none"})
    report = project.counting(fragile).run(jobs=1)
    assert counts(report)["count"] == (1, 0, 1, 1)
    assert report.failures[0] == ("count", "a.txt", "killed: Killed")


def test_what_a_step_prints_is_shown_and_what_it_leaves_running_is_ended(project, capfd):
    pipeline = project.pipeline()
    pipeline.step("daemon", "echo hello; sleep 600 & echo $! > out")
    pipeline.run()
    assert capfd.readouterr() == ("", "[daemon] hello\n")
    wait_until(lambda: not is_running(project.results()["daemon"]))


def test_a_variable_that_a_function_sets_reaches_no_other_job(project):
    def tally(text):
        os.environ["SEEN"] = os.environ.get("SEEN", "") + text.read_text()
        return os.environ["SEEN"]

    project.counting(tally).run(jobs=1)
    assert project.results()["count/b.txt"] == "one two"
