"""An edit that finished before the request is always seen, watched or not."""

import mmap
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.support.disks import Link, build
from tests.support.trees import eventually, next_tick, reference_name
from vinecache import Namer, VinecacheError
from vinecache.naming.batch import Hashing
from vinecache.naming.index import Index
from vinecache.naming.local import ask, watched_tree
from vinecache.naming.watched import WatchedScan
from vinecache.naming.watcher import LocalNaming
from vinecache.settings import cache_dir

TREE = {"a": b"aaaa", "d": {"b": b"bbbb", "e": {"c": b"cccc"}, "link": Link(b"b")}, "f": {}}


@pytest.fixture
def root(tmp_path):
    return build(tmp_path / "above" / "tree", TREE)


@contextmanager
def watching(root, most_watches=None):
    daemon = LocalNaming(cache_dir(), most_watches)
    daemon.start()
    try:
        yield ask(cache_dir(), "watch", bytes(root), "blake3")
    finally:
        daemon.stop()


def daemons_name(path) -> str:
    """Its first answer. It gives none while it is busy."""
    return str(eventually(lambda: watched_tree(cache_dir(), bytes(path), "blake3", False))[0])


def edit_somehow(root: Path, numbers: random.Random) -> None:
    everything = sorted(Path(top, name) for top, ds, fs in os.walk(root) for name in ds + fs)
    real = [path for path in everything if not path.is_symlink()]
    files = [path for path in real if path.is_file()]
    new = numbers.choice([root, *filter(Path.is_dir, real)]) / numbers.choice("uvwxyz")
    action = numbers.randrange(12) if files else 11
    file = numbers.choice(files or [new])
    if action < 4:
        before = file.stat()
        with open(file, "r+b") as stream:
            stream.write(numbers.randbytes(4))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif action == 4:
        file.chmod(file.stat().st_mode ^ 0o100)
    elif action == 5:
        build(root.parent, {"new": numbers.randbytes(4)}).joinpath("new").rename(file)
    elif os.path.lexists(new):
        shutil.rmtree(new) if new in real and new.is_dir() else new.unlink()
    elif action in (6, 7) and (moved := numbers.choice(everything)) not in new.parents:
        moved.rename(new)
    elif action == 8:
        os.link(file, new)
    elif action == 9:
        new.symlink_to(numbers.choice("uvw"))
    elif action == 10 and len(everything) < 30:
        build(new, {"u": {"v": numbers.randbytes(4)}})
    elif len(everything) < 30 or not files:
        new.write_bytes(numbers.randbytes(4))
    else:
        file.unlink()


def edit_and_ask(root, name_of, rounds):
    numbers = random.Random(rounds)
    for number in range(rounds):
        for _ in range(1 if number % 4 else 3):
            edit_somehow(root, numbers)
        assert str(name_of(root)) == reference_name(root), f"round {number}"


def test_a_thousand_edits_unwatched(root, namer):
    edit_and_ask(root, namer.path, 1000)


def test_a_thousand_edits_of_one_file(root, namer):
    for number in range(1000):
        data = b"%04d" % number
        (root / "a").write_bytes(data)
        os.utime(root / "a", (0, 0))
        assert namer.path(root / "a") == namer.buffer(data)


def test_a_thousand_edits_watched(root):
    with watching(root):
        edit_and_ask(root, daemons_name, 1000)


@pytest.mark.parametrize("limit", [0, 3, 12])
def test_past_the_watch_limit_stat_takes_over(root, limit):
    scan = WatchedScan(bytes(root), lambda: limit - scan.watches)
    hashing, swept = Hashing("blake3", Index(cache_dir())), set()

    def name_of(root):
        scan.catch_up(hashing)
        swept.update(scan.swept)
        assert scan.watches <= limit
        return scan.tree(scan.root, "blake3").name

    edit_and_ask(root, name_of, 200 + limit)
    scan.close()
    assert swept


