"""The guard's own limits and failures cost time, never a right result."""

import io
import itertools
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.calls import call, shell_library
from tests.support.cluster import OURS, STOCK
from tests.support.content import write
from tests.support.procs import children_of, eventually
from tests.support.scribbling import (
    BACKDATED,
    FORCE,
    SEEN,
    UNDO,
    WRITES,
    guard_of,
    open_files,
    wait_for,
)
from vinecache.service.orders import (
    EXIT_SPOILED,
    Fingerprint,
    Orders,
    Shared,
    fingerprints_in,
    note_of,
)
from vinecache_worker.guard import leases
from vinecache_worker.guard.fanotify import Fanotify

NAMES = st.binary(min_size=1).map(os.fsdecode)
FINGERPRINTS = st.builds(Fingerprint, st.binary().map(bytes.hex), st.booleans(), st.integers(0))
OUTPUTS = st.dictionaries(NAMES, st.booleans())
SHARED = st.builds(
    Shared, st.from_regex(r"[a-z0-9-]+", fullmatch=True), st.booleans(), st.none() | FINGERPRINTS
)


@given(st.builds(Orders, st.lists(SHARED), OUTPUTS, st.text(), st.text()))
def test_orders_arrive_as_given_and_need_no_quoting(orders):
    assert Orders.parse(str(orders)) == orders
    assert set(str(orders)) <= set("abcdefghijklmnopqrstuvwxyz0123456789-: ")


@given(st.dictionaries(NAMES, FINGERPRINTS))
def test_fingerprints_are_found_among_other_notes(fingerprints):
    notes = "0\n3\nonce-1:0:ab :6f" + "".join(map(note_of, fingerprints, fingerprints.values()))
    assert fingerprints_in(notes.split()) == fingerprints


@pytest.mark.parametrize("size", [0, 1, 255, 256, 65_536, 700_000])
def test_a_fingerprint_holds_what_cksum_prints(size):
    data = random.Random(size).randbytes(size)
    printed = subprocess.run(["cksum"], input=data, capture_output=True, check=True).stdout
    assert Fingerprint.of(io.BytesIO(data), False).cksum == int(printed.split()[0])


@pytest.mark.parametrize(
    ("scribble", "watched"),
    [*itertools.product(WRITES.values(), (True, False)), (f"{BACKDATED}; {UNDO}", True)],
    ids=itertools.count(),
)
def test_a_file_without_a_lease_is_guarded_too(tmp_path, monkeypatch, scribble, watched):
    if not watched:
        monkeypatch.setattr(Fanotify, "mark", lambda *_: False)
    path = write(tmp_path / "file", "clean\n")
    files = leases.Files([str(path)], None, sealed=False)
    os.link(path, tmp_path / "link")
    assert files.look(thorough=True) == (True, 0)
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    subprocess.run(scribble.format("link"), shell=True, check=True, cwd=tmp_path, env=environment)
    assert not files.look(thorough=True)[0]


def test_a_tree_may_have_more_files_than_a_process_has_descriptors(cluster, tmp_path):
    limited = write(tmp_path / "limited", '#!/bin/sh\nulimit -n 200\nexec vinecache-worker "$@"')
    limited.chmod(0o755)
    cluster.program = str(limited)
    for number in range(450):
        write(tmp_path / "tree" / str(number), f"clean {number}\n")
    with cluster.run() as run:
        tree = run.m.declare_file(tmp_path / "tree", cache="forever")
        assert run.see(tree, "ls in | wc -l") == "450\n"
        guard = guard_of(run.workers[0])
        held = [name for pid in children_of(guard) for name in open_files(pid) if "/dir-" in name]
        assert len(held) == 450
        run.see(tree, BACKDATED.format("in/321"))
        assert run.see(tree, "cat in/321") == "clean 321\n"


