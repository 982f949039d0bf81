"""A stock worker has no guard, so each task works on copies. Alone, and beside our workers."""

import os
from contextlib import contextmanager

import pytest

from tests.support.calls import call, shell_library
from tests.support.cluster import OURS, STOCK
from tests.support.content import SURVEY, awkward_tree, bulky, survey, write
from tests.support.scribbling import BACKDATED, FORCE, SEEN, on, shared_inputs, wait_for
from vinecache.taskvine import copies, route

DAMAGE = f"{BACKDATED} && chmod +x {{0}}"
LOOK = f"test ! -x {{0}} && {SEEN}"
LIBRARY_PID = "cut -d ' ' -f 4 /proc/$PPID/stat"


@pytest.fixture
def stock(cluster):
    cluster.program = STOCK
    return cluster


@pytest.mark.parametrize("linked", [False, True])
def test_a_change_reaches_no_other_task_and_costs_no_second_run(stock, tmp_path, caplog, linked):
    runs = tmp_path / "runs"
    with stock.run() as run:
        temp = run.m.declare_temp()
        run.submit(run.task("echo clean > out", outputs={"out": temp}))
        for file, path in [*shared_inputs(run, tmp_path), (temp, "in")]:
            writer = run.task(f"echo >> {runs}; {DAMAGE}; {SEEN}".format(path))
            writer.add_input(file, "in", mount_symlink=linked)
            assert run.finish(writer).std_output == "dirty\n"
            assert run.see(file, LOOK.format(path)) == "clean\n"
    assert (runs.read_text(), caplog.text) == ("\n" * 6, "")


@pytest.mark.parametrize("name", ["in", "a b/'$(c)", "."])
def test_a_copy_is_exact(stock, tmp_path, name):
    top = awkward_tree(tmp_path / "tree" / "in")
    write(tmp_path / "tree" / ".hidden", "clean\n")
    with stock.run() as run:
        tree = run.m.declare_file(top.parent, cache=True)
        for _ in range(2):
            task = run.task(f'cd "$TOP" && cat .hidden && ({DAMAGE.format(".hidden")}) && {SURVEY}')
            task.set_env_var("TOP", name)
            task.add_input(tree, name)
            assert run.finish(task).std_output == "clean\n" + survey(top)


def test_linked_trees_stay_links_and_apart(stock, tmp_path):
    with stock.run() as run:
        trees = [run.m.declare_file(write(tmp_path / n / n, "").parent, cache=True) for n in "ab"]
        for _ in range(2):
            task = run.task("test -L a && test -L b && ls a/ && ls b/ && touch a/new b/new")
            for name, tree in zip("ab", trees, strict=True):
                task.add_input(tree, name, mount_symlink=True)
            assert run.finish(task).std_output == "a\nb\n"


def test_the_copy_of_a_linked_tree_is_off_the_tasks_disk_and_is_cleared(stock):
    with stock.run() as run:
        maker = run.task("mkdir -p out/sub; seq 99999 > out/sub/file; chmod a-w out/sub")
        tree = run.m.declare_minitask(maker, "out", cache=True)
        for _ in range(3):
            task = run.task("wc -l < in/sub/file; find . -name file; ls ../temp/* | wc -l")
            task.add_input(tree, "in", mount_symlink=True)
            assert run.finish(task).std_output == "99999\n1\n"


def test_nothing_behind_a_link_is_made_writable(stock, tmp_path):
    mine = write(tmp_path / "mine", "")
    mine.chmod(0o444)
    write(tmp_path / "tree" / "file", "").with_name("link").symlink_to(mine)
    with stock.run() as run:
        inputs = {".": run.m.declare_file(tmp_path / "tree")}
        assert run.finish(*(run.task("echo >> file", inputs) for _ in range(2))).successful()
    assert mine.stat().st_mode & 0o777 == 0o444


