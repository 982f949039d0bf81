"""Inputs on their way through a real manager, service, vine_worker and store."""

import hashlib
import os
import re
import socket
import stat
import subprocess

import pytest

from tests.support.cluster import STOCK, Run
from tests.support.disks import Link, Program, build, other_file_system, overwrite, small_disk
from tests.support.origin import Page, ScriptedOrigin
from tests.support.procs import eventually
from tests.support.scribbling import FORCE
from vinecache import Cachename, Namer
from vinecache.service.wire import Entry, Level, Ticket
from vinecache.store.fsck import fsck
from vinecache.store.store import Store
from vinecache_worker.hook_server import MAX_DELIVERIES

MIB = 1 << 20
LARGE = os.urandom(2 * MIB)
SUM = hashlib.sha256(LARGE).hexdigest()
TREE = {"data": LARGE, "café": {"run": Program(b"#!/bin/sh\necho ran"), "go": Link(b"run")}}
READ_TREE = "in/caf*/go; ls in; sha256sum < in/data"
TREE_SEEN = f"ran\ncafé\ndata\n{SUM}  -\n"


def forever(run, path):
    return run.m.declare_file(str(path), cache="forever")


def test_a_new_worker_is_seeded_and_a_damaged_object_is_fetched_again(cluster, store, tmp_path):
    tree = build(tmp_path / "tree", TREE)
    moved = []
    for damaged in (False, False, True):
        if damaged:
            overwrite(store.folders.objects.path(Namer().buffer(LARGE)), b"rot", keep_time=True)
        with cluster.run() as run:
            assert run.see(forever(run, tree), READ_TREE) == TREE_SEEN
            moved.append(run.m.cache_stats.bytes_served // MIB)
    assert moved == [2, 0, 2]
    assert fsck(store, repair=False) == []


def test_what_tasks_did_to_an_input_does_not_reach_the_next_manager(cluster, tmp_path):
    tree, first = build(tmp_path / "tree", TREE), cluster.manager()
    with cluster.worker(port := first.port):
        with first:
            run = Run(first, [])
            vandal = run.task(f"touch in/added && {FORCE.format('in/data')}")
            vandal.add_input(forever(run, tree), "in", mount_symlink=True)
            assert run.finish(vandal).successful()
        with cluster.manager(port=port) as second:
            run = Run(second, [])
            assert run.see(forever(run, tree), READ_TREE) == TREE_SEEN


def test_nothing_outlives_its_level(cluster, tmp_path):
    def copies(level):
        name = str(Namer().path(tmp_path / level))
        walk = os.walk(tmp_path / "node")
        return sum(name in names for folder, _, names in walk if "/objects/" in folder)

    levels, manager = ("task", "workflow", "worker", "forever"), cluster.manager()
    with cluster.worker(manager.port):
        with manager:
            run = Run(manager, [])
            for level in levels:
                path = build(tmp_path / level, LARGE + level.encode())
                file = manager.declare_file(str(path), cache=level)
                assert run.see(file, f"tail -c {len(level)} in") == level
            assert [copies(level) for level in levels] == [0, 1, 1, 1]
        eventually(lambda: not copies("workflow"))
        assert copies("worker")
    assert [copies(level) for level in levels] == [0, 0, 0, 1]


def test_a_store_ten_times_the_disk_leaves_tasks_all_of_it(cluster, store, tmp_path):
    names = [store.add_bytes(bytes([number]) * 2 * MIB) for number in range(100)]
    with cluster.run(flags=("--disk", "20")) as run:
        task = run.task(f"head -c {19 * MIB} /dev/zero > big && ls ../cache")
        task.set_disk(19)
        assert run.finish(task).successful()
    seeded = [name for name in names if str(name) in task.std_output.split()]
    assert seeded == names[-2:]


def test_only_seeds_that_tasks_got_count_as_used(cluster, store, tmp_path):
    old = store.add_path(path := build(tmp_path / "old", LARGE))
    newer = [store.add_bytes(data) for data in (b"one", b"two")]
    with cluster.run() as run:
        assert run.see(forever(run, path), "sha256sum < in").startswith(SUM)
    assert [name for _, name in store.folders.records.by_last_use()] == [old, *newer[::-1]]


def test_an_input_larger_than_the_bound_is_delivered(cluster, store, tmp_path, monkeypatch):
    monkeypatch.setenv("VINECACHE_NODE_SIZE", "1M")
    with cluster.run() as run:
        assert run.see(forever(run, build(tmp_path / "tree", TREE)), READ_TREE) == TREE_SEEN
    assert store.space.measure() <= MIB


def test_the_store_may_be_on_another_file_system(cluster, tmp_path):
    tree = build(tmp_path / "tree", TREE)
    with other_file_system(tmp_path) as folder:
        for moved in (2, 0):
            manager = cluster.manager()
            with cluster.worker(manager.port, "--single-shot", node=folder / "a 'node'"), manager:
                run = Run(manager, [])
                assert run.see(forever(run, tree), READ_TREE) == TREE_SEEN
                assert manager.cache_stats.bytes_served // MIB == moved


def test_workers_on_one_node_fetch_an_input_once(cluster, tmp_path):
    tree, manager = build(tmp_path / "tree", TREE), cluster.manager()
    with (
        cluster.worker(manager.port, "--single-shot", "--feature", "a"),
        cluster.worker(manager.port, "--single-shot", "--feature", "b"),
        manager,
    ):
        run = Run(manager, [])
        tasks = [run.task(READ_TREE, {"in": forever(run, tree)}) for _ in "ab"]
        for task, feature in zip(tasks, "ab", strict=True):
            task.add_feature(feature)
        run.finish(*tasks)
        assert [task.std_output for task in tasks] == [TREE_SEEN] * 2
        assert manager.cache_stats.bytes_served // MIB == 2


def test_a_file_from_a_peer_is_adopted(cluster, tmp_path):
    path = build(tmp_path / "file", LARGE)
    with cluster.run(workers=2) as run:
        file = forever(run, path)
        for node in ("node", "node2"):
            task = run.task("sha256sum < in", {"in": file})
            task.add_feature(node)
            assert run.finish(task).std_output.startswith(SUM)
        assert run.m.cache_stats.bytes_served // MIB == 2
        store, name = Store(tmp_path / "node2" / "store"), Namer().path(path)
        eventually(lambda: store.has(name))
    assert store.read_bytes(name) == LARGE


def test_a_url_from_a_peer_is_adopted_under_the_digest_that_the_service_has(cluster, tmp_path):
    with ScriptedOrigin(tmp_path) as origin, cluster.run(workers=2) as run:
        url = origin.put("/data", Page(LARGE, {"ETag": '"1"'}))
        file, name = run.m.declare_url(url, cache="forever"), Namer().url(url)
        for node in ("node", "node2"):
            task = run.task("sha256sum < in", {"in": file})
            task.add_feature(node)
            assert run.finish(task).std_output.startswith(SUM)
        adopted = eventually(lambda: Store(tmp_path / "node2" / "store").resolve(name))
        assert adopted == Namer().buffer(LARGE)
        assert origin.downloads("/data") == 1


def test_an_arrival_with_the_wrong_bytes_is_not_adopted(cluster, store):
    right, wrong = Namer().buffer(b"right"), Namer().buffer(b"what was asked for")
    arrive = "printf right > f && mv f ../cache/{0} && : > ../cache/{0}.meta"
    with cluster.run() as run:
        assert run.finish(run.task(f"{arrive.format(wrong)}; {arrive.format(right)}")).successful()
        eventually(lambda: store.has(right))
    assert "other bytes than its name says" in next(cluster.folder.glob("worker-*.log")).read_text()
    assert not store.has(wrong)


def test_tasks_reach_the_real_curl_and_see_nothing_else_changed(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("LANG", "C")
    for variable in ("LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(variable, raising=False)
    page = build(tmp_path / "page", b"from curl\n")
    command = f"curl -s file://{page}; echo $LC_CTYPE; umask; grep '^Sig[BI]' /proc/self/status"
    outputs = []
    for program in (None, STOCK):
        manager = cluster.manager()
        with cluster.worker(manager.port, "--single-shot", program=program), manager:
            run = Run(manager, [])
            outputs.append(run.finish(run.task(command)).std_output)
    assert outputs[0] == outputs[1]
    assert outputs[0].startswith("from curl\n")


@pytest.fixture
def hook_path(cluster):
    """The hook of a connected worker."""
    with cluster.run() as run:
        yield run.finish(run.task('printf %s "$VINECACHE_HOOK"')).std_output


def test_a_request_ends_when_taskvine_stops_reading_it(hook_path, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ticket = Ticket("session", "127.0.0.1", silent.getsockname()[1], "token")
        command = [hook_path, "probe", build(tmp_path / "ticket", ticket.encode())]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as hook, silent.accept()[0] as call:
            hook.stdout.close()
            assert hook.wait(60) == 1
            call.settimeout(3)  # Less than the probe would wait by itself.
            while call.recv(1 << 16):
                pass


def test_more_inputs_than_are_fetched_at_once_all_arrive(cluster, tmp_path):
    numbers = range(MAX_DELIVERIES + 5)
    with cluster.run() as run:
        trees = {f"in{n}": forever(run, build(tmp_path / f"t{n}", {f"{n}": b"x"})) for n in numbers}
        assert run.finish(run.task("cat in*/*", trees)).std_output == "x" * len(numbers)


def test_keep_and_restore(hook_path, store, tmp_path):
    def hook(*words):
        return subprocess.call([hook_path, *map(str, words)], cwd=tmp_path)

    made, odd = (Cachename("task", "blake3", digit * 64) for digit in "12")
    build(tmp_path / "output", TREE)
    assert hook("restore", made, "copy") == 1
    assert hook("keep", Entry(made, Level.WORKER), "output") == 0
    assert not store.has(made)
    assert hook("restore", made, "copy") == 0  # A higher level is filled from a lower one.
    assert store.has(made)
    assert stat.S_IMODE((tmp_path / "copy" / "data").stat().st_mode) == 0o400
    assert (tmp_path / "copy" / "data").samefile(tmp_path / "output" / "data")

    assert hook("keep", Namer().buffer(b"expected"), build(tmp_path / "file", b"actual")) == 3
    os.mkfifo(build(tmp_path / "odd", {}) / "pipe")
    assert hook("keep", odd, "odd") == 0
    assert hook("restore", odd, "nothing") == 1
    assert hook("keep", Namer().path(tmp_path / "output"), "odd") == 3


@pytest.mark.system
def test_the_store_gives_back_the_disk_that_a_worker_is_to_offer(cluster, tmp_path):
    with small_disk(tmp_path / "disk", "40m") as disk:
        store = Store(disk / "node" / "store")
        names = [store.add_bytes(bytes([number]) * 2 * MIB) for number in range(18)]
        manager, bound = cluster.manager(), {"VINECACHE_NODE_SIZE": "100%"}
        places = {"node": "disk/node", "workspace": "disk/workspace", "env": bound}
        with cluster.worker(manager.port, "--single-shot", "--disk=20", **places), manager:
            run = Run(manager, [])
            assert run.finish(run.task(f"head -c {19 * MIB} /dev/zero > big")).successful()
        assert store.has(names[-1]) and not store.has(names[0])


@pytest.mark.system
def test_a_full_disk_is_a_clear_failure_and_the_next_run_is_clean(cluster, tmp_path, caplog):
    small, large = build(tmp_path / "small", LARGE), build(tmp_path / "large", LARGE * 5)
    with small_disk(tmp_path / "node", "6m"):
        with cluster.run() as run:
            task = run.task("wc -c < in", {"in": forever(run, large)})
            task.set_max_forsaken(1)
            assert not run.finish(task).successful()
            assert re.search("large.*No space left", caplog.text)
        with cluster.run() as run:
            assert run.see(forever(run, small), "sha256sum < in").startswith(SUM)