def test_a_watched_tree_is_named_without_the_client_reading_it(root, namer):
    with watching(root):
        (root / "d/b").write_text("edited")
        daemons_name(root)
        tree = namer.tree(root)
        assert str(namer.path(root / "d")) == reference_name(root / "d")
    assert namer.bytes_hashed == 0
    assert tree == namer.tree(root)


def test_edits_are_hashed_in_the_background(root):
    def is_indexed():
        with Namer() as namer:
            return bytes.fromhex(namer.buffer(b"edited").hex) in database.read_bytes()

    database = Path(cache_dir(), "index-1", "stat.sqlite")
    with watching(root):
        (root / "d/b").write_text("edited")
        assert eventually(is_indexed)


def test_a_write_through_a_new_hard_link_outside_the_tree_is_seen(root):
    with watching(root):
        os.link(root / "d/b", root.parent / "outside")
        for text in ("one", "two"):
            (root.parent / "outside").write_text(text)
            assert daemons_name(root) == reference_name(root)


@pytest.mark.parametrize("mapped_first", [False, True])
def test_a_write_through_a_mapping_that_is_still_open_is_seen(root, mapped_first):
    def mapping():
        with open(root / "d/b", "r+b") as stream:
            return mmap.mmap(stream.fileno(), 0)

    early = mapped_first and mapping()
    next_tick()
    with watching(root), early or mapping() as view:
        for value in b"123":
            daemons_name(root)
            view[0] = value
            assert daemons_name(root) == reference_name(root)


def test_lost_events_are_noticed(root):
    scan = WatchedScan(bytes(root), lambda: 100)
    hashing = Hashing("blake3", Index(cache_dir()))
    scan.catch_up(hashing)
    assert not scan.lost
    paths = [str(root / "a"), str(root / "d/b")]
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1):
        os.utime(paths[number % 2])
    scan.catch_up(hashing)
    scan.close()
    assert scan.lost


@pytest.mark.parametrize("moved", [".", ".."])
def test_another_tree_at_the_same_path_is_seen_and_then_watched(root, namer, moved):
    with watching(root):
        (root / moved).resolve().rename(root.parents[1] / "away")
        build(root, {"other": b"tree"})
        assert str(namer.path(root)) == reference_name(root)
        assert daemons_name(root) == reference_name(root)


def test_after_a_tree_was_read_probes_are_made_ahead_and_writers_kept_in_mind(root):
    names = [f"many/{number}" for number in range(1500)]
    build(root / "many", dict.fromkeys(map(os.path.basename, names), b"1"))
    next_tick()
    hashing = Hashing("blake3", Index(cache_dir()))
    scan = WatchedScan(bytes(root), lambda: 10_000)
    with closing(scan), open(root / "a", "r+b") as stream, mmap.mmap(stream.fileno(), 0) as mapping:
        for _ in range(3):
            scan.catch_up(hashing)
        scan.save(hashing)
        for name in ("a", *names):
            (root / name).read_bytes()
        mapping[0] += 1
        scan.read_events()
        assert scan.is_slower_than_a_sweep and not scan.is_idle
        scan.work_ahead(hashing)
        assert not scan.is_slower_than_a_sweep
        mapping[0] += 1
        scan.catch_up(hashing)
        assert str(scan.tree(scan.root, "blake3").name) == reference_name(root)


def test_a_watched_tree_recovers_from_an_entry_that_has_no_name(root, namer):
    with watching(root):
        os.mkfifo(root / "d/pipe")
        with pytest.raises(VinecacheError, match="pipe: is a FIFO"):
            namer.path(root)
        (root / "d/pipe").unlink()
        assert daemons_name(root) == reference_name(root)


def test_another_algorithm_is_not_answered_from_the_watch(root):
    expected = Namer(algorithm="sha256").path(root)
    with watching(root):
        assert Namer(algorithm="sha256").path(root) == expected