def test_a_call_that_is_cancelled_while_it_copies_harms_no_other(stock, tmp_path):
    copying, go = tmp_path / "copying", tmp_path / "go"
    slow = f'#!/bin/sh\ntest $2 = ./data && touch {copying} && {wait_for(go)}; exec /bin/cp "$@"'
    write(tmp_path / "bin" / "cp", slow).chmod(0o755)
    with stock.run() as run:
        library = shell_library(run)
        library.set_env_var("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
        run.m.install_library(library)
        run.submit(doomed := call("true", data=run.m.declare_buffer("data", cache=True)))
        run.until(copying.exists)
        run.submit(before := call(LIBRARY_PID))
        run.until(lambda: before.state == "DONE")
        run.m.cancel_by_task_id(doomed.id)
        run.drain()
        go.touch()
        after = run.finish(call(f"sleep 0.3; {LIBRARY_PID}"))
        assert after.output == before.output


def test_a_minitask_works_on_copies(stock):
    with stock.run() as run:
        file = run.m.declare_buffer("clean\n", cache=True)
        maker = run.task(f"{FORCE.format('in')}; mv in out", {"in": file})
        assert run.see(run.m.declare_minitask(maker, "out", cache=True)) == "dirt\n"
        assert run.see(file) == "clean\n"


@pytest.mark.slow
def test_hundreds_of_shared_inputs_fit(stock):
    with stock.run() as run:
        inputs = {f"in/{n}": run.m.declare_buffer(f"{n}\n", cache=True) for n in range(400)}
        assert run.finish(run.task("find in -links 1 | wc -l", inputs)).std_output == "400\n"


@pytest.mark.parametrize("mode", ["fork", "direct"])
def test_a_change_by_a_call_reaches_no_other_call_or_task(stock, tmp_path, caplog, mode):
    with stock.run(flags=("--cores", "3")) as run:
        file = run.m.declare_file(write(tmp_path / "in", bulky("clean")), cache="forever")
        library = shell_library(run, mode, init_command="DATA=$PWD/in")
        library.add_input(file, "in")
        library.set_memory(100)
        library.set_disk(100)
        run.m.install_library(library)
        writer = call(f"{FORCE.format('$DATA')}; {DAMAGE}; {SEEN}".format("data"), data=file)
        assert run.finish(writer).output == "dirty\n"
        assert run.finish(call(LOOK.format("data"), data=file)).output == "clean\n"
    with stock.run() as run:
        file = run.m.declare_file(tmp_path / "in", cache="forever")
        assert run.see(file, LOOK.format("in")) == "clean\n"
    assert not caplog.text


@pytest.mark.parametrize("reader", ["task", "call", "library"])
def test_a_file_that_was_damaged_between_runs_is_found(stock, tmp_path, caplog, reader):
    path = write(tmp_path / "in", "clean\n")
    with stock.run() as run:
        run.see(run.m.declare_file(path, cache="forever"))
    [held] = (one for one in stock.folder.glob("node-workspace/cache/file-*") if not one.suffix)
    held.chmod(0o600)
    held.write_text("dirty\n")
    with stock.run() as run:
        file = run.m.declare_file(path, cache="forever")
        if reader == "task":
            assert run.see(file) == "clean\n"
            return
        library = shell_library(run, init_command="DATA=$PWD/in")
        if reader == "call":
            run.m.install_library(library)
            assert run.finish(call("cat data", data=file)).output == "clean\n"
            return
        library.add_input(file, "in")
        run.m.install_library(library)
        run.submit(reading := call("cat $DATA"))
        # Not until it is done: a busy stock worker can hang when it ends the old library.
        run.until(lambda: caplog.text or reading.state == "DONE")
        assert "was changed on a worker" in caplog.text


@pytest.mark.parametrize("copying", [True, False])
def test_large_copies_are_pointed_out_and_can_be_turned_off(
    stock, tmp_path, caplog, monkeypatch, copying
):
    monkeypatch.setattr(copies, "LARGE_BYTES", 1000)
    monkeypatch.setattr(route, "_GRACE_SECONDS", 0)
    with stock.run(copy_on_stock=copying) as run:
        file = run.m.declare_file(write(tmp_path / "in", bulky("clean")), cache=True)
        for _ in range(2):
            assert run.see(file, "sleep 1; find in -links 1") == "in\n" * copying
    assert caplog.text.count("copy_on_stock=False") == copying


@contextmanager
def mixed_pool(cluster):
    with (
        cluster.run(flags=("--feature", OURS), delivery="push") as run,
        cluster.worker(run.m.port, "--feature", STOCK, program=STOCK),
    ):
        yield run


def made_on(kind, run):
    temp = run.m.declare_temp()
    run.submit(on(kind, run.task("echo clean > out; seq 99999 >> out", outputs={"out": temp})))
    return temp


@pytest.mark.parametrize("damage", [BACKDATED, "c=chmod; $c +x {0}"], ids=["write", "chmod"])
@pytest.mark.parametrize("what", [OURS, STOCK, "small", "large"])
def test_a_change_on_our_worker_reaches_no_stock_peer(cluster, tmp_path, what, damage):
    changed, done = tmp_path / "changed", tmp_path / "done"
    with mixed_pool(cluster) as run:
        if what in (OURS, STOCK):
            file = made_on(what, run)
        else:
            file = run.m.declare_buffer(bulky("clean", 10 if what == "small" else 300_000), True)
            file.set_mode(0o644)
        changing = f"{damage.format('in')}; touch {changed}; {wait_for(done)}"
        run.submit(on(OURS, run.task(changing, {"in": file})))
        run.until(changed.exists)
        reader = on(STOCK, run.task(f"{LOOK.format('in')}; touch {done}", {"in": file}))
        assert run.finish(reader).std_output == "clean\n"


@pytest.mark.parametrize("by", ["task", "call"])
def test_a_temp_from_a_stock_worker_is_copied_on_ours(cluster, caplog, by):
    with mixed_pool(cluster) as run:
        temp, command = made_on(STOCK, run), f"{SEEN}; {FORCE}".format("data")
        if by == "call":
            run.m.install_library(on(OURS, shell_library(run)))
        for _ in range(2):
            writer = call(command, data=temp) if by == "call" else run.task(command, {"data": temp})
            assert run.finish(on(OURS, writer)).output == "clean\n"
        assert run.m.fetch_file(temp).startswith("clean\n")
    assert not caplog.text


def test_sound_temps_and_buffers_cross_to_a_stock_worker_at_no_cost(cluster, caplog):
    with mixed_pool(cluster) as run:
        tool, data = run.m.declare_temp(), run.m.declare_buffer(os.urandom(300_000), cache=True)
        making = "echo 'wc -c < data' > out; chmod +x out"
        run.submit(on(OURS, run.task(making, {"data": data}, {"out": tool})))
        inputs = {"tool": tool, "data": data, "plain": made_on(OURS, run)}
        assert run.finish(on(STOCK, run.task("./tool", inputs))).std_output == "300000\n"
    assert not caplog.text
