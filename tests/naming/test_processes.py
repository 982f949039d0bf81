"""Large work goes to helper processes, which cannot harm the caller."""

import os
import resource
import shlex
import signal
import subprocess
import sys
import time

import pytest

from bench.inputs import evict
from tests.support.disks import Link, Program, build, other_file_system
from tests.support.trees import reference_name
from vinecache.errors import ChangedError
from vinecache.naming.batch import Hashing
from vinecache.naming.files import HUGE, SMALL, examine
from vinecache.naming.processes import Helper, cores, spread
from vinecache.naming.scan import Scan
from vinecache.naming.stamps import LOCAL

THREAD = "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"
callers = pytest.mark.parametrize("prelude", ["", THREAD], ids=["one thread", "threads"])


def script(tmp_path, prelude, code):
    """Run as a user's script is, with no `__main__` guard."""
    (tmp_path / "script.py").write_text(f"{prelude}\n{code}")
    return subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True).split()


@callers
def test_helpers_share_the_work_and_do_not_run_the_script_again(tmp_path, prelude):
    (tmp_path / "jobs.py").write_text("""
import os, time
def meet(number, parent, helped):
    if os.getpid() != parent:
        open("helped", "w").close()
    while helped and not os.path.exists("helped"):
        time.sleep(0.01)
    return number, os.getpid()
""")
    code = """
import atexit, os, jobs
from vinecache.naming.processes import cores, spread
atexit.register(print, "end")
open("runs", "a").write("run")
results = spread(jobs.meet, [(n, os.getpid(), cores() > 1) for n in range(5000)], [1] * 5000)
print([n for n, _ in results] == list(range(5000)), any(pid != os.getpid() for _, pid in results))
"""
    assert script(tmp_path, prelude, code) == ["True", str(cores() > 1), "end"]
    assert (tmp_path / "runs").read_text() == "run"


@callers
def test_the_work_of_a_helper_that_dies_is_done_again(tmp_path, prelude):
    (tmp_path / "jobs.py").write_text("""
import os, time
def die(number, parent, helped):
    if os.getpid() != parent:
        open("died", "w").close()
        os.kill(os.getpid(), 9)
    while helped and not os.path.exists("died"):
        time.sleep(0.01)
    return number
""")
    code = """
import os, jobs
from vinecache.naming.processes import cores, spread
print(*spread(jobs.die, [(n, os.getpid(), cores() > 1) for n in range(4)], [1] * 4))
print(len(open(f"/proc/self/task/{os.getpid()}/children").read()))
"""
    assert script(tmp_path, prelude, code) == ["0", "1", "2", "3", "0"]


def test_helpers_run_the_callers_vinecache_and_not_one_earlier_on_its_path(tmp_path):
    build(tmp_path / "other", {"vinecache": {"__init__.py": b""}})
    (tmp_path / "jobs.py").write_text("def where(): yield __import__('vinecache').__file__")
    code = """
import os, sys, jobs, vinecache.naming.processes as processes
sys.path.insert(0, os.path.abspath("other"))
with processes.Helper(jobs.where, (), (), fork=False) as helper:
    print(list(helper) == list(jobs.where()))
"""
    assert script(tmp_path, "", code) == ["True"]


def test_a_fork_that_holds_a_helpers_input_open_does_not_stall_it(monkeypatch):
    held = []

    def popen(*arguments, real=subprocess.Popen, **options):
        process = real(*arguments, **options)
        held.append(os.dup(process.stdin.fileno()))
        return process

    monkeypatch.setattr(subprocess, "Popen", popen)
    with Helper(shlex.split, ("a b",), (), fork=False) as helper:
        assert list(helper) == ["a", "b"]
    os.close(*held)


def test_ctrl_c_just_before_a_fork_leaves_no_signal_blocked(monkeypatch):
    def interrupted(how, signals, real=signal.pthread_sigmask):
        previous = real(how, signals)
        if how == signal.SIG_BLOCK and signals:
            raise KeyboardInterrupt
        return previous

    monkeypatch.setattr(signal, "pthread_sigmask", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Helper(shlex.split, ("a",), (), fork=True)
    assert signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, ())


def test_a_bundled_program_is_not_started_again_as_a_helper(tmp_path):
    build(tmp_path / "program", Program(b"#!/bin/sh\ntouch again"))
    code = """
import os, sys, time, vinecache.naming.processes as processes
sys.frozen, sys.executable = True, "./program"
print(len(processes.spread(time.sleep, [(0.05,)] * 4, [1] * 4)), os.path.exists("again"))
"""
    assert script(tmp_path, THREAD, code) == ["4", "False"]


