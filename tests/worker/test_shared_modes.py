"""No task's result rests on a mode that another task gave to a shared input."""

import os
import signal
from contextlib import ExitStack

import pytest

from tests.support.calls import call, shell_library
from tests.support.content import bulky, write
from tests.support.marks import slow
from tests.support.procs import children_of, eventually
from tests.support.scribbling import (
    CHMOD,
    PLAIN,
    guard_of,
    numbered_files,
    on,
    shared_inputs,
    wait_for,
)

MANY = 1100  # Files. Such a tree is watched apart from all else.


@pytest.mark.parametrize("how", ["pull", *slow("push", "link")])
def test_a_chmod_reaches_no_later_task_or_run(cluster, tmp_path, caplog, how):
    with cluster.run(delivery="push" if how == "push" else "pull") as run:
        for file, path in shared_inputs(run, tmp_path):
            caplog.clear()
            run.see(file, "true")
            changer = run.task(f"{CHMOD.format('u+x', path)}; test -x {path}")
            changer.add_input(file, "in", mount_symlink=how == "link")
            assert run.finish(changer).successful()
            assert run.see(file, PLAIN.format(path)) == "plain\n"
            assert "was changed on a worker" in caplog.text
    caplog.clear()
    with cluster.run() as run:
        for file, path in shared_inputs(run, tmp_path):
            assert run.see(file, PLAIN.format(path)) == "plain\n"
    assert not caplog.text


@pytest.mark.parametrize("mode", ["a-x", "u-r"])
def test_a_right_that_was_taken_away_is_back_for_the_next_task(cluster, mode):
    with cluster.run() as run:
        tool = run.m.declare_buffer("tool", cache=True)
        run.finish(run.task(f"{CHMOD.format(mode, 'in')}; kill -9 $$", {"in": tool}))
        assert run.see(tool, "test -x in && cat in") == "tool"


@pytest.mark.parametrize(
    ("files", "changers_worker"), [(0, "a"), (20, "a"), (20, "b"), *slow((MANY, "a"), (MANY, "b"))]
)
def test_a_chmod_that_is_undone_before_any_guard_wakes_reaches_no_other_task(
    cluster, tmp_path, files, changers_worker
):
    reading, changing, go, changed, read, done = (tmp_path / step for step in "123456")
    numbered_files(tmp_path / "in", files)
    path = "in/0" if files else write(tmp_path / "in", bulky("file")).name
    reader = f"touch {reading}; {wait_for(changed)}; {PLAIN.format(path)}; touch {read}"
    changer = f"ln {path} link; touch {changing}; {wait_for(go)}; {CHMOD.format('+x', 'link')}"
    changer += f"; touch {changed}; {wait_for(read)}; {CHMOD.format('-x', 'link')}; touch {done}"
    with cluster.run(workers=0) as run, ExitStack() as stack:
        workers = [
            stack.enter_context(cluster.worker(run.m.port, "--feature", name))
            for name in {"a", changers_worker}
        ]
        inputs = {"in": run.m.declare_file(tmp_path / "in", cache="forever")}
        run.finish(on("a", run.task("true", inputs)))
        run.submit(task := on("a", run.task(f"{reader}; {wait_for(done)}", inputs)))
        run.submit(on(changers_worker, run.task(changer, inputs)))
        run.until(lambda: reading.exists() and changing.exists())
        guards = list(map(guard_of, workers))
        guards += [holder for guard in guards for holder in children_of(guard)]
        for guard in guards:
            os.kill(guard, signal.SIGSTOP)
        go.touch()
        undone = eventually(done.exists)
        for guard in guards:
            os.kill(guard, signal.SIGCONT)
        run.drain()
    assert (undone, task.std_output) == (True, "plain\n")


@pytest.mark.parametrize("flags", ["-c", "-cm"])
def test_a_touch_reaches_no_later_task_nor_another_inputs_empty_file(
    cluster, tmp_path, caplog, flags
):
    for name in ("touched", "other"):
        write(numbered_files(tmp_path / name, 20) / name, "")
    with cluster.run() as run:
        touched, other = (
            run.m.declare_file(tmp_path / n, cache=True) for n in ("touched", "other")
        )
        assert run.see(other, "stat -c %h in/other") == "2\n"  # The cache's and the sandbox's.
        run.see(touched, f"touch {flags} -d 2020-06-01 in/touched")
        for tree, name in [(touched, "touched"), (other, "other")]:
            assert run.see(tree, f"date -r in/{name} +%Y") != "2020\n"
    assert "touched was changed" in caplog.text
    assert "other was changed" not in caplog.text


def test_a_chmod_that_changes_nothing_leaves_the_node_its_copy(cluster, tmp_path, caplog):
    path = write(tmp_path / "in", bulky("clean"))
    with cluster.run() as run:
        run.see(run.m.declare_file(path, cache="forever"), CHMOD.format("u+r", "in"))
    assert "chmod" in caplog.text
    with cluster.run() as run:
        assert run.see(run.m.declare_file(path, cache="forever"), PLAIN.format("in")) == "plain\n"
        assert run.m.cache_stats.bytes_served < 1000


