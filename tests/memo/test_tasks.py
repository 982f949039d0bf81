"""A finished task runs once, on real workers, and its hits are as good as runs."""

import json
import logging
import os
import pathlib
import subprocess
import sys

import pytest

import vinecache.taskvine as vine
from tests.support.origin import Page, ScriptedOrigin
from vinecache.memo.results import Results


class Tally:
    """Counts the real runs of commands, outside their sandboxes."""

    def __init__(self, path):
        self._path = path
        path.touch()

    def __call__(self, name, command):
        return f"echo {name} >> {self._path}; {command}"

    def take(self):
        names = sorted(self._path.read_text().split())
        self._path.write_text("")
        return names


@pytest.fixture
def tally(tmp_path):
    return Tally(tmp_path / "tally")


def reasons():
    explained = json.loads(subprocess.check_output(["vinecache", "explain", "--json"]))
    return [task["reason"] for task in explained["tasks"]]


def square(x):
    print("squaring")
    return {"square": x * x}


def test_a_hit_needs_no_worker_and_restores_everything_as_the_users_own(cluster, tmp_path):
    command = (
        "echo said; echo small > s; chmod +x s; seq 99999 > l; echo held > b;"
        "mkdir -p d/é; echo inner > d/é/f; ln -s é d/link"
    )
    for number, workers in enumerate((1, 0, 0)):
        out = tmp_path / f"out-{number}"
        with cluster.run(workers, memoize=True) as run:
            files = {name: run.m.declare_file(str(out / name)) for name in "sld"}
            files["b"] = run.m.declare_buffer()
            task, call = run.task(command, {}, files), vine.PythonTask(square, 7)
            run.submit(task, call)
            returned = []
            while not run.m.empty():
                returned += filter(None, [run.m.wait(5)])
            assert {id(t) for t in returned} == {id(task), id(call)}
            assert task.cached is call.cached is (workers == 0)
            assert (task.successful(), task.exit_code, task.output) == (True, 0, "said\n")
            assert (call.output, call.std_output) == ({"square": 49}, "squaring\n")
            assert run.m.fetch_file(files["b"]) == "held\n"
            stats = run.m.cache_stats
            assert (stats.task_hits, stats.task_misses) == ((0, 2) if workers else (2, 0))
        assert (out / "s").read_text() == "small\n"
        assert os.access(out / "s", os.X_OK)
        assert (out / "l").read_text().split()[-1] == "99999"
        assert (out / "d/link/f").read_text() == "inner\n"
        assert (out / "d/link").is_symlink()
        for name in ("s", "l", "d/é/f"):
            with open(out / name, "r+") as stream:
                stream.write("EDIT")


def test_a_hit_whose_objects_are_gone_is_a_miss(cluster, tmp_path):
    for _ in range(2):
        with cluster.run(memoize=True) as run:
            out = run.m.declare_file(str(tmp_path / "out"))
            assert not run.finish(run.task("seq 99999 > out", {}, {"out": out})).cached
        (tmp_path / "out").unlink()
        Results().store.collect(0)
    assert reasons() == ["its outputs are gone"]


def fail():
    raise ValueError("no")


def test_only_successes_with_a_key_are_recorded(cluster, tmp_path, tally):
    edited = tmp_path / "edited"
    with cluster.run(memoize=True) as run:
        for _ in range(2):
            edited.write_text("before")
            opted_out = run.task(tally("opted-out", "true"))
            opted_out.set_memoize(False)
            raising, dynamic = vine.PythonTask(fail), vine.PythonTask(lambda: eval("1 + 1"))
            run.finish(
                run.task(tally("good", "true")),
                run.task(tally("status", "false")),
                run.task(tally("missing", "true"), {}, {"o": run.m.declare_file(f"{tmp_path}/o")}),
                run.task(
                    tally("edited", f"echo after > {edited}"),
                    {"in": run.m.declare_file(str(edited))},
                ),
                *(opted_out, raising, dynamic),
            )
            assert not raising.cached
            assert raising.exit_code != 0
            assert (dynamic.cached, dynamic.output) == (False, 2)
    assert tally.take() == sorted(["good", *["status", "missing", "edited", "opted-out"] * 2])
    assert sum("uses eval" in reason for reason in reasons()) == 2


