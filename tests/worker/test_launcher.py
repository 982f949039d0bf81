"""The launcher as a process: it stands in for vine_worker and leaves nothing behind."""

import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

import vinecache.taskvine as vine
from tests.support.disks import Program, build, seen, small_disk
from tests.support.procs import children_of, eventually, family, is_alive
from vinecache import Namer
from vinecache.service.wire import MARKER
from vinecache_worker import hook
from vinecache_worker.workspace import Workspace


@pytest.fixture
def address():
    """Where no manager is."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield ["127.0.0.1", str(reserved.getsockname()[1])]


@pytest.fixture
def launch(tmp_path, address):
    with ExitStack() as stack:

        def launch(*words, program=("vinecache-worker",), **environment):
            process = subprocess.Popen(
                [*program, *words, "--max-backoff=1", *address],
                env={**os.environ, "TMPDIR": str(tmp_path), **environment},
                cwd=tmp_path,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield launch


def running(process):
    """Waits until vine_worker has tried to connect, by when it handles signals."""
    printed = ""
    while "couldn't connect" not in printed:
        line = process.stdout.readline()
        assert line, printed
        printed += line
    return family(process.pid)


def refusal(process):
    assert process.wait(30) == 1
    [line] = process.stdout
    return line


def runs():
    return os.listdir(os.path.join(os.environ["VINECACHE_NODE_DIR"], "runs-v1"))


def test_a_signal_stops_it_cleanly_and_nothing_is_left(launch, tmp_path):
    process = launch()
    members = running(process)
    [workspace] = tmp_path.glob("worker-*")
    assert stat.S_IMODE(workspace.stat().st_mode) == 0o700
    process.send_signal(signal.SIGUSR1)
    assert process.wait(30) == 0
    assert not any(map(is_alive, members))
    assert not workspace.exists()
    assert runs() == []


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("kill -USR1 $$", -signal.SIGUSR1)])
def test_the_exit_status_is_the_workers_and_its_orphans_are_killed(
    launch, tmp_path, ending, status
):
    script = f"#!/bin/sh\nsetsid sleep 600 >/dev/null 2>&1 &\necho $! > orphan\n{ending}\n"
    build(tmp_path / "vine_worker", Program(script.encode()))
    assert launch("./vine_worker").wait(30) == status
    assert not is_alive(int((tmp_path / "orphan").read_text()))


@pytest.mark.parametrize(("folder", "killed"), [("task.1", True), ("..", False)])
def test_a_task_that_the_worker_waits_for_in_vain_is_killed(launch, tmp_path, folder, killed):
    """The stand-in does what vine_worker does when a task got no process group of its own."""
    script = f"""
import os, subprocess, sys, time
os.chdir(sys.argv[sys.argv.index("--workspace") + 1])
for folder in ("transfer", "task.1"):
    os.mkdir(folder)
