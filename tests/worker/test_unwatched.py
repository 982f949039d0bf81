"""What the guard cannot watch is not shared. A user namespace gives a worker low limits."""

import os

import pytest

from tests.support.calls import call, shell_library
from tests.support.content import write
from tests.support.scribbling import (
    BACKDATED,
    CHMOD,
    PLAIN,
    SEEN,
    UNDO,
    numbered_files,
    on,
    shared_inputs,
    wait_for,
)

pytestmark = pytest.mark.system
LINKS = "stat -Lc %h {}"


def limited(folder, limit, setup="true"):
    name, value = limit.split()
    inner = f"echo {value} > /proc/sys/user/max_fanotify_{name} && {setup}"
    inner += ' && exec vinecache-worker "$@"'
    wrapper = write(folder / "worker", f"#!/bin/sh\nexec unshare -Urm sh -c '{inner}' sh \"$@\"")
    wrapper.chmod(0o755)
    return str(wrapper)


def library_with(run, file):
    library = shell_library(run)
    library.add_input(file, "in")
    return library


def logs(folder):
    return "".join(log.read_text() for log in folder.glob("worker-*.log"))


@pytest.mark.parametrize(("limit", "linked"), [("groups 0", False), ("marks 0", True)])
def test_changes_that_are_undone_reach_no_other_task(cluster, tmp_path, caplog, limit, linked):
    cluster.program = limited(tmp_path, limit)
    with cluster.run() as run:
        temp = run.m.declare_temp()
        run.submit(run.task("echo clean > out", outputs={"out": temp}))
        for number, (file, path) in enumerate([*shared_inputs(run, tmp_path), (temp, "in")]):
            started, changed, read = (tmp_path / f"{number}-{step}" for step in "123")
            look = f"{SEEN}; {PLAIN.format('{0}')}".format(path)
            change = f"{BACKDATED}; {CHMOD.format('+x', '{0}')}; touch {changed}".format(path)
            reader = run.task(f"touch {started}; {wait_for(changed)}; {look}; touch {read}")
            changer = run.task(f"{change}; {wait_for(read)}; {UNDO.format(path)}")
            for task in (reader, changer):
                task.add_input(file, "in", mount_symlink=linked)
            run.submit(reader)
            run.until(started.exists)
            assert run.finish(changer).successful()
            assert reader.std_output == "clean\nplain\n"
    assert not caplog.text
    assert logs(tmp_path).count("each task gets its own copies") == 1


def test_copies_of_a_linked_tree_are_cleared_while_others_are_made(cluster, tmp_path, caplog):
    cluster.program = limited(tmp_path, "groups 0")
    making = "mkdir out && cd out && mkfifo fifo && seq 400 | xargs touch"
    with cluster.run(flags=("--cores", "4")) as run:
        tree = run.m.declare_minitask(run.task(making), "out", cache=True, deterministic=False)
        tasks = [run.task("ls in/ | wc -l") for _ in range(24)]
        for task in tasks:
            task.add_input(tree, "in", mount_symlink=True)
        run.finish(*tasks)
        assert 1 <= len(list(tmp_path.glob("w*/temp/vinecache-copies/*"))) <= 8
    assert ({task.std_output for task in tasks}, caplog.text) == ({"401\n"}, "")


def test_a_copy_that_fills_the_disk_is_explained(cluster, tmp_path):
    (small := tmp_path / "small").mkdir()
    program = limited(tmp_path, "groups 0", f"mount -t tmpfs -o size=60m none {small}")
    with (
        cluster.run(workers=0) as run,
        cluster.worker(
            run.m.port, "--disk", "55", program=program, node="small/node", workspace="small/w"
        ),
    ):
        file = run.m.declare_file(write(tmp_path / "in", os.urandom(35 << 20)), cache=True)
        (task := run.task("true", {"in": file})).set_disk(5)
        run.submit(task)
        run.until(lambda: "could not copy its inputs: No space left" in logs(tmp_path))


def test_libraries_and_calls_get_copies(cluster, tmp_path, caplog):
    cluster.program = limited(tmp_path, "groups 0")
    with cluster.run() as run:
        file = run.m.declare_buffer("clean\n", cache=True)
        run.m.install_library(library_with(run, file))
        assert run.finish(call(LINKS.format("data ../libr.*/in"), data=file)).output == "1\n1\n"
    assert not caplog.text


def test_only_what_exceeds_the_limit_is_copied(cluster, tmp_path):
    cluster.program = limited(tmp_path, "marks 50")
    with cluster.run() as run:
        for files, is_copy in [(60, True), (1100, True), (40, False)]:
            tree = run.m.declare_file(numbered_files(tmp_path / f"{files}", files), cache=True)
            assert (run.see(tree, LINKS.format("in/0")) == "1\n") == is_copy


@pytest.mark.parametrize("for_library", [False, True])
def test_no_copy_has_a_mode_that_another_worker_has_changed(cluster, tmp_path, for_library):
    changed, read = tmp_path / "changed", tmp_path / "read"
    with (
        cluster.run(workers=0) as run,
        cluster.worker(run.m.port, "--feature", "a", program=limited(tmp_path, "groups 0")),
        cluster.worker(run.m.port, "--feature", "b"),
    ):
        inputs = {"in": run.m.declare_file(numbered_files(tmp_path / "in", 20), cache="forever")}
        run.finish(on("a", run.task("true", inputs)))
        changing = f"{CHMOD.format('+x', 'in/0')}; touch {changed}; {wait_for(read)}"
        changing += f"; {CHMOD.format('-x', 'in/0')}"
        run.submit(on("b", run.task(changing, inputs)))
        run.until(changed.exists)
        if for_library:
            run.m.install_library(on("a", library_with(run, inputs["in"])))
            reader = call(f"{PLAIN.format('../libr.*/in/0')}; touch {read}")
        else:
            reader = run.task(f"{PLAIN.format('in/0')}; touch {read}", inputs)
        assert run.finish(on("a", reader)).output == "plain\n"


def test_they_are_shared_on_request_and_lasting_changes_are_found(
    cluster, tmp_path, monkeypatch, caplog
):
    cluster.program = limited(tmp_path, "groups 0")
    monkeypatch.setenv("VINECACHE_TRUST_TASKS", "1")
    with cluster.run() as run:
        tree = run.m.declare_file(numbered_files(tmp_path / "in", 20), cache=True)
        assert run.see(tree, LINKS.format("in/0")) != "1\n"
        assert (run.see(tree, "true <> in/0"), caplog.text) == ("", "")
        run.see(tree, CHMOD.format("+x", "in/0"))
        assert run.see(tree, PLAIN.format("in/0")) == "plain\n"
