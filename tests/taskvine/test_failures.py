"""Inputs that change or do not arrive: the right bytes, or the cause, and no one else waits."""

import hashlib
import logging
import os
import signal
import socket
import time

import pytest

import vinecache.taskvine as vine
from tests.support.cluster import STOCK, Run
from tests.support.content import FIRST_LINE, bulky, write
from tests.support.origin import Page
from vinecache.service.child import ChildService


def queue_behind_a_gate(run, tmp_path, tasks, change):
    """The tasks are named and queued, then things change, and only then do they run."""
    blocker = run.task(f"touch {tmp_path}/in; until test -e {tmp_path}/out; do sleep .05; done")
    blocker.set_cores(2)
    run.see(run.m.declare_buffer(bulky("probe"), cache=True), "true")
    run.m.submit(blocker)
    run.until((tmp_path / "in").exists)
    run.submit(*tasks)
    run.m.wait(1)
    change()
    (tmp_path / "out").touch()
    run.drain()


def test_an_input_edited_after_naming_is_renamed(any_cluster, tmp_path, origin):
    def publish(version):
        write(tmp_path / "file", bulky(f"file {version}"))
        write(tmp_path / "tree" / "leaf", bulky(f"leaf {version}"))
        return origin.put("/u", Page(f"url {version}\n".encode(), {"ETag": f'"{version}"'}))

    def tasks_for(run):
        return [
            run.task(FIRST_LINE, {"in": run.m.declare_file(tmp_path / "file", "forever")}),
            run.task("head -n 1 in/leaf", {"in": run.m.declare_file(tmp_path / "tree", "forever")}),
            run.task(FIRST_LINE, {"in": run.m.declare_url(url, "forever")}),
        ]

    url = publish("old")
    with any_cluster.run() as run:
        tasks = tasks_for(run)
        queue_behind_a_gate(run, tmp_path, tasks, lambda: publish("new"))
    leaf = "leaf old\n" if any_cluster.program == STOCK else "leaf new\n"  # A pack is a snapshot.
    assert [task.std_output for task in tasks] == ["file new\n", leaf, "url new\n"]

    publish("old")
    with any_cluster.run() as run:
        tasks = tasks_for(run)
        run.finish(*tasks)
    assert [task.std_output for task in tasks] == ["file old\n", "leaf old\n", "url old\n"]


def test_what_cannot_arrive_fails_its_tasks_with_the_cause(any_cluster, tmp_path, origin):
    vanishing = write(tmp_path / "vanishing", bulky("here"))
    fifo_tree = write(tmp_path / "tree" / "file", "").parent
    os.mkfifo(fifo_tree / "pipe")
    wrong = "sha256:" + hashlib.sha256(b"other").hexdigest()
    with any_cluster.run() as run:
        causes = {
            run.m.declare_file(tmp_path / "absent"): "absent: No such file",
            run.m.declare_file(vanishing, cache=True): "vanishing: No such file",
            run.m.declare_file(fifo_tree): "tree/pipe",
            run.m.declare_url(origin.base + "/cached", cache=True): "404",
            run.m.declare_url(origin.base + "/uncached"): "404",
            run.m.declare_url(origin.put("/d", Page(b"x")), True, checksum=wrong): "sha256",
        }
        tasks = [(run.task("cat in", {"in": file}), cause) for file, cause in causes.items()]
        tasks += [(run.task("cat in", {"in": file}), cause) for file, cause in causes.items()]
        queue_behind_a_gate(run, tmp_path, [task for task, _ in tasks], vanishing.unlink)
        for task, cause in tasks:
            assert task.result == "input missing"
            assert cause in task.std_output.lower().replace("no such", "No such").replace("-", "")
        assert run.m.stats.tasks_failed == len(tasks)


def test_a_failing_transfer_starves_no_one_and_is_retried(any_cluster, origin):
    tag = {"ETag": '"1"'}
    url = origin.put("/flaky", Page(bulky("whole"), tag, cut_after=0))
    with any_cluster.run() as run:
        flaky = run.task(FIRST_LINE, {"in": run.m.declare_url(url, cache=True)})
        run.submit(flaky)
        run.until(lambda: origin.downloads() and flaky.state == "READY")
        bystander = run.task("true")
        run.submit(bystander)
        benched_until = time.monotonic() + 14  # TaskVine alone would leave the worker idle for 15.
        run.until(lambda: bystander.state == "DONE")
        assert time.monotonic() < benched_until
        origin.put("/flaky", Page(bulky("whole"), tag))
        run.drain()
    assert flaky.std_output == "whole\n"


def test_a_failure_on_a_worker_that_has_finished_nothing_crashes_nothing(any_cluster, origin):
    url = origin.put("/cut", Page(bulky("cut"), {"ETag": '"1"'}, cut_after=0))
    with any_cluster.run(delivery="push" if any_cluster.program == STOCK else "pull") as run:
        task = run.task("cat in", {"in": run.m.declare_url(url, cache=True)})
        task.set_max_forsaken(0)
        assert run.finish(task).result == "forsaken"
        assert "/cut" in task.std_output


def test_the_probe_says_why_it_pushes(cluster, tmp_path, caplog):
    caplog.set_level(logging.INFO, "vinecache")
    path = write(tmp_path / "file", bulky("data"))
    with cluster.run() as run:
        run.see(run.m.declare_file(path, cache=True), FIRST_LINE)
    assert run.m.cache_stats.bytes_served >= 300_000 and "will be pulled" in caplog.text
    assert caplog.text.count(" moved, ") == 1

    cluster.program = STOCK
    with cluster.run() as run:
        run.see(run.m.declare_file(path, cache=True), FIRST_LINE)
    assert run.m.cache_stats.bytes_served == 0 and "it is a stock vine_worker" in caplog.text


