"""No task's result rests on a shared input that another task changed, or that a peer sent wrong."""

import os
import sys
from pathlib import Path

import pytest

import vinecache.taskvine as vine
from tests.support.content import bulky, write
from tests.support.marks import slow
from tests.support.origin import Page, ScriptedOrigin
from tests.support.scribbling import (
    ALLOW,
    BACKDATED,
    FORCE,
    SEEN,
    UNDO,
    WRITES,
    on,
    shared_inputs,
    wait_for,
)
from vinecache import Namer
from vinecache.store.store import Store


@pytest.mark.parametrize("scribble", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("how", ["pull", *slow("push", "link")])
def test_a_forced_write_reaches_no_later_task_or_run(cluster, tmp_path, caplog, how, scribble):
    with cluster.run(delivery="push" if how == "push" else "pull") as run:
        for file, path in shared_inputs(run, tmp_path):
            caplog.clear()
            writer = run.task(f"{SEEN}; {scribble}; {SEEN} | cut -c -4".format(path))
            writer.add_input(file, "in", mount_symlink=how == "link")
            assert run.finish(writer).std_output == "clean\ndirt\n"
            assert run.see(file, SEEN.format(path)) == "clean\n"
            assert "was changed on a worker" in caplog.text
    caplog.clear()
    with cluster.run() as run:
        for file, path in shared_inputs(run, tmp_path):
            assert run.see(file, SEEN.format(path)) == "clean\n"
    assert not caplog.text


def test_a_copy_of_one_cached_file_over_another_is_found(cluster, tmp_path):
    for command, seen in ((f"{ALLOW.format('a')}; cp -p b a; ", "two"), ("", "one")):
        with cluster.run(min_cache="forever") as run:
            inputs = {
                name: run.m.declare_file(write(tmp_path / name, bulky(label)), cache=True)
                for name, label in (("a", "one"), ("b", "two"))
            }
            assert run.finish(run.task(f"{command}head -c 3 a", inputs)).std_output == seen
            assert run.see(inputs["a"], "head -c 3 in") == "one"


@pytest.mark.parametrize(
    "before",
    [
        "mv in moved && cd moved",
        "cd in; IFS=-; set -e",
        "cd in; head -c 2000 /dev/zero",
        "cd in; exec",
        "cd in; set -Cu; unset VINECACHE_HOOK; umask 777; set +C",
    ],
)
def test_nothing_that_a_task_does_first_hides_its_write(cluster, tmp_path, before):
    with cluster.run() as run:
        tree = run.m.declare_file(write(tmp_path / "tree" / "file", "clean\n").parent, cache=True)
        run.see(tree, f"{before}; {FORCE.format('file')}")
        assert run.see(tree, "cat in/file") == "clean\n"


@pytest.mark.parametrize("size", [10, 300_000])
@pytest.mark.parametrize("afterwards", [":", UNDO], ids=["left", "undone"])
def test_a_write_reaches_no_task_that_started_first(cluster, tmp_path, size, afterwards):
    started, written, read, done = (tmp_path / step for step in "1234")
    reading = f"touch {started}; {wait_for(written)}; head -n 1 in; touch {read}; {wait_for(done)}"
    writing = f"{BACKDATED}; touch {written}; {wait_for(read)}; {afterwards}; touch {done}"
    with cluster.run(memoize=True) as run:
        file = run.m.declare_file(write(tmp_path / "in", bulky("clean", size)), cache=True)
        run.submit(reader := run.task(reading, {"in": file}))
        run.until(started.exists)
        assert run.finish(run.task(writing.format("in"), {"in": file})).successful()
        assert reader.std_output == "clean\n"


@pytest.mark.parametrize("level", [False, "forever"])
def test_a_write_reaches_no_other_worker_of_the_node(cluster, tmp_path, level):
    path, written, done = write(tmp_path / "in", bulky("clean")), tmp_path / "1", tmp_path / "2"
    with cluster.run() as first:
        writing = f"{BACKDATED.format('in')}; touch {written}; {wait_for(done)}"
        first.submit(first.task(writing, {"in": first.m.declare_file(path, cache="forever")}))
        first.until(written.exists)
        with cluster.run(memoize=True) as second:
            assert second.see(second.m.declare_file(path, level), SEEN.format("in")) == "clean\n"
        done.touch()


def test_a_write_by_a_task_that_is_killed_reaches_no_later_run(cluster, tmp_path):
    path = write(tmp_path / "in", bulky("clean"))
    with cluster.run() as run:
        file = run.m.declare_file(path, cache="forever")
        killed = run.task(f"{BACKDATED.format('in')}; kill -9 $$", {"in": file})
        assert run.finish(killed).exit_code == 9
    with cluster.run() as run:
        assert run.see(run.m.declare_file(path, "forever"), SEEN.format("in")) == "clean\n"


@pytest.mark.parametrize("context", [False, *slow(True)])
@pytest.mark.parametrize(
    "change",
    [
        "echo dirt > sub/added",
        "rm sub/file",
        "sed -i s/clean/dirty/ sub/file",
        "mkdir __pycache__ && mv sub moved",
        "touch sub/added && touch -r bin sub",
    ],
)
def test_a_change_to_a_linked_tree_reaches_no_other_task(cluster, tmp_path, context, change):
    def run_in_tree(run, command):
        tree = run.m.declare_file(tmp_path / "tree", cache="forever")
        task = run.task(f"true; cd {'__vine_env_0' if context else 'in'} && {command}")
        if context:
            task.add_execution_context(tree)
        else:
            task.add_input(tree, "in", mount_symlink=True)
        assert run.finish(task).successful()
        return task.std_output

    write(tmp_path / "tree" / "sub" / "file", "clean\n")
    write(tmp_path / "tree" / "bin" / "run_in_env", '#!/bin/sh\nexec "$@"').chmod(0o755)
    for commands in ([change], []):
        with cluster.run() as run:
            outputs = [run_in_tree(run, one) for one in (*commands, "cat sub/*")]
            assert outputs[-1] == "clean\n"


def test_an_input_mounted_inside_a_linked_tree_stays_out_of_the_shared_one(cluster, tmp_path):
    with cluster.run() as run:
        tree = run.m.declare_file(write(tmp_path / "tree" / "file", "").parent, cache=True)
        host = run.task("ls in/")
        host.add_input(tree, "in", mount_symlink=True)
        host.add_input(run.m.declare_buffer("guest"), "in/guest")
        assert run.finish(host).std_output == "file\nguest\n"
        assert run.see(tree, "ls in") == "file\n"


def test_a_minitask_keeps_nothing_that_it_made_from_a_changed_input(cluster, tmp_path):
    with cluster.run() as run:
        file = run.m.declare_file(write(tmp_path / "large", bulky("clean")), cache=True)
        run.finish(run.task(f"{FORCE.format('in')}; kill -9 $$", {"in": file}))
        first_line = run.task("head -n 1 in > out", {"in": file})
        assert run.see(run.m.declare_minitask(first_line, "out", cache="forever")) == "clean\n"


@pytest.mark.parametrize("linked", [False, True])
def test_an_output_that_was_an_input_is_a_file_of_its_own(cluster, tmp_path, linked):
    with cluster.run() as run:
        file = run.m.declare_file(write(tmp_path / "in", bulky("clean")), cache=True)
        run.see(file, "true")
        mover = run.task("mv in out", outputs={"out": run.m.declare_file(tmp_path / "out", True)})
        mover.add_input(file, "in", mount_symlink=linked)
        run.finish(mover)
        assert run.see(file, "find -L ../cache -samefile in | wc -l") == "1\n"
        assert run.see(file, "find ../cache -size +200k | wc -l") == "2\n"
    assert (tmp_path / "out").read_bytes() == bulky("clean")


def test_a_fetch_gives_what_a_minitask_made_or_nothing(cluster):
    with cluster.run() as run:
        made = run.m.declare_minitask(vine.Task("echo clean > out"), "out", cache=True)
        lost = run.m.declare_minitask(vine.Task("echo lost > out"), "out", cache=True)
        run.finish(run.task("true", {"a": made, "b": lost}))
        assert run.m.fetch_file(made) == "clean\n"
        run.finish(run.task(f"{FORCE.format('in')}; kill -9 $$", {"in": made}))
        assert run.m.fetch_file(made) is None
        run.workers[0].terminate()
        run.workers[0].wait()
        assert run.m.fetch_file(lost) is None


def test_a_minitasks_product_shares_no_file_with_its_inputs(cluster, tmp_path):
    command = "mkdir out; mv in out/moved; echo > out/own; ln out/own out/twin"
    with cluster.run() as run:
        file = run.m.declare_file(write(tmp_path / "in", bulky("clean")), cache=True)
        made = run.m.declare_minitask(run.task(command, {"in": file}), "out")
        comparing = "cmp in made/moved && ! test made/moved -ef in && test made/own -ef made/twin"
        assert run.finish(run.task(comparing, {"in": file, "made": made})).successful()


def test_nothing_behind_a_linked_directory_is_replaced(cluster, tmp_path):
    mine = write(tmp_path / "mine" / "log", "mine")
    os.link(mine, tmp_path / "twin")
    with cluster.run() as run:
        inputs = {"in": run.m.declare_buffer("shared", cache=True)}
        outputs = {name: run.m.declare_buffer() for name in ("results", "results/log")}
        run.finish(run.task(f"ln -s {mine.parent} results", inputs, outputs))
    assert mine.samefile(tmp_path / "twin")


def test_linked_trees_that_are_first_used_together_are_each_watched(cluster, tmp_path):
    def linked(command, tree):
        task = run.task(command)
        task.add_input(tree, "in", mount_symlink=True)
        return task

    with cluster.run() as run:
        trees = [run.m.declare_file(write(tmp_path / n / n, "").parent, cache=True) for n in "ab"]
        run.finish(run.task("true", dict(zip("ab", trees, strict=True))))
        run.finish(*(linked("sleep 0.1", tree) for tree in trees))
        for name, tree in zip("ab", trees, strict=True):
            run.finish(linked("touch in/added", tree))
            assert run.finish(linked("ls in/", tree)).std_output == f"{name}\n"


def test_bytecode_and_opening_for_writing_cost_no_second_run(cluster, tmp_path, caplog):
    runs = tmp_path / "runs"
    write(tmp_path / "tree" / "package" / "module.py", "print('clean')")
    command = (
        f"echo >> {runs}; true 2> /dev/null <> in/package/module.py; "  # Only root may.
        f"cd in && {sys.executable} -ES -c 'import package.module' && ls package"
    )
    with cluster.run() as run:
        tree = run.m.declare_file(tmp_path / "tree", cache="forever")
        tasks = [run.task(command) for _ in range(4)]
        for task in tasks:
            task.add_input(tree, "in", mount_symlink=True)
            task.set_env_var("LC_ALL", "C")
        run.finish(*tasks)
    assert {task.std_output for task in tasks} == {"clean\n__pycache__\nmodule.py\n"}
    assert (runs.read_text(), caplog.text) == ("\n" * 4, "")


@pytest.mark.parametrize(
    ("change", "undoing"), [("touch added", "rm added"), ("mv file moved", "mv moved file")]
)
def test_a_new_bytecode_folder_hides_no_change_beside_it(cluster, tmp_path, change, undoing):
    started, changed, read, done = (tmp_path / step for step in "1234")
    with cluster.run() as run:
        tree = run.m.declare_file(write(tmp_path / "in" / "file", "").parent, cache=True)
        look = f"ls in/ | grep -v pycache; touch {read}; {wait_for(done)}"
        reader = run.task(f"touch {started}; {wait_for(changed)}; {look}")
        changing = f"cd in; {wait_for(started)}; mkdir __pycache__; {change}; touch {changed}"
        changer = run.task(f"{changing}; {wait_for(read)}; {undoing}; touch {done}")
        for task in (reader, changer):
            task.add_input(tree, "in", mount_symlink=True)
        assert run.finish(changer, reader).std_output == "file\n"


def test_what_a_task_may_do_with_a_shared_input_costs_no_second_run(cluster, tmp_path, caplog):
    runs = tmp_path / "runs"
    command = (
        f"echo >> {runs}; chmod +x tool && ./tool && sed -i s/clean/own/ large tree/file && "
        "echo new > tree/added && ln tree/added twin && mv own tree/ && "
        "head -qn 1 large tree/file host/guest; rm tool; exit 7"
    )
    with cluster.run() as run:
        write(tmp_path / "host" / "other", "")
        inputs = {
            "tool": run.m.declare_file(write(tmp_path / "tool", "echo ran"), cache="forever"),
            "large": run.m.declare_file(write(tmp_path / "large", bulky("clean")), cache=True),
            "tree": run.m.declare_file(write(tmp_path / "tree" / "file", "clean\n").parent, True),
            "host": run.m.declare_file(tmp_path / "host", cache=True),
            "own": run.m.declare_buffer("uncached"),
            "host/guest": run.m.declare_buffer("guest\n"),
        }
        tasks = [run.task(command, inputs) for _ in range(4)]
        run.finish(*tasks)
    assert {(task.std_output, task.exit_code) for task in tasks} == {("ran\nown\nown\nguest\n", 7)}
    assert runs.read_text() == "\n" * 4
    assert not caplog.text


@pytest.mark.slow
def test_thousands_of_shared_inputs_fit(cluster):
    with cluster.run() as run:
        inputs = {f"in/{n}": run.m.declare_buffer(f"{n}\n", cache=True) for n in range(1500)}
        tasks = [run.task("cat in/* | wc -l", inputs) for _ in range(2)]
        run.finish(*tasks)
    assert [task.std_output for task in tasks] == ["1500\n"] * 2


def seen_on(node, run, command, file):
    return run.finish(on(node, run.task(command, {"in": file}))).std_output


@pytest.mark.parametrize("level", [True, "forever"])
def test_a_wrong_copy_from_a_peer_reaches_no_task(cluster, tmp_path, level):
    path, seen = write(tmp_path / "large", bulky("clean")), tmp_path / "seen"
    with cluster.run(workers=2) as run:
        file = run.m.declare_file(path, cache=level)
        held = Path(
            seen_on("node", run, "find $PWD/../cache -samefile in | xargs realpath", file).split()[
                0
            ]
        )
        held.chmod(0o600)
        with held.open("r+b") as stream:
            stream.write(b"dirty")
        assert seen_on("node2", run, f"head -n 1 in | tee -a {seen}", file) == "clean\n"
    assert seen.read_text() == "clean\n"


def test_a_url_that_a_peer_has_from_an_earlier_run_is_checked_and_kept(cluster, tmp_path, caplog):
    data = os.urandom(300_000)
    with ScriptedOrigin(tmp_path / "origin") as origin:
        url = origin.put("/data", Page(data, {"ETag": '"1"'}))
        for nodes in (["node"], ["node", "node2"]):
            with cluster.run(workers=len(nodes)) as run:
                file = run.m.declare_url(url, cache="forever")
                assert {seen_on(node, run, "wc -c < in", file) for node in nodes} == {"300000\n"}
        assert Store(tmp_path / "node2" / "store").read_bytes(Namer().url(url)) == data
    assert not caplog.text
