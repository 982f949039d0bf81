"""No task's result rests on a shared input that another task changed, or that a peer sent wrong."""

import os

import pytest

import vinecache.taskvine as vine
from tests.support.content import bulky, write
from tests.support.origin import Page, ScriptedOrigin
from vinecache import Namer
from vinecache.store.store import Store

FORCE = "chmod u+w {0} && echo dirt > {0}"
SEEN = "head -n 1 {0}"


def shared_inputs(run, folder):
    """Each kind of delivery, with the path of a file in it."""
    tree = write(folder / "tree" / "sub" / "file", "clean\n").parent.parent
    made, once = (vine.Task(f"mkdir out && echo clean > out/file # {n}") for n in range(2))
    return [
        (run.m.declare_file(write(folder / "small", "clean\n"), cache=True), "in"),
        (run.m.declare_file(write(folder / "large", bulky("clean")), cache="forever"), "in"),
        (run.m.declare_file(tree, cache="worker"), "in/sub/file"),
        (run.m.declare_minitask(made, "out", cache="forever"), "in/file"),
        (run.m.declare_minitask(once, "out", cache=True, deterministic=False), "in/file"),
    ]


@pytest.mark.parametrize("delivery", ["pull", "push"])
def test_a_forced_write_reaches_no_later_task(cluster, tmp_path, caplog, delivery):
    with cluster.run(delivery=delivery) as run:
        for file, path in shared_inputs(run, tmp_path):
            caplog.clear()
            assert run.see(file, f"{SEEN}; {FORCE}; {SEEN}".format(path)) == "clean\ndirt\n"
            assert run.see(file, SEEN.format(path)) == "clean\n"
            assert "was changed on a worker" in caplog.text


@pytest.mark.parametrize(
    "before",
    [
        "mv in moved && cd moved",
        "cd in; IFS=-; set -e",
        "cd in; head -c 2000 /dev/zero",
        "cd in; exec",
    ],
)
def test_nothing_that_a_task_does_first_hides_its_write(cluster, tmp_path, before):
    with cluster.run() as run:
        tree = run.m.declare_file(write(tmp_path / "tree" / "file", "clean\n").parent, cache=True)
        run.see(tree, f"{before}; {FORCE.format('file')}")
        assert run.see(tree, "cat in/file") == "clean\n"


def test_a_library_gets_what_was_declared_after_a_forced_write(cluster, tmp_path):
    def read():
        with open(os.environ["DATA"]) as stream:
            return stream.readline()

    with cluster.run() as run:
        file = run.m.declare_file(write(tmp_path / "small", "clean\n"), cache=True)
        run.see(file, FORCE.format("in"))
        library = run.m.create_library_from_functions(
            "reader", read, add_env=False, init_command="DATA=$PWD/in"
        )
        library.add_input(file, "in")
        run.m.install_library(library)
        assert run.finish(vine.FunctionCall("reader", "read")).output == "clean\n"


def test_a_forced_write_reaches_no_task_that_runs_meanwhile(cluster, tmp_path):
    started, written = tmp_path / "started", tmp_path / "written"
    reading = f"touch {started}; until test -e {written}; do sleep 0.02; done; head -n 1 in"
    writing = f"until test -e {started}; do sleep 0.02; done; {FORCE.format('in')}; touch {written}"
    with cluster.run(memoize=True) as run:
        file = run.m.declare_file(write(tmp_path / "large", bulky("clean")), cache="forever")
        reader, writer = (run.task(command, {"in": file}) for command in (reading, writing))
        run.finish(reader, writer)
        assert (reader.std_output, writer.successful()) == ("clean\n", True)


@pytest.mark.parametrize("path", ["in", "in/file"])
def test_a_write_to_a_temp_reaches_no_other_task(cluster, path):
    with cluster.run() as run:
        temp = run.m.declare_temp()
        producer = run.task(
            f"mkdir -p $(dirname {path}); echo clean > {path}", outputs={"in": temp}
        )
        command = f"{SEEN}; sleep 0.05; {FORCE}; sleep 0.05; {SEEN}".format(path)
        consumers = [run.task(command, {"in": temp}) for _ in range(4)]
        run.finish(producer, *consumers)
        assert [task.std_output for task in consumers] == ["clean\ndirt\n"] * 4
        assert run.see(temp, SEEN.format(path)) == "clean\n"


def test_the_only_task_that_has_a_temp_may_write_to_it(cluster, caplog):
    with cluster.run() as run:
        temp = run.m.declare_temp()
        run.finish(run.task("echo one > out", outputs={"out": temp}))
        assert run.see(temp, "sleep 0.05; echo two >> in; cat in") == "one\ntwo\n"
        assert not caplog.text
        assert run.see(temp) == "one\n"


def test_a_minitask_keeps_nothing_that_it_made_from_a_changed_input(cluster, tmp_path):
    with cluster.run() as run:
        file = run.m.declare_file(write(tmp_path / "large", bulky("clean")), cache=True)
        writer = run.task(FORCE.format("in"))
        writer.add_input(file, "in", mount_symlink=True)
        assert run.finish(writer).successful()
        first_line = run.task("head -n 1 in > out", {"in": file})
        made = run.m.declare_minitask(first_line, "out", cache="forever")
        task = run.finish(run.task("cat in", {"in": made}))
        assert not task.successful()
        assert "was changed on the worker" in task.std_output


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


def test_thousands_of_shared_inputs_fit(cluster):
    with cluster.run() as run:
        inputs = {f"in/{n}": run.m.declare_buffer(f"{n}\n", cache=True) for n in range(1500)}
        tasks = [run.task("cat in/* | wc -l", inputs) for _ in range(2)]
        run.finish(*tasks)
    assert [task.std_output for task in tasks] == ["1500\n"] * 2


def on(node, run, command, file):
    task = run.task(command, {"in": file})
    task.add_feature(node)
    return run.finish(task).std_output


@pytest.mark.parametrize("level", [True, "forever"])
def test_a_wrong_copy_from_a_peer_reaches_no_task(cluster, tmp_path, level):
    path, seen = write(tmp_path / "large", bulky("clean")), tmp_path / "seen"
    with cluster.run(workers=2) as run:
        file = run.m.declare_file(path, cache=level)
        rot = "chmod u+w in && printf dirty | dd of=in conv=notrunc 2> /dev/null && chmod u-w in"
        on("node", run, f'{rot} && touch -r "$VINECACHE_HOOK" in', file)
        assert on("node2", run, f"head -n 1 in | tee -a {seen}", file) == "clean\n"
    assert seen.read_text() == "clean\n"


def test_a_url_that_a_peer_has_from_an_earlier_run_is_checked_and_kept(cluster, tmp_path, caplog):
    data = os.urandom(300_000)
    with ScriptedOrigin(tmp_path / "origin") as origin:
        url = origin.put("/data", Page(data, {"ETag": '"1"'}))
        for nodes in (["node"], ["node", "node2"]):
            with cluster.run(workers=len(nodes)) as run:
                file = run.m.declare_url(url, cache="forever")
                assert {on(node, run, "wc -c < in", file) for node in nodes} == {"300000\n"}
        assert Store(tmp_path / "node2" / "store").read_bytes(Namer().url(url)) == data
    assert not caplog.text
