"""Linux makes a change and then reports it. No result rests on one that is between the two."""

import shlex
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.calls import call, shell_library
from tests.support.content import write
from tests.support.scribbling import CHMOD, PLAIN, numbered_files, wait_for
from vinecache.service.orders import Fingerprint, Shared
from vinecache_worker.guard import watch
from vinecache_worker.guard.events import Tally
from vinecache_worker.guard.holders import look_at_all


def hear_nothing(cluster, folder, descriptors=1024):
    root = str(Path(__file__).parents[2])
    code = (
        f"import sys; sys.path.append({root!r}); import tests.support.late_reports as w; w.main()"
    )
    script = (
        f'#!/bin/sh\nulimit -n {descriptors}\nexec {shlex.join([sys.executable, "-c", code])} "$@"'
    )
    write(folder / "worker", script).chmod(0o755)
    cluster.program = str(folder / "worker")


@pytest.mark.parametrize(
    ("change", "look", "descriptors"),
    [
        (CHMOD.format("+x", "in/7"), PLAIN.format("in/7"), 1024),
        (CHMOD.format("+x", "in/7"), PLAIN.format("in/7"), 200),  # Helpers hold the leases.
        ("touch in/new", "test -e in/new || echo plain", 1024),
    ],
)
def test_a_tasks_last_check_finds_the_change(cluster, tmp_path, change, look, descriptors):
    hear_nothing(cluster, tmp_path, descriptors)
    started, changed = tmp_path / "started", tmp_path / "changed"
    with cluster.run() as run:
        tree = run.m.declare_file(numbered_files(tmp_path / "in", 150), cache=True)
        reader = run.task(f"touch {started}; {wait_for(changed)}; {look}")
        changer = run.task(f"{wait_for(started)}; {change}; touch {changed}")
        for task in (reader, changer):
            task.add_input(tree, "in", mount_symlink=True)
        assert run.finish(changer, reader).std_output == "plain\n"


def test_a_calls_last_check_finds_it_in_its_librarys_tree(cluster, tmp_path):
    hear_nothing(cluster, tmp_path)
    with cluster.run() as run:
        tree = run.m.declare_file(numbered_files(tmp_path / "in", 150), cache=True)
        library = shell_library(run, init_command="DATA=$PWD/in")
        library.add_input(tree, "in", mount_symlink=True)
        run.m.install_library(library)
        shared = run.finish(call("realpath $DATA/7")).output.strip()
        Path(shared).chmod(0o500)
        assert run.finish(call(PLAIN.format("$DATA/7"))).output == "plain\n"


def test_a_check_shares_no_look_that_began_before_it(tmp_path, monkeypatch):
    monkeypatch.setattr(Tally, "count", lambda *_: 0)
    path = write(tmp_path / "temp", "")
    with path.open("rb") as stream:
        shared = Shared("temp", False, Fingerprint.of(stream, False))
    one = watch.Watch(str(path), path.stat().st_ino)
    assert one.enter("first", shared, None)
    looked = threading.Event()

    def slow_look(*arguments):
        verdict = look_at_all(*arguments)
        looked.set()
        time.sleep(0.2)
        return verdict

    monkeypatch.setattr(watch, "look_at_all", slow_look)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(one.spared, "first", watch.ALL_ALONG, final=True)
        looked.wait()
        path.chmod(0o700)
        assert (one.spared("second", watch.ALL_ALONG, final=True), first.result()) == (False, True)
    one.close()
