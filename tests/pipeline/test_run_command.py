import json
import os
import pty
import signal
import socket
import tempfile
from contextlib import suppress

import pytest

from tests.support.project import EXAMPLE, counts, is_running, wait_until
from vinecache.pipeline import load


def one_step(project, command, name="pipeline.toml", results="results"):
    """The command finds the project's folder in $home."""
    text = f"""results = "{results}"
[sources.books]
path = "books"
[steps.count]
each = {{ text = "books" }}
operational = {{ home = "{project.root}" }}
command = '''{command}'''
[steps.total]
all = {{ n = "count" }}
command = "cat n/* > out"
"""
    project.write({name: text})


def test_a_failure_exits_1_with_its_cause(project):
    one_step(project, "grep -q two text || { echo too short >&2; exit 4; }; cp text out")
    done = project.cli("run", "--json")
    assert done.returncode == 1
    assert counts(done.stdout) == {"count": (1, 0, 0, 1), "total": (0, 0, 0, 1)}
    assert done.stderr == (
        "vinecache: failed: count/a.txt: exit status 4: too short\n"
        "vinecache: failed: total: not run, because count/a.txt has no result\n"
    )
    explained = project.cli("explain").stdout
    assert "pipeline.toml" in explained.splitlines()[0]
    assert "exit status 4: too short" in explained


def test_a_run_says_where_its_results_are_and_what_settled_means(project):
    one_step(project, "grep two text > out || exit 3'''\nmissing_data_exit = 3\nversion = '''1")
    assert project.cli("run").stdout == (
        "count  1 ran, 1 settled  -> results/count/\n"
        "total  1 ran             -> results/total\n"
        "Settled: skipped for lack of data, until its input changes or arrives.\n"
    )


def test_a_mistake_is_one_line(project):
    project.write({"pipeline.toml": EXAMPLE})
    done = project.cli("run", "--force", "cont")
    assert done.returncode == 1
    assert done.stderr == "vinecache: force: unknown step 'cont'; the nearest is 'count'\n"


def test_dry_run_graph_and_explain_say_what_is_stale(project):
    project.write({"pipeline.toml": EXAMPLE + '[steps.other]\ncommand = "echo > out"'})
    load(project.root / "pipeline.toml").run()
    project.write({"books/new\nline": "three words here"})
    assert project.cli("run", "--dry-run").stdout.startswith(
        "count/new\\nline: new entity\ntotal: waits for count\n"
    )
    work = json.loads(project.cli("run", "-n", "--json", "--force", "other").stdout)["work"]
    assert work[1] == {"step": "other", "entity": "", "reason": "forced"}
    mermaid = project.cli("graph").stdout
    assert '["count<br>1 stale, 2 current"]:::stale' in mermaid
    assert '["other<br>1 current"]:::current' in mermaid
    assert 'n0 -->|"each: text"| n1' in mermaid
    assert '[label="total\\n1 stale", class=stale' in project.cli("graph", "--format", "dot").stdout
    load(project.root / "pipeline.toml").run()
    assert "new entity\n  count/new\\nline" in project.cli("explain").stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_finished_work_and_leaves_nothing(project, tmp_path, number):
    one_step(
        project,
        'if grep -q two text && ! test -e "$home/pid"; then trap "" INT TERM; '
        'sleep 600 & echo $! > "$home/p"; mv "$home/p" "$home/pid"; wait; fi; cp text out',
    )
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch)}

    def listen():  # Tests may be started with the signal ignored.
        signal.signal(number, signal.SIG_DFL)

    with project.start("run", "-j1", env=environment, preexec_fn=listen) as process:
        wait_until((project.root / "pid").exists)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + number
    wait_until(lambda: not is_running((project.root / "pid").read_text().strip()))
    assert not os.listdir(scratch)
    assert counts(load(project.root / "pipeline.toml").run())["count"] == (1, 1, 0, 0)