def test_small_work_starts_no_process():
    assert spread(os.getpid, [()] * 2, [1e-5] * 2) == [os.getpid()] * 2


@callers
def test_a_large_tree_gets_the_reference_name(tmp_path, prelude):
    files = {f"f{number}": b"%d" % number if number % 3 else b"" for number in range(3000)}
    medium = {f"m{number}": os.urandom(SMALL + number) for number in range(8)}
    root = build(tmp_path / "tree", files | {"f5x": medium, "f7x": files})
    code = """
import vinecache, vinecache.naming.processes as processes
processes._WORTH_A_FORK = processes._WORTH_AN_INTERPRETER = 1e-5
for _ in range(2):
    with vinecache.Namer() as namer:
        tree = namer.tree("tree")
    print(tree.name, tree.files, namer.bytes_hashed == tree.size, namer.bytes_hashed == 0)
"""
    expected = [reference_name(root), "6008"]
    assert script(tmp_path, prelude, code) == [
        *expected,
        "True",
        "False",
        *expected,
        "False",
        "True",
    ]


@callers
def test_truncating_a_mapped_file_gives_the_new_name(tmp_path, prelude):
    code = """
import os, threading, vinecache
from vinecache.naming import files
files._WORTH_AN_INTERPRETER = 0
with open("big", "wb") as stream:
    stream.write(b"x" * (256 << 20))

def truncate(done, total, unit):  # The helper is at work on the second of two windows.
    if done == files._WINDOW:
        os.truncate("big", 3)

namer = vinecache.Namer()
namer.progress = truncate
print(namer.path("big") == namer.buffer(b"xxx"))
"""
    assert script(tmp_path, prelude, code) == ["True"]


def test_a_sparse_file_is_named_and_stays_sparse_also_on_tmpfs(tmp_path):
    with other_file_system(tmp_path) as memory:
        for folder in (tmp_path, memory):
            os.truncate(build(folder / "sparse", b"head"), HUGE + 5)
            code = f"import vinecache; print(vinecache.Namer().path('{folder}/sparse'))"
            assert script(tmp_path, "", code) == [reference_name(folder / "sparse")]
            assert (folder / "sparse").stat().st_blocks < 100


@pytest.mark.system  # Needs a real disk.
def test_a_tree_that_must_come_from_the_disk_gets_the_reference_name(tmp_path, namer):
    files = {f"f{number}": b"%d" % number for number in range(300)}
    build(tmp_path, files | {"f2-link": Link(b"gone"), "f2-large": bytes(SMALL + 1)})
    evict(tmp_path)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    name = namer.path(tmp_path)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_inblock > before
    assert str(name) == reference_name(tmp_path)


def test_a_file_that_will_not_hold_still_is_an_error(tmp_path, namer):
    path = build(tmp_path, {"log": bytes(2 * SMALL)}) / "log"

    def edit(*_):
        with open(path, "r+b") as stream:
            stream.write(os.urandom(8))
        os.utime(path, ns=(0, time.monotonic_ns()))

    namer.progress = edit
    with pytest.raises(ChangedError, match="log: keeps changing"):
        namer.path(path)


def test_new_hard_links_are_no_edit(tmp_path, namer):
    path = build(tmp_path, {"shared": bytes(2 * SMALL)}) / "shared"
    namer.progress = lambda *_: os.link(path, tmp_path / os.urandom(8).hex())
    assert str(namer.path(path)) == reference_name(path)


def test_an_edit_during_hashing_is_in_the_name(tmp_path):
    path = build(tmp_path, {"data": bytes(HUGE // 8)}) / "data"
    edits = [b"edited"]

    def edit(_):
        if edits:
            with open(path, "r+b") as stream:
                stream.write(edits.pop())

    digest, *_ = examine(bytes(path), "blake3", LOCAL, advance=edit)
    assert reference_name(path).endswith(digest.hex())


def test_entries_that_change_after_they_were_listed_are_listed_again(tmp_path):
    build(tmp_path, {"gone": b"1", "kind": b"2", "folder": {"a": b"3"}})

    class Disturbed(Scan):
        def after_listing(self, directory):
            if (tmp_path / "gone").exists():
                for name in ("gone", "kind", "folder/a"):
                    (tmp_path / name).unlink()
                (tmp_path / "folder").rmdir()
                build(tmp_path, {"kind": {"b": b"4"}, "folder": b"5"})

    scan = Disturbed(bytes(tmp_path))
    scan.update(Hashing("blake3"))
    assert str(scan.tree(scan.root, "blake3").name) == reference_name(tmp_path)