def test_a_daemon_that_hangs_or_died_costs_only_time(root, namer, monkeypatch):
    monkeypatch.setattr("vinecache.naming.local._PATIENCE", 0.1)
    code = """
import sys
from vinecache.naming.watcher import LocalNaming
LocalNaming(sys.argv[1]).start()
print(flush=True)
sys.stdin.read()
"""
    command = [sys.executable, "-c", code, cache_dir()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as daemon:
        try:
            daemon.stdout.readline()
            ask(cache_dir(), "watch", bytes(root), "blake3")
            daemon.send_signal(signal.SIGSTOP)
            (root / "a").write_text("edited")
            assert str(namer.path(root)) == reference_name(root)
        finally:
            daemon.kill()
    assert str(namer.path(root)) == reference_name(root)


@pytest.mark.system
def test_a_mount_inside_a_watched_tree_is_seen(root):
    code = """
import subprocess, sys
from pathlib import Path
from tests.naming.test_watching import Namer, daemons_name, reference_name, watching
root = Path(sys.argv[1])
with watching(root):
    subprocess.run(["mount", "-t", "tmpfs", "none", root / "d/e"], check=True)
    assert str(Namer().path(root)) == reference_name(root)
    daemons_name(root)
    (root / "d/e/new").write_text("new")
    assert daemons_name(root) == reference_name(root)
"""
    command = ["unshare", "--mount", sys.executable, "-c", code, root]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


@pytest.mark.system
def test_on_overlayfs_writes_through_a_mapping_whose_file_was_closed_are_seen(tmp_path):
    code = """
import ctypes, mmap, os, subprocess
from tests.naming.test_watching import *
os.chdir(os.environ["FOLDER"])
options = "lowerdir=lower,upperdir=upper,workdir=work"
subprocess.run(["mount", "-t", "overlay", "-o", options, "overlay", "tree"], check=True)
root, libc = Path("tree").absolute(), ctypes.CDLL(None)
libc.mmap.restype = ctypes.POINTER(ctypes.c_ubyte)
with open(root / "a", "r+b") as stream:  # Python's own mappings keep a descriptor.
    access = mmap.PROT_WRITE, mmap.MAP_SHARED
    view = libc.mmap(None, ctypes.c_size_t(4), *access, stream.fileno(), ctypes.c_long(0))
with watching(root):
    for value in b"123":
        view[0] = value
        next_tick()
        with Namer() as namer:
            for path in (root, root / "a"):
                assert str(namer.path(path)) == reference_name(path)
"""
    build(tmp_path, {"lower": TREE, "upper": {}, "work": {}, "tree": {}})
    command = ["unshare", "--mount", sys.executable, "-c", code]
    environment = os.environ | {"FOLDER": str(tmp_path)}
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2], env=environment)


@pytest.mark.system
def test_an_overlay_on_tmpfs_is_not_trusted(tmp_path):
    script = """
mount -t tmpfs none "$1" && cd "$1" && mkdir lower upper work tree
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay tree
"$0" -c 'from vinecache.naming.stamps import *; print(storage_of(b"tree") == UNTRUSTED)'
"""
    command = ["unshare", "--mount", "sh", "-ec", script, sys.executable, tmp_path]
    assert subprocess.check_output(command) == b"True\n"


@pytest.mark.system
def test_another_users_files_are_trusted_late_and_watched_by_stat():
    code = """
import mmap, os, sys
from pathlib import Path
from tests.naming.test_watching import *
root = Path(sys.argv[1], "tree")
with open(root / "d/b", "r+b") as stream:
    view = mmap.mmap(stream.fileno(), 0)
Namer(root.parent / "loads-the-libraries").path(root)
os.seteuid(65534)
scan = WatchedScan(bytes(root), lambda: 100)
hashing = Hashing("blake3", Index(str(root.parent / "cache")))
for value in b"123":
    view[0] = value
    next_tick()
    scan.catch_up(hashing)
    assert str(scan.tree(scan.root, "blake3").name) == reference_name(root)
assert bytes(root / "d") in scan.swept
"""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o777)
        build(Path(folder, "tree"), TREE)
        command = [sys.executable, "-c", code, folder]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
