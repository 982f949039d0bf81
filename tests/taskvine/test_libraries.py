"""A call runs on the library that it was named with, and on that library's whole inputs."""

import os
import shutil

import pytest

import vinecache.taskvine as vine
from tests.support.calls import call, shell_library
from tests.support.content import write
from tests.support.scribbling import FORCE, on, wait_for

# A sitecustomize.py. It cuts off the launcher, but not vine_worker, which is no Python program.
FIREWALL = """
import socket

def connect(self, address, connect=socket.socket.connect):
    if self.family != socket.AF_UNIX:
        raise ConnectionRefusedError(111, "Connection refused")
    connect(self, address)

socket.socket.connect = connect
"""


def library_with(run, file, slots=2):
    library = shell_library(run, init_command="DATA=$PWD/in")
    library.add_input(file, "in", mount_symlink=True)
    library.set_function_slots(slots)
    return library


def install(run, text, slots=2):
    run.m.install_library(library_with(run, run.m.declare_buffer(text, cache=True), slots))


@pytest.mark.parametrize("given", [True, False], ids=["given", "packed"])
def test_libraries_that_differ_only_in_a_constant_stay_apart(cluster, tmp_path, monkeypatch, given):
    """As in a sweep: managers in one folder generate them, and only then is one used."""
    script = write(tmp_path / "env" / "bin" / "run_in_env", '#!/bin/sh\nexec env UNIT=m "$@"\n')
    script.chmod(0o700)
    packed = shutil.make_archive(tmp_path / "env", "gztar", tmp_path / "env")
    packings = []  # TaskVine's own packing needs conda.
    monkeypatch.setattr(
        "ndcctools.poncho.package_serverize.pack_library_code",
        lambda _, path: packings.append(shutil.copy(packed, path)),
    )

    def library_of(manager, factor):
        def scale(x):
            return f"{x * factor} {os.environ['UNIT']}"

        return manager.create_library_from_functions("lib", scale, poncho_env=given and packed)

    folder = {"run_info_path": str(tmp_path / "shared")}
    with cluster.run(memoize=True, **folder) as run, cluster.manager(**folder) as other:
        libraries = {factor: library_of(run.m, factor) for factor in (2, 3)}
        library_of(other, 4)
        for factor, library in libraries.items():
            run.m.install_library(library)
            assert run.finish(vine.FunctionCall("lib", "scale", 10)).output == f"{10 * factor} m"
    assert len(packings) == (0 if given else 1)


@pytest.mark.parametrize("slots", [1, 2])
def test_a_library_is_replaced_while_a_call_runs(cluster, tmp_path, slots):
    started, go = tmp_path / "started", tmp_path / "go"
    with cluster.run() as run:
        install(run, "old", slots)
        run.submit(running := call(f"touch {started}; {wait_for(go)}; cat $DATA"))
        run.until(started.exists)
        install(run, "new", slots)
        go.touch()
        assert (run.finish(call("cat $DATA")).output, running.output) == ("new", "new")


def test_a_library_is_replaced_while_there_is_no_worker(cluster):
    with cluster.run(workers=0) as run:
        install(run, "old")
        run.submit(early := call("cat $DATA"))
        run.m.wait(1)
        install(run, "new")
        run.submit(late := call("cat $DATA"))
        run.m.wait(1)
        with cluster.worker(run.m.port):
            run.drain()
        assert (early.output, late.output) == ("new", "new")


@pytest.mark.parametrize("workers", [0, 1])
def test_the_calls_of_a_removed_library_end(cluster, tmp_path, workers):
    started = tmp_path / "started"
    with cluster.run(workers=workers) as run:
        install(run, "old")
        run.submit(task := call(f"touch {started}; sleep 60"))
        run.m.wait(1)
        run.until(lambda: started.exists() or not workers)
        run.m.remove_library("shell")
        run.drain()
        assert (task.result, run.m.check_library_exists("shell")) == ("missing library", False)


def test_a_write_to_its_tree_costs_a_busy_library_no_call_and_no_input(cluster, tmp_path, caplog):
    write(tmp_path / "tree" / "kept", "kept\n")
    write(tmp_path / "tree" / "written", "")
    with cluster.run(workers=2) as run:
        run.m.install_library(library_with(run, run.m.declare_file(tmp_path / "tree", cache=True)))
        steps = ["sleep 0.02"] * 20 + [FORCE.format("$DATA/written")] + ["sleep 0.02"] * 20
        run.finish(*(calls := [call(f"{step}; cat $DATA/kept") for step in steps]))
        assert {one.output for one in calls} == {"kept\n"}
    assert caplog.text.count("was changed on a worker") == 1


def test_a_call_that_repeats_itself_passes_its_audit(cluster, caplog):
    for audit, reused in ((0, False), (1, False), (0, True)):
        with cluster.run(memoize=True, audit=audit) as run:
            install(run, "same")
            task = run.finish(call("cat $DATA; printf said >&2"))
            assert (task.output, task.cached) == ("same", reused)
    assert (task.std_output, caplog.text) == ("said", "")


@pytest.mark.parametrize("path", ["$DATA/file", "own/file"])
def test_a_call_runs_on_a_later_worker_that_cannot_pull(cluster, tmp_path, caplog, path):
    write(tmp_path / "tree" / "file", "text")
    cut_off = {"PYTHONPATH": str(write(tmp_path / "site" / "sitecustomize.py", FIREWALL).parent)}
    with cluster.run() as run:
        tree = run.m.declare_file(tmp_path / "tree", cache=True)
        inputs = {"own": tree} if path == "own/file" else {}
        run.m.install_library(shell_library(run) if inputs else library_with(run, tree))
        assert run.finish(call(f"cat {path}", **inputs)).output == "text"
        with cluster.worker(run.m.port, "--feature", "far", node="far", env=cut_off):
            assert run.finish(on("far", call(f"cat {path}", **inputs))).output == "text"
    assert caplog.text.count("so it will be pushed") == 1


@pytest.mark.parametrize("memoize", [False, True])
@pytest.mark.parametrize("text", ["old", "new"])
def test_a_lost_temp_is_made_again_only_by_a_library_like_the_first(cluster, memoize, text):
    with cluster.run(memoize=memoize) as run:
        install(run, "old")
        (producer := call("cat $DATA > out")).add_output(temp := run.m.declare_temp(), "out")
        run.finish(producer)
        run.m.prune_file(temp)
        install(run, text)
        said = run.finish(run.task("cat in", {"in": temp})).std_output
    assert said == "old" if text == "old" else "its library has changed" in said
