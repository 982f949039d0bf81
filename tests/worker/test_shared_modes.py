"""No task's result rests on a mode that another task gave to a shared input."""

import os

import pytest

from tests.support.calls import call, shell_library
from tests.support.content import bulky, write
from tests.support.procs import eventually
from tests.support.scribbling import on, shared_inputs, wait_for
from vinecache_worker.guard import inotify, leases

# By a variable, as a script would hide it from the manager.
CHMOD = "c=chmod; $c {} {}"
PLAIN = "test -x {} || echo plain"


@pytest.mark.parametrize("how", ["pull", "push", "link"])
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


@pytest.mark.parametrize("files", [0, 3, 600])
def test_a_chmod_that_is_undone_reaches_no_task_that_runs_meanwhile(cluster, tmp_path, files):
    started, changed, read, done = (tmp_path / step for step in "1234")
    for number in range(files):
        write(tmp_path / "in" / str(number), f"{number}")
    path = "in/0" if files else write(tmp_path / "in", "file").name
    reading = f"touch {started}; {wait_for(changed)}; {PLAIN.format(path)}; touch {read}"
    changing = f"{CHMOD.format('+x', path)}; touch {changed}; {wait_for(read)}"
    with cluster.run() as run:
        inputs = {"in": run.m.declare_file(tmp_path / "in", cache=True)}
        run.submit(reader := run.task(f"{reading}; {wait_for(done)}", inputs))
        run.until(started.exists)
        run.finish(run.task(f"{changing}; sleep 0.3; $c -x {path}; touch {done}", inputs))
        assert reader.std_output == "plain\n"


@pytest.mark.parametrize("linked", [False, True])
def test_a_chmod_from_before_a_tree_is_followed_is_found(cluster, tmp_path, linked):
    changed, read, done = (tmp_path / step for step in "123")
    for number in range(600):
        write(tmp_path / "tree" / str(number), f"{number}")
    with cluster.run() as run:
        tree = run.m.declare_file(tmp_path / "tree", cache=True)
        changing = f"{CHMOD.format('+x', 'in/0')}; touch {changed}; {wait_for(read)}"
        changer = run.task(f"{changing}; $c -x in/0; touch {done}")
        reader = run.task(f"{PLAIN.format('in/0')}; touch {read}; {wait_for(done)}")
        for task in (changer, reader):
            task.add_input(tree, "in", mount_symlink=linked)
        run.submit(changer)
        run.until(changed.exists)
        assert run.finish(reader).std_output == "plain\n"


def test_a_chmod_reaches_no_worker_that_was_seeded_before(cluster, tmp_path):
    for number in range(600):  # So many that the first task is over before they are followed.
        write(tmp_path / "tree" / str(number), f"{number}")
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
        "chmod -R +x . && ./tool",
        "chmod 600 ready && sh ready",
        "c=chmod; $c 755 ready && $c 644 tool && ./ready",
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


@pytest.mark.parametrize("trouble", ["no watches", "overflow"])
def test_a_chmod_is_found_when_inotify_fails(tmp_path, monkeypatch, trouble):
    if trouble == "no watches":
        monkeypatch.setattr(inotify.Inotify, "watch", lambda *_: None)
    path = write(tmp_path / "file", "")
    files = leases.Files([str(path)], None, sealed=False)
    assert files.intact()
    pending = inotify.Inotify.pending
    lost = lambda self: [(inotify.LOST, 0) for _ in pending(self)]  # noqa: E731
    monkeypatch.setattr(inotify.Inotify, "pending", lost)
    os.chmod(path, 0o700)
    assert eventually(lambda: not files.intact())
    files.close()
