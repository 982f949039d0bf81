"""The rest of TaskVine's interface works as it does without us."""

import inspect
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ndcctools.taskvine as stock
import pytest

import vinecache.taskvine as vine
from tests.support.cluster import Run
from tests.support.content import FIRST_LINE, bulky, write
from vinecache import VinecacheError

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def catalog(monkeypatch):
    """Factories and Dask report to a catalog. This one is ours, and ignores them."""
    while True:
        with socket.socket(type=socket.SOCK_DGRAM) as udp, socket.socket() as tcp:
            udp.bind(("127.0.0.1", 0))
            port = udp.getsockname()[1]
            try:
                tcp.bind(("127.0.0.1", port + 1))
            except OSError:
                continue
            tcp.listen(128)
            monkeypatch.setenv("CATALOG_HOST", f"127.0.0.1:{port}")
            yield f"127.0.0.1:{port}"
            return


def test_every_public_name_and_parameter_is_there():
    for name in stock.__all__:
        theirs, ours = getattr(stock, name), getattr(vine, name)
        assert issubclass(ours, theirs)
        for method, function in inspect.getmembers(theirs, inspect.isfunction):
            if method.startswith("_"):
                continue
            wanted = inspect.signature(function).parameters
            offered = inspect.signature(getattr(ours, method)).parameters
            if not any(one.kind is one.VAR_KEYWORD for one in offered.values()):
                assert list(offered)[: len(wanted)] == list(wanted), (name, method)
    assert vine.cvine is stock.cvine and vine.__version__ == stock.__version__


def test_python_tasks_and_higher_order_functions(any_cluster):
    table = bulky("a closure too large for a copy")
    with any_cluster.run() as run:
        task = run.finish(vine.PythonTask(lambda a, b=0: len(table) + a + b, 1, b=2))
        assert task.output == len(table) + 3 and isinstance(task, vine.Task)
        unpickle = 'python -c \'import pickle; print(pickle.load(open("in", "rb")))\''
        assert run.see(task.output_file, unpickle) == f"{task.output}\n"
        assert run.m.map(lambda x: x * x, [1, 2, 3], 2) == [1, 4, 9]
        assert run.m.pair(sum, [1, 2], [10], 2) == [11, 12]
        assert run.m.tree_reduce(max, [3, 9, 4]) == 9


def test_a_library_gets_its_inputs_and_this_runs_constants(any_cluster, tmp_path):
    write(tmp_path / "table", bulky("table"))
    write(tmp_path / "env.tar.gz", "")
    for factor in (2, 3):

        def scale(x, factor=factor):
            with open(os.path.join(os.environ["HOME_OF_LIBRARY"], "table")) as table:
                return x * factor, table.readline()

        with any_cluster.run(run_info_path=str(tmp_path / "shared")) as run:
            library = run.m.create_library_from_functions(
                "lib",
                scale,
                poncho_env=str(tmp_path / "env.tar.gz"),
                add_env=False,
                init_command="HOME_OF_LIBRARY=$PWD",
            )
            library.add_input(run.m.declare_file(tmp_path / "table", cache=True), "table")
            run.m.install_library(library)
            assert run.m.check_library_exists("lib")
            call = run.finish(vine.FunctionCall("lib", "scale", 5))
            assert call.output == (5 * factor, "table\n")
            run.m.remove_library("lib")
            with pytest.raises(ValueError, match="invalid library name"):
                run.m.submit(vine.FunctionCall("lib", "scale", 5))


def test_futures_feed_each_other(cluster, tmp_path):
    options = {"run_info_path": str(tmp_path)}
    executor = vine.FuturesExecutor(port=0, factory=False, manager_options=options)
    with cluster.worker(executor.port), executor.manager:
        first = executor.submit(pow, 2, 5)
        assert executor.submit(lambda a, b: a + b, first, first).result(60) == 64
        with pytest.raises(ZeroDivisionError):
            executor.submit(lambda: 1 / 0).result(60)


def test_dask_graphs(cluster):
    import dask

    total = dask.delayed(sum)([dask.delayed(pow)(n, 2) for n in range(3)])
    for hits in (0, 4):
        with cluster.run(kind=vine.DaskVine, memoize=True) as run:
            assert total.compute(scheduler=run.m.get, progress_disable=True) == 5
            assert run.m.cache_stats.task_hits == hits