def test_a_task_whose_guard_was_killed_runs_again(cluster, tmp_path, caplog):
    runs, go = tmp_path / "runs", tmp_path / "go"
    with cluster.run() as run:
        file = run.m.declare_buffer("clean\n", cache=True)
        run.submit(task := run.task(f"echo >> {runs}; {wait_for(go)}; cat in", {"in": file}))
        run.until(runs.exists)
        os.kill(guard := guard_of(run.workers[0]), signal.SIGKILL)
        assert eventually(lambda: not Path(f"/proc/{guard}").exists())
        go.touch()
        run.drain()
        assert (task.std_output, runs.read_text()) == ("clean\n", "\n\n")
        assert run.see(run.m.declare_buffer("another", cache=True)) == "another"
    assert not caplog.text


def test_a_task_ends_when_all_of_its_workers_processes_were_killed(cluster, tmp_path):
    shell, go = tmp_path / "shell", tmp_path / "go"
    with cluster.run() as run:
        command = f"echo $$ > {shell}.new; mv {shell}.new {shell}; {wait_for(go)}"
        run.submit(run.task(command, {"in": run.m.declare_buffer("clean", cache=True)}))
        run.until(shell.exists)
        [supervisor] = children_of(run.workers[0].pid)
        family = run.workers[0].pid, supervisor, *children_of(supervisor)
        for number, pid in itertools.product((signal.SIGSTOP, signal.SIGKILL), family):
            os.kill(pid, number)  # All stop first, so that none cleans up after another.
        go.touch()
        assert eventually(lambda: not Path(f"/proc/{int(shell.read_text())}/cwd").exists())


def test_a_task_may_exit_with_the_guards_status(cluster, tmp_path, caplog):
    runs = tmp_path / "runs"
    with cluster.run() as run:
        inputs = {"in": run.m.declare_buffer("clean", cache=True)}
        task = run.finish(run.task(f"echo >> {runs}; exit {EXIT_SPOILED}", inputs))
    assert (task.exit_code, runs.read_text(), caplog.text) == (EXIT_SPOILED, "\n", "")


def test_the_guard_lets_go_of_a_file_that_the_worker_has_deleted(cluster):
    with cluster.run() as run:
        file = run.m.declare_buffer("clean\n", cache=True)
        run.see(file)
        guard = guard_of(run.workers[0])
        assert any("/file-" in name for name in open_files(guard))
        run.m.undeclare_file(file)
        run.finish(run.task("true"))
        assert eventually(
            lambda: not any("deleted" in name or "/file-" in name for name in open_files(guard))
        )


def test_more_tasks_than_the_desk_has_slots_are_all_answered(cluster, tmp_path, caplog):
    with cluster.run(flags=("--cores", "40")) as run:
        tree = run.m.declare_file(write(tmp_path / "tree" / "file", "clean\n").parent, cache=True)
        tasks = [run.task("cat in/file", {"in": tree}) for _ in range(200)]
        run.finish(*tasks)
    assert ({task.std_output for task in tasks}, caplog.text) == ({"clean\n"}, "")


@pytest.mark.system
@pytest.mark.parametrize("program", [OURS, STOCK])
def test_the_checks_hold_where_sh_is_bash(cluster, tmp_path, program):
    inner = f'mount --bind /bin/bash $(realpath /bin/sh) && exec {program} "$@"'
    wrapper = write(tmp_path / "worker", f"#!/bin/sh\nexec unshare -m sh -c '{inner}' sh \"$@\"")
    wrapper.chmod(0o755)
    cluster.program, runs = str(wrapper), tmp_path / "runs"
    with cluster.run() as run:
        file = run.m.declare_buffer("clean\n", cache=True)
        assert run.see(file, 'echo "${BASH_VERSION:+bash}"') == "bash\n"
        assert run.finish(run.task("exit 3", {"in": file})).exit_code == 3
        run.see(file, f"echo >> {runs}; sleep 0.05; {FORCE.format('in')}")
        assert run.see(file) == "clean\n"
        run.m.install_library(shell_library(run))
        for command in (FORCE, SEEN):
            last = run.finish(call(command.format("data"), data=file))
        assert last.output == "clean\n"
    assert runs.read_text() == ("\n\n" if program == OURS else "\n")
