"""Outputs come back whole, and the tasks that read them get this run's."""

import os

import pytest

import vinecache.taskvine as vine
from tests.support.cluster import Run
from tests.support.content import FIRST_LINE, SURVEY, awkward_tree, bulky, survey, write


def test_consumers_wait_for_their_producers_in_any_order_of_submission(any_cluster, tmp_path):
    with any_cluster.run() as run:
        consumers = []
        for number in range(16):
            path = write(tmp_path / f"link-{number}", "stale")
            kinds = [
                (run.m.declare_file(path, cache=True),) * 2,
                (run.m.declare_file(path), run.m.declare_file(path)),
                (run.m.declare_temp(),) * 2,
                (run.m.declare_buffer(),) * 2,
            ]
            written, read = kinds[number % 4]
            producer = run.task(f"printf {number} > out", outputs={"out": written})
            consumers.append(run.task("cat in", {"in": read}))
            run.submit(*[producer, consumers[-1]][:: 1 if number < 8 else -1])
        run.drain()
    assert [task.std_output for task in consumers] == [str(number) for number in range(16)]


def test_updates_in_place_happen_in_order_of_submission(cluster, tmp_path):
    with cluster.run() as run:
        log = run.m.declare_file(write(tmp_path / "log", ""))
        run.finish(*[run.task(f"echo {n} >> log", {"log": log}, {"log": log}) for n in range(5)])
        ping, pong = (run.m.declare_file(write(tmp_path / name, "")) for name in ("ping", "pong"))
        turns = [(ping, pong), (pong, ping)] * 2
        run.finish(*[run.task("(cat a; echo) > b", {"a": a}, {"b": b}) for a, b in turns])
    assert (tmp_path / "log").read_text() == "0\n1\n2\n3\n4\n"
    assert (tmp_path / "ping").read_text() == "\n" * 4


def test_a_consumer_never_gets_an_old_file_in_place_of_a_missing_output(cluster, tmp_path):
    path = write(tmp_path / "folder" / "result", "from last week")
    with cluster.run() as run:
        for written in (run.m.declare_file(path), run.m.declare_temp()):
            producer = run.task("exit 1", outputs={"out": written})
            consumer = run.finish(producer, run.task("cat in", {"in": written}))
            assert consumer.result == "input missing"
            assert f"task {producer.id} (`exit 1`) did not produce it" in consumer.std_output
        producer = run.task("exit 1", outputs={"d": run.m.declare_file(path.parent)})
        inside = run.finish(producer, run.task("cat in", {"in": run.m.declare_file(path)}))
        assert inside.result == "input missing"
        orphan = run.finish(run.task("cat in", {"in": run.m.declare_temp()}))
        assert orphan.result == "input missing"
    assert path.read_text() == "from last week"


def test_an_output_does_not_overwrite_a_twin(any_cluster, tmp_path):
    original = write(tmp_path / "original", bulky("old"))
    copy, linked = write(tmp_path / "copy", bulky("old")), tmp_path / "linked"
    os.link(copy, linked)
    with any_cluster.run() as run:
        kept, replaced = (run.m.declare_file(path, "worker") for path in (original, copy))
        run.see(replaced, FIRST_LINE)
        run.finish(run.task("echo new > out", outputs={"out": replaced}))
        assert (run.see(replaced, FIRST_LINE), run.see(kept, FIRST_LINE)) == ("new\n", "old\n")
    assert original.read_bytes() == linked.read_bytes() == bulky("old")


def test_a_directory_comes_back_and_crosses_nodes_exactly(any_cluster, tmp_path):
    top = awkward_tree(tmp_path / "tree")
    with any_cluster.run(workers=2) as run:
        local, temp = run.m.declare_file(tmp_path / "new" / "copy"), run.m.declare_temp()
        producer = run.task(f"cp -a {top} a; cp -a {top} b", outputs={"a": local, "b": temp})
        producer.add_feature("node")
        consumer = run.task(SURVEY, {"in": temp})
        consumer.add_feature("node2")
        assert run.finish(producer, consumer).std_output == survey(top)
    assert survey(tmp_path / "new" / "copy") == survey(top)