def test_steps_end_with_a_run_that_is_killed(project, tmp_path):
    project.write(
        {
            "pipeline.toml": f"""
[steps.command]
operational = {{ home = "{project.root}" }}
command = 'trap "" HUP IO TERM; sleep 600 & touch "$home/pids/$$" "$home/pids/$!"; wait'
[steps.function]
operational = {{ home = "{project.root}" }}
function = "steps:hang"
""",
            "steps.py": "import os, time\n"
            "def hang(home): open(f'{home}/pids/{os.getpid()}', 'w'); time.sleep(600)",
        }
    )
    pids = project.root / "pids"
    pids.mkdir()
    with project.start("run", "-j2", env={**os.environ, "TMPDIR": str(tmp_path)}) as process:
        try:
            wait_until(lambda: len(os.listdir(pids)) == 3)
            assert all(map(is_running, os.listdir(pids)))
        finally:
            process.kill()
    wait_until(lambda: not any(map(is_running, os.listdir(pids))))
    assert not project.results()


def test_the_next_run_clears_the_folder_of_a_killed_run_only(project, tmp_path, monkeypatch):
    one_step(project, 'touch "$home/started"; sleep 600', "slow.toml", results="slow")
    scratch = tmp_path / "scratch"
    (scratch / "mine").mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with project.start("run", "slow.toml") as process:
        try:
            wait_until((project.root / "started").exists)
            project.counting().run()
            assert len(os.listdir(scratch)) == 2
        finally:
            process.kill()
    assert not project.counting().run().work
    assert os.listdir(scratch) == ["mine"]


@pytest.mark.parametrize("results", ["results", "elsewhere"])
def test_two_runs_at_once_that_share_a_step_agree(project, results):
    # Each job waits until both runs are in the step.
    meet = (
        'touch "$home/room/$PPID"; until [ $(ls "$home/room" | wc -l) = 2 ]; do sleep 0.02; done; '
        "wc -w < text > out"
    )
    one_step(project, meet, "one.toml")
    one_step(project, meet, "two.toml", results)
    (project.root / "room").mkdir()
    with project.start("run", "one.toml") as one, project.start("run", "two.toml") as two:
        assert (one.communicate()[1], two.communicate()[1]) == ("", "")
    assert (one.returncode, two.returncode) == (0, 0)
    assert project.results() == {"count/a.txt": "1", "count/b.txt": "2", "total": "1\n2"}
    assert (project.root / results / "total").read_text() == "1\n2\n"
    assert not load(project.root / "two.toml").run().work


def test_watch_follows_files_and_outlives_a_broken_pipeline(project):
    project.write({"pipeline.toml": EXAMPLE})
    with project.start("run", "--watch", "--json") as process:
        try:
            assert counts(process.stdout.readline())["count"] == (2, 0, 0, 0)
            project.write({"books/c.txt": "one two three"})
            assert counts(process.stdout.readline())["count"] == (1, 2, 0, 0)
            project.write({"pipeline.toml": EXAMPLE.replace("config", "confg")})
            assert "confg" in process.stderr.readline()
            project.write({"pipeline.toml": EXAMPLE.replace("= 3", "= 4")})
            assert counts(process.stdout.readline())["count"] == (3, 0, 0, 0)
            assert project.results()["total"] == "1"
        finally:
            process.terminate()


def test_a_terminal_gets_progress_bars(project):
    project.write({"pipeline.toml": EXAMPLE})
    ours, theirs = pty.openpty()
    shown = b""
    with project.start("run", "--json", stderr=theirs, env={**os.environ, "TERM": "xterm"}) as run:
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
        assert counts(run.stdout.read())["count"] == (2, 0, 0, 0)
    os.close(ours)
    assert b"count" in shown and b"2/2" in shown


@pytest.mark.taskvine
def test_a_port_that_is_taken_is_one_line(project):
    project.write({"pipeline.toml": EXAMPLE})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = project.cli("run", "--port", str(port))
    assert done.returncode == 1
    assert done.stderr == f"vinecache: cannot listen on port {port}: Address already in use\n"
