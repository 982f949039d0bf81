"""Function calls are guarded as commands are, and so are their library's inputs."""

import pytest

from tests.support.calls import call, shell_library
from tests.support.cluster import OURS, STOCK
from tests.support.content import SURVEY, awkward_tree, bulky, survey, write
from tests.support.scribbling import BACKDATED, FORCE, SEEN, on, wait_for


@pytest.mark.parametrize("mode", ["fork", "direct"])
@pytest.mark.parametrize("size", [10, 300_000])
def test_a_write_by_a_call_reaches_no_later_one(cluster, tmp_path, caplog, mode, size):
    with cluster.run(memoize=True) as run:
        run.m.install_library(shell_library(run, mode))
        file = run.m.declare_file(write(tmp_path / "in", bulky("clean", size)), cache="forever")
        writer = call(f"{SEEN}; {BACKDATED}; {SEEN}".format("data"), data=file)
        assert run.finish(writer).output == "clean\ndirty\n"
        assert run.finish(call(SEEN.format("data"), data=file)).output == "clean\n"
    assert "was changed on a worker" in caplog.text


def test_a_write_reaches_no_call_that_runs_meanwhile(cluster, tmp_path):
    started, written = tmp_path / "started", tmp_path / "written"
    with cluster.run() as run:
        run.m.install_library(shell_library(run))
        file = run.m.declare_file(write(tmp_path / "in", bulky("clean")), cache=True)
        reader = call(f"touch {started}; {wait_for(written)}; head -n 1 data", data=file)
        writer = call(f"{wait_for(started)}; {FORCE.format('data')}; touch {written}", data=file)
        run.finish(reader, writer)
        assert reader.output == "clean\n"


@pytest.mark.parametrize("writer_ends", ["exit", "kill -9 $$"])
@pytest.mark.parametrize("running", [False, True])
def test_a_write_to_a_librarys_input_reaches_no_call(cluster, tmp_path, writer_ends, running):
    with cluster.run(flags=("--cores", "3")) as run:
        tree = run.m.declare_file(write(tmp_path / "tree" / "file", "clean\n").parent, cache=True)
        library = shell_library(run, init_command="DATA=$PWD/in")
        library.add_input(tree, "in", mount_symlink=True)
        library.set_memory(100)
        library.set_disk(100)
        run.m.install_library(library)
        if running:
            assert run.finish(call("cat $DATA/*")).output == "clean\n"
        run.finish(run.task(f"{FORCE.format('in/file')}; {writer_ends}", {"in": tree}))
        assert run.finish(call("cat $DATA/*")).output == "clean\n"


def test_a_wrong_copy_from_a_peer_reaches_no_call(cluster, tmp_path):
    seen = tmp_path / "seen"
    with cluster.run(workers=2) as run:
        file = run.m.declare_file(write(tmp_path / "in", bulky("clean")), cache=True)
        run.finish(on("node", run.task(f"{BACKDATED.format('in')}; kill -9 $$", {"in": file})))
        run.m.install_library(shell_library(run))
        reader = on("node2", call(f"head -n 1 data | tee -a {seen}", data=file))
        assert run.finish(reader).output == "clean\n"
    assert seen.read_text() == "clean\n"


@pytest.mark.parametrize("program", [OURS, STOCK])
def test_a_directory_that_a_call_makes_arrives_exactly(cluster, tmp_path, caplog, program):
    cluster.program = program
    top = awkward_tree(tmp_path / "tree")
    with cluster.run(workers=2) as run:
        run.m.install_library(on("node", shell_library(run)))
        maker, temp = call(f"cp -a {top} temp; cp -a {top} kept"), run.m.declare_temp()
        maker.add_output(temp, "temp")
        maker.add_output(run.m.declare_file(tmp_path / "kept"), "kept")
        reader = on("node2", run.task(SURVEY, {"in": temp}))
        run.finish(on("node", maker), reader)
    assert reader.std_output == survey(tmp_path / "kept") == survey(top)
    assert not caplog.text