def test_what_lay_in_an_output_directory_is_kept_but_not_passed_on(cluster, tmp_path, caplog):
    write(tmp_path / "shards" / "1", "stale")
    write(tmp_path / "shards" / "9", "stale")
    with cluster.run() as run:
        shards = run.m.declare_file(tmp_path / "shards")
        run.submit(*[run.task(f"mkdir d; echo {n} > d/{n}", None, {"d": shards}) for n in (1, 2)])
        assert run.see(shards, "cat in/*") == "1\n2\n"
    assert sorted(os.listdir(tmp_path / "shards")) == ["1", "2", "9"]
    assert "did not produce" in caplog.text


@pytest.mark.parametrize("priority", [0, -3])
def test_a_task_that_waits_for_its_producer_keeps_its_place(cluster, tmp_path, priority):
    order = tmp_path / "order"
    with cluster.run() as run:
        temps = [run.m.declare_temp() for _ in range(31)]
        tasks = [run.task("echo > out", outputs={"out": temp}) for temp in temps]
        for number, temp in enumerate(temps[1:]):
            tasks.insert(2 * number + 2, run.task("true", {"in": temp}))
        tasks.append(run.task("true", {"in": temps[0]}))
        for place, task in enumerate(tasks):
            task.set_command(f"{task.command}; echo {place} >> {order}; sleep 0.01")
            task.set_priority(priority)
        run.finish(*tasks)
    places = list(map(int, order.read_text().split()))
    assert max(abs(place - turn) for turn, place in enumerate(places)) < 15


def test_a_lost_temp_is_made_again(cluster, tmp_path):
    with cluster.manager() as manager:
        run, temps = Run(manager, []), (manager.declare_temp(), manager.declare_temp())
        with cluster.worker(manager.port):
            source = manager.declare_file(write(tmp_path / "source", bulky("old")), cache=True)
            command = "head -n 1 in > f; mkdir d; echo tree > d/f"
            run.finish(run.task(command, {"in": source}, {"f": temps[0], "d": temps[1]}))
            queued = run.task("cat in/f", {"in": temps[1]})
            queued.add_feature("other")
            run.submit(queued)
            manager.wait(1)
        write(tmp_path / "source", bulky("old"))
        with cluster.worker(manager.port, "--feature", "other", node="other"):
            run.drain()
            assert (queued.std_output, run.see(temps[0])) == ("tree\n", "old\n")


def test_outputs_keep_taskvines_options_and_the_commands_status(cluster, tmp_path):
    (tmp_path / "link").symlink_to("target")
    with cluster.run() as run:
        task = run.task("echo made | tee ok bad watched null linked; exit 3 # comment")
        task.add_output(run.m.declare_file(tmp_path / "ok"), "ok", success_only=True)
        task.add_output(run.m.declare_file(tmp_path / "bad"), "bad", failure_only=True)
        task.add_output(run.m.declare_file(tmp_path / "watched"), "watched", watch=True)
        task.add_output(run.m.declare_file(tmp_path / "link"), "linked")
        run.finish(task)
        assert (task.completed(), task.exit_code, task.std_output) == (True, 3, "made\n")
        missing = run.finish(run.task("true", outputs={"out": run.m.declare_file(tmp_path / "no")}))
        assert missing.result == "output missing"
    made = {path.name for path in tmp_path.iterdir() if path.read_text() == "made\n"}
    assert made == {"bad", "watched", "link", "target"} and (tmp_path / "link").is_symlink()