@pytest.mark.parametrize("mode", ["tasks", "function-calls"])
@pytest.mark.slow
def test_a_dask_graph_is_reused_by_another_process(tmp_path, mode):
    script = f"""
import dask, dask.bag, pathlib, tempfile
from tests.support.cluster import Cluster, vine
delayed = dask.delayed(pure=True)
total = delayed(sum)([delayed(pow)(n, 2) for n in range(6)])
folder = pathlib.Path(tempfile.mkdtemp(dir={str(tmp_path)!r}))
with Cluster(folder).run(kind=vine.DaskVine, memoize=True) as run:
    options = dict(progress_disable=True, task_mode={mode!r})
    bag = dask.bag.from_sequence(range(6), npartitions=3).map(abs).sum()
    values = [graph.compute(scheduler=run.m.get, **options) for graph in (total, bag)]
    print(*values, run.m.cache_stats.task_misses)
"""
    for seed, misses in (("1", 11), ("2", 0)):
        environment = {**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-c", script]
        printed = subprocess.check_output(command, env=environment, cwd=tmp_path, text=True)
        assert printed.splitlines()[-1] == f"55 15 {misses}"


def test_a_factory_starts_our_workers(cluster, catalog):
    with cluster.manager() as manager:
        factory = vine.Factory(manager=manager)
        factory.catalog, factory.min_workers, factory.max_workers = catalog, 1, 1
        factory.cores, factory.disk, factory.timeout = 1, 1000, 20
        with factory:
            file = manager.declare_buffer(bulky("pulled"), cache=True)
            assert Run(manager, []).see(file, FIRST_LINE) == "pulled\n"
        assert manager.cache_stats.bytes_served >= 300_000


@pytest.mark.filterwarnings("ignore:.*Factory.__del__")  # TaskVine's, of one that it refused.
def test_a_factory_takes_the_options_that_taskvines_own_does():
    def configured(kind, **options):
        try:
            factory = kind("local", None, "127.0.0.1:9", None, None, None, os.devnull, **options)
        except TypeError:  # Before 7.17 there are none.
            return None
        return factory.max_workers, factory.cores

    for options in ({"workers": 3, "cores": 2}, {"unknown": 1}):
        assert configured(vine.Factory, **options) == configured(stock.Factory, **options)


def test_taskvines_own_memoizer_is_refused(cluster):
    with cluster.manager() as manager, pytest.raises(VinecacheError, match="memoize=True"):
        manager.enable_tasks_cache()


def test_stats_are_current_however_often_and_from_whichever_thread(cluster):
    with cluster.run() as run, ThreadPoolExecutor(1) as thread:
        for done in range(3):
            run.submit(vine.Task("true", category="mine"))
            assert [run.m.stats.tasks_waiting for _ in range(3)] == [1] * 3
            assert run.m.stats_category("mine").tasks_done == done
            run.drain()
        run.finish(run.task("true", {"in": run.m.declare_buffer(bulky("needs the probe"), True)}))
        stats = thread.submit(lambda: run.m.stats).result()
        assert (stats.tasks_done, stats.tasks_waiting, stats.workers_connected) == (4, 0, 1)
        assert getattr(stats, "tasks_successful", stats.tasks_done) == 4


def test_a_progress_bar_counts_unfinished_tasks_and_hits(cluster, capsys):
    with cluster.run(memoize=True) as run:
        run.finish(vine.PythonTask(abs, 1))
        run.submit(*(vine.PythonTask(abs, n) for n in range(3)))
        assert len(run.m._task_table) + len(run.m._cached_queue) == 3  # The bar's total.
        if hasattr(stock.Manager, "as_completed"):  # From 7.17 on.
            assert sorted(task.output for task in run.m.as_completed(pbar=True)) == [0, 1, 2]
            assert "3/3" in capsys.readouterr().out


def test_ids_tags_priorities_and_stats_are_the_users_own(cluster, tmp_path):
    with cluster.manager() as manager:
        run, file = Run(manager, []), manager.declare_buffer(bulky("needs the probe"), True)
        tasks = [run.task(f"echo {n} >> {tmp_path}/order", {"in": file}) for n in range(4)]
        for priority, task in enumerate(tasks):
            task.set_priority(priority)
            task.set_tag(f"tag {priority % 2}")
        assert manager.set_min_task_id(7) == 7
        run.submit(*tasks)
        assert [task.id for task in tasks] == [7, 8, 9, 10]
        assert manager.wait(1) is None
        assert (manager.stats.tasks_waiting, manager.empty()) == (4, 0)
        with cluster.worker(manager.port, cores=1):
            assert manager.wait_for_task_id(7) is tasks[0]
            assert manager.wait_for_tag("tag 0") is tasks[2]
            assert {manager.wait(), manager.wait()} == {tasks[1], tasks[3]}
        stats = manager.stats
        assert (stats.tasks_submitted, stats.tasks_done, stats.tasks_failed) == (4, 4, 0)
        assert manager.empty() and tasks[0].hostname and tasks[0].resources_allocated.cores == 1
        with pytest.raises(ValueError, match="submitted before"):
            manager.submit(tasks[0])
    assert (tmp_path / "order").read_text() == "3\n2\n1\n0\n"


def test_tasks_are_cancelled_wherever_they_are(cluster):
    with cluster.run() as run:
        temp = run.m.declare_temp()
        running = run.task("sleep 6", outputs={"out": temp})
        held, orphaned = run.task("true", {"in": temp}), run.task("true", {"in": temp})
        queued = vine.Task("true", cores=64, tag="too large")
        run.submit(running, held, orphaned)
        run.m.submit(queued)
        run.until(lambda: running.state == "RUNNING")
        assert run.m.cancel_by_task_id(held.id) == run.m.cancel_by_task_tag("too large") == 1
        assert run.m.cancel_by_task_id(running.id) == 1
        assert run.m.cancel_by_task_id(running.id) == run.m.cancel_by_task_id(99) == 0
        run.drain()
        assert [task.result for task in (running, held, queued)] == ["cancelled"] * 3
        assert orphaned.result == "input missing" and run.m.stats.tasks_cancelled == 3


def test_a_hungry_manager_is_sated_by_tasks_that_it_has_not_released(cluster):
    with cluster.manager() as manager:
        appetite = manager.hungry()
        for _ in range(2):
            assert manager.cancel_all() in (0, appetite) and manager.hungry() == appetite
            while manager.hungry():
                assert manager.submit(vine.Task("true")) < 1000
        consumer = vine.Task("cat in", inputs={manager.declare_temp(): "in"})
        manager.submit(consumer)
        assert not manager.hungry() and consumer.state == "READY"


def test_threads_may_submit_while_another_waits(cluster):
    with cluster.manager() as manager, ThreadPoolExecutor(4) as threads:
        waiting = threads.submit(manager.wait_for_task_id, 300, 60)
        ids = threads.map(lambda n: manager.submit(vine.PythonTask(abs, n)), range(300))
        assert sorted(ids) == list(range(1, 301))
        assert manager.cancel_all() == 300 and waiting.result().result == "cancelled"


def test_passwords_and_tls_cover_the_service_too(cluster, tmp_path):
    key, certificate = str(tmp_path / "key"), str(tmp_path / "certificate")
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-batch", "-days", "1"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    password = str(write(tmp_path / "password", "secret"))
    with cluster.run(flags=("--ssl", "--password", password), ssl=(key, certificate)) as run:
        run.m.set_password_file(password)
        assert run.see(run.m.declare_buffer(bulky("safe"), True), FIRST_LINE) == "safe\n"
        assert run.m.cache_stats.bytes_served >= 300_000
        assert run.m._dispatcher.service.ticket.certificate


def test_a_stock_task_works_or_is_refused_with_the_remedy(cluster):
    with cluster.run() as run:
        assert run.finish(stock.Task("echo $A", env={"A": "a"})).output == "a\n"
        assert run.finish(stock.PythonTask(abs, -1)).output == 1
        with pytest.raises(TypeError, match=r"create the task with vinecache\.taskvine"):
            stock.Task("cat in").add_input(run.m.declare_buffer("x"), "in")
        with pytest.raises(TypeError, match=r"create the task with vinecache\.taskvine"):
            (task := stock.Task("echo > out")).add_output(run.m.declare_buffer(), "out")
            run.submit(task)


def test_tunes_that_would_delete_temps_in_use_are_ignored(cluster, caplog):
    with cluster.manager() as manager:
        for name in ("clean-redundant-replicas", "shift-disk-load"):
            assert manager.tune(name, 1) == 0
    assert caplog.text.count("is ignored") == 2


def test_two_managers_under_one_folder_do_not_disturb_each_other(cluster, tmp_path):
    with cluster.run(run_info_path=str(tmp_path)) as run:
        cluster.manager(run_info_path=str(tmp_path)).close()
        assert run.finish(vine.PythonTask(abs, -2)).output == 2


def test_the_service_takes_its_port_from_the_managers_range(cluster):
    with cluster.manager(port=[21000, 21050]) as manager:
        assert manager.port != manager.service_port in range(21000, 21051)


def test_the_oldest_supported_taskvine(tmp_path):
    oldest = Path(sys.prefix, "oldest", "bin")
    environment = {**os.environ, "PATH": f"{oldest}:{os.environ['PATH']}"}
    script = Path(__file__).with_name("smoke.py")
    command = [oldest / "python", script, tmp_path, ROOT]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert re.search(r"^True .*/ndcctools-7\.10\.0-", done.stdout, re.MULTILINE), done.stderr


def test_unlink_when_done_deletes_only_what_was_declared(cluster, tmp_path):
    for name in ("far/inner/kept", "far/doomed", "doomed", "tree/sealed/file"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for link in ("link", "top", "tree/link"):
        (tmp_path / link).symlink_to(tmp_path / "far/inner")
    (tmp_path / "tree/sealed").chmod(0o500)
    with cluster.manager() as manager:
        for path in ("link/../doomed", "top/", "tree"):
            manager.declare_file(f"{tmp_path}/{path}", unlink_when_done=True)
    assert not any(os.path.lexists(tmp_path / name) for name in ("far/doomed", "top", "tree"))
    assert all(os.path.exists(tmp_path / name) for name in ("far/inner/kept", "doomed", "link"))