def test_a_task_with_an_unnameable_input_runs_and_is_not_recorded(cluster, tmp_path, tally):
    with ScriptedOrigin(tmp_path / "origin") as origin, cluster.run(memoize=True) as run:
        url = origin.put("/data", Page(b"text"))
        for _ in range(2):
            assert run.see(run.m.declare_url(url), tally("read", "cat in")) == "text"
    assert tally.take() == ["read"] * 2
    assert Results().count() == 0
    assert all(reason.startswith("not cached: input in") for reason in reasons())


def test_identical_tasks_in_flight_run_once_and_each_gets_its_outputs(cluster, tmp_path, tally):
    with cluster.run(memoize=True) as run:
        paths = [tmp_path / f"out-{n}" for n in range(5)]
        command = tally("once", "echo $$ > out")
        tasks = [run.task(command, {}, {"out": run.m.declare_file(str(p))}) for p in paths]
        failing = [run.task("false") for _ in range(3)]
        run.finish(*tasks, *failing)
        assert sum(task.cached for task in tasks) == 4
        assert [(task.exit_code, task.cached) for task in failing] == [(1, False)] * 3
    assert tally.take() == ["once"]
    assert len({path.read_text() for path in paths}) == 1


def test_an_edit_that_leaves_an_intermediate_result_unchanged_stops_there(cluster, tmp_path, tally):
    source, middle, end = (tmp_path / name for name in ("source", "middle", "end"))
    rounds = [("b\na\n", ["count", "sort"]), ("a\nb\n", ["sort"]), ("a\n", ["count", "sort"])]
    with cluster.run(memoize=True) as run:
        for text, expected in rounds:
            source.write_text(text)
            a, b, c = (run.m.declare_file(str(path)) for path in (source, middle, end))
            run.finish(
                run.task(tally("sort", "sort in > out"), {"in": a}, {"out": b}),
                run.task(tally("count", "wc -l < in > out"), {"in": b}, {"out": c}),
            )
            assert tally.take() == expected
            assert int(end.read_text()) == text.count("\n")
            middle.unlink()
            end.unlink()


def test_a_temps_producer_runs_again_only_if_a_miss_needs_it(cluster, tally):
    rounds = [
        (1, "cat in", "A\n", ["end", "make", "upper"]),
        (0, "cat in", "A\n", []),
        (1, "cat in in", "A\nA\n", ["end", "make", "upper"]),
    ]
    for workers, command, output, expected in rounds:
        with cluster.run(workers, memoize=True) as run:
            first, second = run.m.declare_temp(), run.m.declare_temp()
            end = run.finish(
                run.task(tally("make", "echo a > out"), {}, {"out": first}),
                run.task(tally("upper", "tr a A < in > out"), {"in": first}, {"out": second}),
                run.task(tally("end", command), {"in": second}),
            )
            assert end.output == output
        assert tally.take() == expected
        assert len(reasons()) == len(expected)


def test_a_function_sees_and_is_keyed_on_its_globals_as_they_are_at_each_submit(cluster):
    namespace = {"__name__": "__main__"}
    exec("def f(): return N", namespace)
    with cluster.run(memoize=True) as run:
        for value, cached in [(1, False), (2, False), (1, True), (2, True), (3, False)]:
            namespace["N"] = value
            task = run.finish(vine.PythonTask(namespace["f"]))
            assert (task.output, task.cached) == (value, cached)