status = subprocess.call("(sleep 1.5; touch {tmp_path}/survived); true", shell=True, cwd="{folder}")
time.sleep(1.5 if status else 0)
sys.exit(-status)
"""
    # A script that mentions vinecache, as these paths may, would be taken for the launcher.
    build(tmp_path / "vine_worker", Program(b'#!/bin/sh\nexec "$PYTHON" -c "$SCRIPT" "$@"'))
    process = launch("./vine_worker", PYTHON=sys.executable, SCRIPT=script)
    assert process.wait(30) == (signal.SIGKILL if killed else 0)
    assert (tmp_path / "survived").exists() != killed


@pytest.mark.parametrize("victim", ["launcher", "supervisor", "vine_worker"])
def test_kill_9_leaves_no_process_and_no_workspace(cluster, tmp_path, victim):
    with cluster.manager() as manager, cluster.worker(manager.port) as process:
        manager.submit(vine.Task("sleep 600"))
        eventually(lambda: manager.wait(1) or "sleep" in family(process.pid).values())
        members = family(process.pid)
        [supervisor] = children_of(process.pid)
        [worker] = (pid for pid, name in children_of(supervisor).items() if name == "vine_worker")
        pids = {"launcher": process.pid, "supervisor": supervisor, "vine_worker": worker}
        os.kill(pids[victim], signal.SIGKILL)
        assert process.wait(30) == -signal.SIGKILL
        eventually(lambda: not any(map(is_alive, members)))
    assert os.listdir(tmp_path / "node" / "runs-v1") == []
    assert [path.name for path in tmp_path.glob("w[0-9]*/**/*")] == ["cache"]


def test_the_next_worker_cleans_up_after_one_that_was_killed_whole(launch, tmp_path):
    first = launch()
    doomed = [first.pid, *running(first)]
    [workspace], [run] = tmp_path.glob("worker-*"), runs()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in doomed:
            os.kill(pid, number)
    first.wait()
    assert workspace.exists()
    launch()
    eventually(lambda: not workspace.exists() and run not in runs())


def test_parent_death_stops_it(launch):
    shell = launch("--parent-death", program=("sh", "-c", 'vinecache-worker "$@"; true', "sh"))
    members = running(shell)
    shell.kill()
    eventually(lambda: not any(map(is_alive, members)))


def test_a_second_worker_on_one_workspace_is_refused_and_harms_nothing(launch, tmp_path):
    first = launch("--workspace", "shared")
    running(first)
    second = launch("--workspace", "shared")
    assert second.wait(30) == 1
    assert "shared: another worker uses this workspace" in second.stdout.read()
    assert first.poll() is None
    assert (tmp_path / "shared" / "cache" / MARKER).exists()


def test_a_successor_waits_for_a_worker_that_is_slow_to_stop(launch, tmp_path, monkeypatch):
    monkeypatch.setattr("vinecache_worker.workspace._PATIENCE_SECONDS", 0)
    script = b"#!/bin/sh\ntrap 'cat gate; exit' TERM\necho ready\nsleep 600 & wait\n"
    build(tmp_path / "vine_worker", Program(script))
    os.mkfifo(gate := tmp_path / "gate")
    first = launch("./vine_worker", "--workspace", "shared")
    assert first.stdout.readline() == "ready\n"
    first.kill()
    eventually(lambda: not next(tmp_path.glob("shared/cache/*claim*")).stat().st_mode & 0o200)
    with ThreadPoolExecutor(1) as pool:
        claim = pool.submit(Workspace(str(tmp_path / "shared")).claim)
        with open(gate, "w"):
            assert not wait([claim], timeout=0.3).done
        claim.result()


@pytest.mark.parametrize(
    ("content", "mode"), [({"temp": {"thesis": b"years of work"}}, 0o755), ({}, 0o1777)]
)
def test_a_folder_with_other_uses_is_left_as_it_was(launch, tmp_path, content, mode):
    folder = build(tmp_path / "home", content)
    folder.chmod(mode)
    before = seen(folder)
    process = launch("--workspace", "home")
    running(process)
    process.terminate()
    process.wait(30)
    assert (seen(folder), stat.S_IMODE(folder.stat().st_mode)) == (before, mode)


def test_the_node_folder_is_never_inside_the_workspace(tmp_path, monkeypatch):
    for node in ("local", "local/vinecache"):
        monkeypatch.setenv("VINECACHE_NODE_DIR", str(tmp_path / node))
        workspace = Workspace.choose(str(tmp_path / "local"))
        assert workspace.path.startswith(f"{tmp_path}/local/worker-")


def test_a_node_folder_that_all_users_share_is_refused_and_stays_open_to_them(launch, tmp_path):
    (folder := build(tmp_path / "scratch", {})).chmod(0o1777)
    assert "scratch: is shared" in refusal(launch(VINECACHE_NODE_DIR=str(folder)))
    assert stat.S_IMODE(folder.stat().st_mode) == 0o1777


def test_nothing_under_our_names_in_a_kept_workspace_is_trusted(launch, tmp_path):
    name, meta = Namer().buffer(b"true"), b"cache_level 3\n"
    cache = {f"{name}": b"false", f"{name}.meta": meta, "stock": b"", "stock.meta": meta}
    build(tmp_path / "kept", {"cache": cache, "task.1": {"left": b""}})
    process = launch("--workspace", "kept", "--keep-workspace")
    running(process)
    assert not (tmp_path / "kept" / "cache" / str(name)).exists()
    process.terminate()
    process.wait(30)
    assert {path.name for path in tmp_path.glob("kept/**/*")} == {"cache", "stock", "stock.meta"}


def test_copied_under_the_name_vine_worker_it_still_finds_the_real_one(launch, tmp_path):
    shutil.copy(shutil.which("vinecache-worker"), tmp_path / "vine_worker")
    process = launch(program=("./vine_worker",), PATH=f"{tmp_path}:/usr/bin:/bin")
    binaries = {os.readlink(f"/proc/{pid}/exe") for pid in running(process)}
    assert os.path.realpath(shutil.which("vine_worker")) in binaries


def test_without_vine_worker_it_says_how_to_get_it(launch):
    code = "import sys, vinecache_worker.launcher as l; sys.executable = '/no/python'; l.main()"
    process = launch(program=(sys.executable, "-c", code), PATH="/no")
    assert "conda install -c conda-forge ndcctools" in refusal(process)


def test_a_bad_bound_gets_one_line(launch):
    line = refusal(launch(VINECACHE_NODE_SIZE="plenty"))
    assert line.startswith("vinecache-worker: VINECACHE_NODE_SIZE: 'plenty' is not a size")


def test_a_node_folder_that_cannot_be_written_to_gets_one_line(launch, tmp_path):
    line = refusal(launch(VINECACHE_NODE_DIR=str(build(tmp_path / "file", b""))))
    assert "file: cannot be written to (Not a directory); set VINECACHE_NODE_DIR" in line


@pytest.mark.system
@pytest.mark.parametrize(("option", "cause"), [("noexec", "noexec"), ("ro", "Read-only")])
def test_a_node_folder_on_an_unfit_mount_gets_one_line(launch, tmp_path, option, cause):
    with small_disk(tmp_path / "disk", f"1m,{option}") as disk:
        line = refusal(launch(VINECACHE_NODE_DIR=str(disk / "node")))
    assert cause in line and "set VINECACHE_NODE_DIR" in line


def test_a_hook_whose_worker_has_gone_fails_quietly(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as unread:
        command = [sys.executable, "-IS", hook.__file__, tmp_path, "probe", "ticket"]
        done = subprocess.run(command, stdout=unread, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"")


def test_help_is_ours_and_then_vine_workers(launch):
    text = launch("--help").stdout.read()
    assert text.index("Example:") < text.index("--keep-workspace")