def test_a_chmod_of_a_temp_by_its_only_user_does_not_concern_the_next(cluster, caplog):
    with cluster.run() as run:
        temp = run.m.declare_temp()
        run.submit(run.task("echo made > out", outputs={"out": temp}))
        run.see(temp, CHMOD.format("u+r", "in"))
        run.finish(*(tasks := [run.task("sleep 0.1; cat in", {"in": temp}) for _ in range(2)]))
    assert ([task.std_output for task in tasks], caplog.text) == (["made\n"] * 2, "")


@pytest.mark.parametrize("linked", [False, True])
def test_a_chmod_from_before_a_task_starts_is_found(cluster, tmp_path, linked):
    changed, read, done = (tmp_path / step for step in "123")
    numbered_files(tmp_path / "tree", MANY)
    with cluster.run() as run:
        tree = run.m.declare_file(tmp_path / "tree", cache=True)
        changing = f"{CHMOD.format('+x', 'in/0')}; touch {changed}; {wait_for(read)}"
        changer = run.task(f"{changing}; {CHMOD.format('-x', 'in/0')}; touch {done}")
        reader = run.task(f"{PLAIN.format('in/0')}; touch {read}; {wait_for(done)}")
        for task in (changer, reader):
            task.add_input(tree, "in", mount_symlink=linked)
        run.submit(changer)
        run.until(changed.exists)
        assert run.finish(reader).std_output == "plain\n"


def test_a_chmod_reaches_no_worker_that_was_seeded_before(cluster, tmp_path):
    numbered_files(tmp_path / "tree", 20)
    with cluster.run() as run:
        run.see(run.m.declare_file(tmp_path / "tree", cache="forever"), "true")
    with cluster.run() as run:
        run.finish(run.task("true"))
        for stored in (tmp_path / "node" / "store").rglob("file-*"):
            stored.chmod(0o500)
        tree = run.m.declare_file(tmp_path / "tree", cache="forever")
        assert run.see(tree, PLAIN.format("in/7")) == "plain\n"


@pytest.mark.parametrize("kind", ["file", "temp"])
def test_a_chmod_reaches_no_peer(cluster, tmp_path, kind):
    changed, done = tmp_path / "changed", tmp_path / "done"
    with cluster.run(workers=2) as run:
        file = run.m.declare_file(write(tmp_path / "in", bulky("clean")), cache=True)
        if kind == "temp":
            file = run.m.declare_temp()
            run.submit(on("node", run.task("echo > out", outputs={"out": file})))
        changing = f"{CHMOD.format('u+x', 'in')}; touch {changed}; {wait_for(done)}"
        run.submit(on("node", run.task(changing, {"in": file})))
        run.until(changed.exists)
        reading = f"{PLAIN.format('in')}; touch {done}"
        assert run.finish(on("node2", run.task(reading, {"in": file}))).std_output == "plain\n"


@pytest.mark.parametrize("mode", ["654", "700", "444"])
def test_a_temp_may_have_any_mode(cluster, caplog, mode):
    with cluster.run() as run:
        temp = run.m.declare_temp()
        run.submit(run.task(f"echo made > out; chmod {mode} out", outputs={"out": temp}))
        assert (run.see(temp), caplog.text) == ("made\n", "")


def test_a_chmod_by_a_call_reaches_no_later_one(cluster, tmp_path):
    with cluster.run() as run:
        run.m.install_library(shell_library(run))
        file = run.m.declare_file(write(tmp_path / "in", "file"), cache=True)
        assert run.finish(call("chmod +x data; test -x data", data=file)).successful()
        assert run.finish(call(PLAIN.format("data"), data=file)).output == "plain\n"


def test_a_chmod_of_a_linked_directory_reaches_no_later_task(cluster, tmp_path):
    with cluster.run() as run:
        tree = run.m.declare_file(write(tmp_path / "tree/sub/file", "").parents[1], cache=True)
        for command in ("true", CHMOD.format("u-w", "in/sub"), "find in/sub -prune -perm -700"):
            task = run.task(command)
            task.add_input(tree, "in", mount_symlink=True)
            run.finish(task)
        assert task.std_output == "in/sub\n"


@pytest.mark.parametrize(
    "command",
    [
        "chmod +x tool && ./tool",
        "chmod 755 ./tool; ./tool",
        "chmod -R a+rx 'tree' && tree/tool",
        "chmod u+x to* tree/tool && ./tool",
        "chmod -Rf +x . && ./tool",
        "chmod 600 ready && sh ready",
        "chmod u+w,g-r ready && ./ready",
    ],
)
def test_the_usual_ways_to_make_a_tool_executable_cost_no_second_run(
    cluster, tmp_path, caplog, command
):
    runs, tool = tmp_path / "runs", write(tmp_path / "tree" / "tool", "echo ran")
    with cluster.run() as run:
        inputs = {
            "tool": run.m.declare_file(tool, cache="forever"),
            "tree": run.m.declare_file(tool.parent, cache="forever"),
            "ready": run.m.declare_buffer("echo ran", cache=True),
        }
        assert run.finish(run.task(f"echo >> {runs}; {command}", inputs)).std_output == "ran\n"
        assert run.see(inputs["tool"], PLAIN.format("in")) == "plain\n"
        assert run.see(inputs["tree"], PLAIN.format("in/tool")) == "plain\n"
    assert (runs.read_text(), caplog.text) == ("\n", "")