LIBRARY = """
import json, pathlib, sys
import vinecache.taskvine as vine
from tests.support.cluster import Cluster

FACTOR = int(sys.argv[2])

def scale(x):
    return x * FACTOR

def shift(x):
    return x + 1

with Cluster(pathlib.Path(sys.argv[1])).run(int(sys.argv[3]), memoize=True) as run:
    run.m.install_library(run.m.create_library_from_functions("sums", scale, shift, add_env=False))
    calls = [vine.FunctionCall("sums", name, 10) for name in ("scale", "shift")]
    run.finish(*calls)
    print(json.dumps([[call.output, call.cached] for call in calls]))
"""


def test_function_calls_are_keyed_on_their_own_function(tmp_path, pytestconfig):
    def calls(factor, workers):
        script = tmp_path / f"{factor}-{workers}" / "script.py"
        script.parent.mkdir()
        script.write_text("\n" * factor + LIBRARY)
        command = [sys.executable, script, script.parent, str(factor), str(workers)]
        environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)}
        return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])

    assert calls(2, workers=1) == [[20, False], [11, False]]
    assert calls(2, workers=0) == [[20, True], [11, True]]
    assert calls(3, workers=1) == [[30, False], [11, True]]
    assert reasons() == ["constant __main__.FACTOR changed"]


def test_futures_are_keyed_on_the_futures_that_they_take(cluster, tmp_path):
    def subtract(a, b):
        return a - b

    for number, (first, swap, hits) in enumerate([(9, 1, 0), (9, 1, 3), (9, -1, 2), (8, 1, 1)]):
        options = {"run_info_path": str(tmp_path / f"futures-{number}")}
        executor = vine.FuturesExecutor(0, factory=False, memoize=True, manager_options=options)
        with cluster.worker(executor.manager.port), executor.manager:
            pair = executor.submit(subtract, first, 1), executor.submit(subtract, 5, 2)
            assert executor.submit(subtract, *pair[::swap]).result(60) == (first - 4) * swap
            assert executor.manager.cache_stats.task_hits <= hits
            assert (executor.manager.cache_stats.task_misses == 0) == (hits == 3)


def test_an_audit_reports_a_task_that_varies_and_stops_reusing_it(cluster, caplog, tally):
    def ran(**options):
        with cluster.run(memoize=True, **options) as run:
            random = run.task(tally("varies", "od -N8 /dev/urandom"))
            run.finish(random, run.task(tally("steady", "echo 1")))
        return tally.take()

    assert ran() == ["steady", "varies"]
    with caplog.at_level(logging.WARNING, "vinecache"):
        assert ran(audit=1.0) == ["steady", "varies"]
    (warning,) = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert "urandom" in warning
    assert ran() == ran() == ["varies"]


def test_forget_and_force_rerun(cluster, monkeypatch, tally):
    def ran():
        with cluster.run(memoize=True) as run:
            run.finish(run.task(tally("a", "echo first")), run.task(tally("b", "echo second")))
        return tally.take()

    assert ran() == ["a", "b"]
    subprocess.run(["vinecache", "forget", "echo b"], check=True)
    assert ran() == ["b"]
    monkeypatch.setenv("VINECACHE_FORCE", "1")
    assert ran() == ["a", "b"]