def test_inputs_are_pushed_when_the_service_is_out_of_reach(cluster, tmp_path):
    def service_of(run):
        return run.m._dispatcher.service._process.pid

    with cluster.run() as run:
        assert run.see(run.m.declare_buffer(bulky("one"), True), FIRST_LINE) == "one\n"
        task = run.task(
            FIRST_LINE, {"in": run.m.declare_file(write(tmp_path / "f", bulky("two")), True)}
        )
        queue_behind_a_gate(run, tmp_path, [task], lambda: os.kill(service_of(run), signal.SIGKILL))
        assert task.std_output == "two\n"
    with cluster.run() as run:
        os.kill(service_of(run), signal.SIGKILL)
        assert run.see(run.m.declare_file(tmp_path / "f", True), FIRST_LINE) == "two\n"


def test_a_stock_worker_in_a_pull_pool_gets_only_what_it_can_run(cluster, tmp_path, caplog):
    with cluster.manager(delivery="pull") as manager:
        run = Run(manager, [])
        pulled = run.task(FIRST_LINE, {"in": manager.declare_buffer(bulky("pulled"), True)})
        plain = run.task("true")
        with cluster.worker(manager.port, program=STOCK):
            run.submit(pulled, plain)
            run.until(lambda: "start them with vinecache-worker" in caplog.text)
            assert (pulled.state, plain.state) == ("READY", "DONE")
            with cluster.worker(manager.port):
                run.drain()
    assert pulled.std_output == "pulled\n"


def test_closing_the_manager_stops_its_service(cluster):
    with cluster.manager() as manager:
        address = ("127.0.0.1", manager.service_port)
        socket.create_connection(address).close()
    with socket.socket() as client:
        assert client.connect_ex(address) != 0


def test_hundreds_of_queued_tasks_can_fail_or_be_cancelled_together(cluster):
    with cluster.run() as run:
        failing = run.m.declare_minitask(vine.Task("sleep 0.3; exit 1"), "out", cache=True)
        doomed = [run.task("true", {"in": failing}) for _ in range(300)]
        run.finish(*doomed)
        assert {task.result for task in doomed} == {"input missing"}
        run.submit(*[run.task("true") for _ in range(300)])
        while not run.m.wait(1):
            pass
        assert run.m.cancel_all() > 200
        run.drain()
        assert run.finish(run.task("echo still here")).std_output == "still here\n"
        assert run.m.stats.tasks_waiting == 0


def test_a_call_that_raised_is_not_reused(cluster, tmp_path):
    def read(path):
        with open(path) as stream:
            return stream.read()

    seen = []
    for _ in range(3):
        with cluster.run(memoize=True) as run:
            run.m.install_library(run.m.create_library_from_functions("l", read, add_env=False))
            call = run.finish(vine.FunctionCall("l", "read", str(tmp_path / "late")))
            seen.append((call.cached, call.output.splitlines()[0]))
        write(tmp_path / "late", "here now")
    assert seen == [
        (False, "Traceback (most recent call last):"),
        (False, "here now"),
        (True, "here now"),
    ]


def test_an_interrupted_wait_loses_no_task(cluster):
    def interrupt(*_):
        raise KeyboardInterrupt

    with cluster.run() as run:
        task = run.task(f"kill -USR1 {os.getpid()}")
        previous = signal.signal(signal.SIGUSR1, interrupt)
        try:
            with pytest.raises(KeyboardInterrupt):
                run.finish(task)
        finally:
            signal.signal(signal.SIGUSR1, previous)
        run.drain()
        assert task.successful()


def test_a_file_sent_unchecked_is_not_recorded_if_it_was_edited_and_restored(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr("vinecache.taskvine.sources.STEADY_SECONDS", -1)
    path = write(tmp_path / "file", "one")

    def reader(run):
        return run.task(f"cat in; printf one > {path}", {"in": run.m.declare_file(path)})

    with cluster.run(memoize=True) as run:
        first = reader(run)
        queue_behind_a_gate(run, tmp_path, [first], lambda: write(path, "two"))
        assert (first.std_output, run.finish(reader(run)).std_output) == ("two", "one")


def test_a_renamed_task_keeps_its_place_and_is_one_miss(cluster, tmp_path):
    path = write(tmp_path / "file", bulky("old"))
    with cluster.run(memoize=True) as run:
        first = run.task(FIRST_LINE, {"in": run.m.declare_file(path, cache=True)})
        rest = [run.task(f"sleep 0.3 # {number}") for number in range(20)]
        queue_behind_a_gate(run, tmp_path, [first, *rest], lambda: write(path, bulky("new")))
        assert run.m.cache_stats.task_misses == 23
    sent = "time_when_commit_start"
    assert first.std_output == "new\n" and first.get_metric(sent) < rest[-1].get_metric(sent)


def test_a_service_that_dies_just_after_an_offer_costs_only_time(cluster, tmp_path, monkeypatch):
    def flush(service, real=ChildService.flush):
        service._process.kill()
        service._process.wait()
        real(service)

    with cluster.run() as run:
        run.see(run.m.declare_buffer(bulky("probe"), cache=True), "true")
        monkeypatch.setattr(ChildService, "flush", flush)
        file = run.m.declare_file(write(tmp_path / "in", bulky("whole")), cache=True)
        assert run.see(file, FIRST_LINE) == "whole\n"