def test_an_output_that_cannot_be_written_fails_its_task(cluster, tmp_path):
    precious = write(tmp_path / "folder" / "precious", "mine")
    with cluster.run() as run:
        task = run.task("echo > out", outputs={"out": run.m.declare_file(precious.parent)})
        assert run.finish(task).result == "output transfer error"
    assert "is a directory" in task.std_output and precious.read_text() == "mine"


def test_temps_and_buffers_can_be_fetched_pruned_and_undeclared(cluster):
    with cluster.run() as run:
        temp, buffer = run.m.declare_temp(), run.m.declare_buffer()
        run.finish(run.task(r"printf 'a\0b' | tee t > b", outputs={"t": temp, "b": buffer}))
        assert run.m.fetch_file(temp) == "a" and len(temp) == 3
        assert temp.contents() == buffer.contents() == b"a\0b"
        assert run.m.get_file_replica_count(temp) == 1
        run.m.prune_file(temp)
        assert run.m.get_file_replica_count(temp) == 0
        last = run.task("wc -c < in", {"in": temp})
        run.submit(last)
        run.m.undeclare_file(temp)
        run.drain()
        assert last.std_output == "3\n" and run.m.get_file_replica_count(temp) == 0


def test_unlink_when_done_waits_for_every_task_that_needs_the_path(cluster, tmp_path):
    path = write(tmp_path / "scratch", "data")
    with cluster.run() as run:
        files = [run.m.declare_file(path, cache=True, unlink_when_done=True) for _ in range(2)]
        task = vine.Task("cat in")
        task.add_input(files[1], "in")
        for file in files:
            run.m.undeclare_file(file)
        assert run.finish(task).std_output == "data"
        del task
        assert not path.exists()


def test_a_leftover_that_the_user_rewrites_is_passed_on(any_cluster, tmp_path):
    for name in ("sub/old", "rewritten", "gone/old"):
        write(tmp_path / "d" / name, "old\n")
    with any_cluster.run() as run:
        folder = run.m.declare_file(tmp_path / "d")
        run.finish(run.task("mkdir -p d/sub; echo new > d/sub/new", outputs={"d": folder}))
        write(tmp_path / "d" / "rewritten", "by the user\n")
        assert run.see(folder, "cd in; find . | sort") == ".\n./rewritten\n./sub\n./sub/new\n"


def test_temps_cross_workers_without_peer_transfers(cluster):
    with cluster.run(workers=2) as run:
        run.m.disable_peer_transfers()
        temp = run.m.declare_temp()
        tasks = run.task("echo made > out", outputs={"out": temp}), run.task("cat in", {"in": temp})
        for task, node in zip(tasks, ("node", "node2"), strict=True):
            task.add_feature(node)
        assert run.finish(*tasks).std_output == "made\n"


def test_a_copy_of_the_sandbox_is_writable_and_holds_no_token(cluster, tmp_path):
    with cluster.run() as run:
        shared = run.m.declare_buffer(bulky("shared"), cache=True)
        outputs = {name: run.m.declare_file(tmp_path / name) for name in ("copy", "all.tar")}
        run.finish(run.task("cp in copy; tar cf all.tar .vinecache-*", {"in": shared}, outputs))
        token = run.m._dispatcher.service.ticket.token.encode()
    archive = (tmp_path / "all.tar").read_bytes()
    assert b".vinecache-ticket" in archive and token not in archive
    assert (tmp_path / "copy").stat().st_mode & 0o200


@pytest.mark.parametrize(
    "ending", ["cd /; set -eu; exit 4", "exec sh -c 'exit 4'", "trap 'exit 4' EXIT", "(exit 4) # x"]
)
def test_a_directory_is_packed_however_its_command_ends(cluster, tmp_path, ending):
    with cluster.run() as run:
        folder = run.m.declare_file(tmp_path / "d")
        task = run.finish(run.task(f"mkdir d; ln -s nowhere d/link; {ending}", None, {"d": folder}))
    assert task.exit_code == 4 and os.readlink(tmp_path / "d" / "link") == "nowhere"