DOOMED = """
import os, sys
import vinecache.taskvine as vine

folder, command = sys.argv[1:]
manager = vine.Manager(0, run_info_path=f"{folder}/doomed", memoize=True)
print(manager.port, flush=True)
for number in range(1000):
    task = vine.Task(command.replace("@", str(number)))
    task.add_output(manager.declare_file(f"{folder}/first/{number}"), "out")
    task.set_cores(1)
    task.set_tag(str(number))
    manager.submit(task)
returned = 0
while returned < 500:
    if task := manager.wait(5):
        print(task.tag, flush=True)
        returned += 1
os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_a_manager_killed_halfway_reruns_none_that_wait_had_returned(cluster, tmp_path, tally):
    command = tally("@", "echo @ > out")
    arguments = [sys.executable, "-c", DOOMED, tmp_path, command]
    with (
        subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as doomed,
        cluster.worker(int(doomed.stdout.readline()), cores=4),
    ):
        returned = set(doomed.stdout.read().split())
    assert (doomed.returncode, len(returned)) == (-9, 500)
    assert returned <= set(tally.take())
    assert set(reasons()) == {"first run"}

    paths = [tmp_path / "second" / str(number) for number in range(1000)]
    with cluster.run(memoize=True) as run:
        outputs = [{"out": run.m.declare_file(str(path))} for path in paths]
        run.finish(*[run.task(command.replace("@", str(n)), {}, o) for n, o in enumerate(outputs)])
    assert not returned.intersection(tally.take())
    assert [int(path.read_text()) for path in paths] == list(range(1000))


def test_explain_and_warnings_name_failed_tasks_and_changed_urls(cluster, tmp_path, caplog):
    with ScriptedOrigin(tmp_path / "origin") as origin:
        for version in (b"1", b"2"):
            url = origin.put("/data", Page(version, headers={"ETag": f'"{version.decode()}"'}))
            with cluster.run(memoize=True) as run:
                absent = run.task("wc in", {"in": run.m.declare_file(tmp_path / "absent")})
                absent.set_tag("counting")
                reader = run.task("cat d", {"d": run.m.declare_url(url)})
                run.finish(reader, run.task("exit 3"), absent)
    assert "task 3 (tag counting, `wc in`) cannot run" in caplog.text
    text = subprocess.check_output(["vinecache", "explain"], text=True)
    assert ": 2 had to run, 0 cached, 2 failed\n" in text
    assert f"\ninput d changed\n  cat d  <- {url}\n" in text
    assert "\nfailed: exit status 3\n  exit 3\n" in text
    assert f"\nfailed: input missing: {tmp_path}/absent" in text


def test_explain_lists_the_functions_that_raised(cluster):
    def broken():
        raise ValueError("no")

    with cluster.run(memoize=True) as run:
        run.m.install_library(run.m.create_library_from_functions("l", broken, add_env=False))
        run.finish(vine.FunctionCall("l", "broken"))
        run.finish(vine.PythonTask(broken))
    explained = json.loads(subprocess.check_output(["vinecache", "explain", "--json"]))
    assert explained["failures"] == [
        {"label": "broken", "how": "it raised an exception"},
        {"label": broken.__qualname__, "how": "it raised ValueError"},
    ]


def test_what_a_subclass_adds_when_it_is_submitted_is_in_the_key(cluster):
    class Late(vine.Task):
        def submit_finalize(self):
            self.add_input(self.manager.declare_buffer(text), "in")

    class LateCall(vine.PythonTask):
        def submit_finalize(self):
            super().submit_finalize()
            self.add_input(self.manager.declare_buffer(text), "in")

    with cluster.run(memoize=True) as run:
        for text in ("one", "two"):
            task, call = Late("cat in"), LateCall(lambda: pathlib.Path("in").read_text())
            run.finish(task, call)
            assert (task.output, call.output) == (text, text)


def test_recorded_calls_are_answered_before_their_arguments_are_pickled(cluster):
    def half(x, y="é%s"):
        return x / 2

    for workers in (1, 0):
        with cluster.run(workers, memoize=True) as run:
            run.m.install_library(run.m.create_library_from_functions("l", half, add_env=False))
            tasks = [vine.PythonTask(half, 2), vine.PythonTask(half, 4, y=[1])]
            tasks += [vine.PythonTask(half, 6), vine.FunctionCall("l", "half", 8)]
            tasks[2].set_env_var("A", "b")
            run.submit(*tasks)
            assert len(os.listdir(f"{run.m.staging_directory}/arguments")) == 4 * workers
            run.drain()
            assert [task.output for task in tasks] == [1, 2, 3, 4]
