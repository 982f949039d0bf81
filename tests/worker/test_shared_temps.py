"""A task may write to a temp, and no other task, worker or fetch sees it."""

import pytest

import vinecache.taskvine as vine
from tests.support.scribbling import BACKDATED, FORCE, SEEN, on, wait_for


def clean_temp(run, path="in"):
    temp = run.m.declare_temp()
    making = f"mkdir -p $(dirname {path}); echo clean > {path}"
    run.submit(on("node", run.task(making, outputs={"in": temp})))
    return temp


@pytest.mark.parametrize("path", ["in", "in/file"])
def test_a_write_at_once_reaches_no_other_task(cluster, path):
    with cluster.run() as run:
        temp = clean_temp(run, path)
        command = f"{SEEN}; {FORCE}; {SEEN}".format(path)
        consumers = [run.task(command, {"in": temp}) for _ in range(4)]
        run.finish(*consumers)
        assert [task.std_output for task in consumers] == ["clean\ndirt\n"] * 4
        assert run.see(temp, SEEN.format(path)) == "clean\n"


@pytest.mark.parametrize("scribble", [FORCE, BACKDATED], ids=["plain", "backdated"])
def test_the_only_task_that_has_a_temp_may_write_to_it(cluster, caplog, scribble):
    with cluster.run() as run:
        temp = clean_temp(run)
        assert run.see(temp, f"{scribble}; head -c 4 in".format("in")) == "dirt"
        assert not caplog.text
        assert run.see(temp) == "clean\n"


def test_a_temp_that_was_written_to_is_made_again_for_a_fetch(cluster):
    with cluster.run() as run:
        temp = clean_temp(run)
        run.see(temp, FORCE.format("in"))
        assert run.m.fetch_file(temp) == "clean\n"


@pytest.mark.parametrize("maker", ["command", "call"])
def test_a_write_reaches_no_other_worker_while_the_writer_runs(cluster, tmp_path, caplog, maker):
    def make():
        with open("in", "w") as stream:
            stream.write("clean\n")

    written, done = tmp_path / "written", tmp_path / "done"
    with cluster.run(workers=2) as run:
        if maker == "call":
            library = run.m.create_library_from_functions("maker", make, add_env=False)
            library.set_cores(1)
            run.m.install_library(library)
            call, temp = vine.FunctionCall("maker", "make"), run.m.declare_temp()
            call.add_output(temp, "in")
            run.submit(on("node", call))
        else:
            temp = clean_temp(run)
        writing = f"{FORCE.format('in')}; touch {written}; {wait_for(done)}"
        run.submit(on("node", run.task(writing, {"in": temp})))
        run.until(written.exists)
        run.submit(reader := on("node2", run.task("cat in", {"in": temp})))
        run.until(lambda: reader.state == "DONE" or caplog.text)
        done.touch()
        run.drain()
        assert reader.std_output == "clean\n"


def test_a_write_reaches_no_task_that_had_the_temp_first(cluster, tmp_path):
    started, written = tmp_path / "started", tmp_path / "written"
    with cluster.run() as run:
        temp = clean_temp(run)
        run.submit(
            reader := run.task(f"touch {started}; {wait_for(written)}; cat in", {"in": temp})
        )
        run.until(started.exists)
        run.finish(run.task(f"{FORCE.format('in')}; touch {written}", {"in": temp}))
        assert reader.std_output == "clean\n"


def test_a_temp_that_is_a_link_to_an_input_is_no_way_to_change_that(cluster):
    with cluster.run() as run:
        shared, temp = run.m.declare_buffer("clean\n", cache=True), run.m.declare_temp()
        run.submit(run.task("mv in out", {"in": shared}, {"out": temp}))
        run.see(temp, BACKDATED.format("in"))
        assert run.see(shared) == run.see(temp) == "clean\n"


def test_a_temp_that_is_updated_and_passed_on_costs_no_second_run(cluster, tmp_path, caplog):
    runs = tmp_path / "runs"
    with cluster.run() as run:
        temp = clean_temp(run)
        for step in "123":
            command = f"printf {step} >> {runs}; truncate -s -1 in; echo {step} >> in; mv in out"
            run.submit(run.task(command, {"in": temp}, {"out": (temp := run.m.declare_temp())}))
        assert run.see(temp) == "clean123\n"
    assert (runs.read_text(), caplog.text) == ("123", "")


def test_a_flood_of_writes_to_one_temp_harms_no_other(cluster, caplog):
    with cluster.run() as run:
        quiet, busy = clean_temp(run), clean_temp(run)
        run.see(quiet)
        run.see(busy, "for n in $(seq 20000); do echo >> in; done")
        assert (run.see(quiet), caplog.text) == ("clean\n", "")
