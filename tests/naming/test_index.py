"""Unchanged bytes are hashed once, changed ones always, and the index is disposable."""

import errno
import mmap
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.disks import Link, build
from tests.support.trees import next_tick, reference_name
from vinecache import Namer
from vinecache.naming import batch, processes, stamps
from vinecache.naming.files import SMALL
from vinecache.naming.index import Index
from vinecache.naming.stamps import LOCAL, NETWORK, SECOND, UNTRUSTED, has_passed

TREE = {"a": b"aaaa", "d": {"b": b"bb", "large": bytes(SMALL + 1), "link": Link(b"b")}, "e": b""}


def hashed_by_a_new_namer(*paths) -> int:
    with Namer() as namer:
        assert [str(name) for name in namer.paths(paths)] == [reference_name(p) for p in paths]
    return namer.bytes_hashed


def database() -> Path:
    return Path(os.environ["VINECACHE_DIR"], "index-1", "stat.sqlite")


@pytest.fixture
def root(tmp_path):
    return build(tmp_path / "tree", TREE)


@pytest.fixture
def no_helpers(monkeypatch):
    """A helper may be a new interpreter, which sees nothing that a test has patched."""
    monkeypatch.setattr(processes, "cores", lambda: 1)


def test_what_was_just_written_is_read_once(root):
    assert hashed_by_a_new_namer(root) == SMALL + 7
    assert hashed_by_a_new_namer(root, root / "d", root / "d/large") == 0
    assert hashed_by_a_new_namer(root.rename(root.with_name("moved"))) == 0


def test_another_process_reads_nothing_even_if_the_first_never_closed(root):
    next_tick()
    code = "import sys, vinecache; n = vinecache.Namer(); [n.path(p) for p in sys.argv[1:]]"
    paths = [root / "a", root / "d/b"]
    subprocess.run([sys.executable, "-c", code, *paths], check=True)
    assert hashed_by_a_new_namer(*paths) == 0


def test_only_what_changed_is_read(tmp_path):
    build(tmp_path, {f"{number:03}": b"1" for number in range(700)})
    hashed_by_a_new_namer(tmp_path)
    build(tmp_path, {"000a": b"new", "300": b"edit", "400a": {}})
    (tmp_path / "500").unlink()
    assert hashed_by_a_new_namer(tmp_path) == 7


@pytest.mark.parametrize("name", ["a", "d/large"])
@pytest.mark.parametrize("replace", [False, True])
def test_an_edit_with_size_and_mtime_restored_is_seen(root, name, replace):
    path = root / name
    next_tick()
    hashed_by_a_new_namer(root, path)
    before = path.stat()
    target = root.parent / "new" if replace else path
    target.write_bytes(b"x" * before.st_size)
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    target.rename(path)
    assert hashed_by_a_new_namer(root, path) >= before.st_size


def test_a_file_hashed_within_its_own_clock_tick_is_not_trusted(root, monkeypatch, no_helpers):
    monkeypatch.setattr(stamps, "_CLOCK_REALTIME_COARSE", 1)  # A clock that is far behind.
    for _ in range(2):
        assert hashed_by_a_new_namer(root) == SMALL + 7
        assert hashed_by_a_new_namer(root / "a") == 4


@pytest.mark.parametrize(
    ("ctime", "age", "storage", "passed"),
    [
        (5 * SECOND + 1, 0, LOCAL, False),
        (5 * SECOND + 1, 1, LOCAL, True),
        (5 * SECOND, SECOND - 1, LOCAL, False),
        (5 * SECOND, SECOND, LOCAL, True),
        (5 * SECOND + 1, 299 * SECOND, NETWORK, False),
        (5 * SECOND + 1, 301 * SECOND, NETWORK, True),
        (5 * SECOND + 1, 10**6 * SECOND, UNTRUSTED, False),
    ],
)
def test_how_old_a_stamp_must_be(ctime, age, storage, passed):
    assert has_passed(ctime, ctime + age, storage) == passed


def test_on_a_network_mount_only_fresh_small_files_are_read_again(root, monkeypatch, no_helpers):
    monkeypatch.setattr(batch, "storage_of", lambda path: NETWORK)
    assert [hashed_by_a_new_namer(root) for _ in range(2)] == [SMALL + 7, 6]
    monkeypatch.setattr(stamps, "_SKEW", 0)
    assert [hashed_by_a_new_namer(root) for _ in range(2)] == [6, 0]
    (root / "a").write_bytes(b"AAAA")
    assert hashed_by_a_new_namer(root) == 4


@pytest.mark.parametrize("name", ["a", "d/large"])
def test_writes_through_a_mapping_are_seen(root, name):
    with open(root / name, "r+b") as stream, mmap.mmap(stream.fileno(), 0) as mapping:
        stream.close()
        for value in b"123":
            mapping[0] = value  # Only the first of these moves the ctime.
            next_tick()
            hashed_by_a_new_namer(root, root / name)
    hashed_by_a_new_namer(root, root / name)
    assert hashed_by_a_new_namer(root, root / name) == 0


def test_writes_through_a_mapping_on_tmpfs_are_seen():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path = build(Path(folder, "a"), b"a")
        next_tick()
        hashed_by_a_new_namer(folder, path)
        with open(path, "r+b") as stream, mmap.mmap(stream.fileno(), 0) as mapping:
            mapping[0] += 1  # Moves no time at all.
        assert hashed_by_a_new_namer(folder, path) == 2


def test_an_mtime_beyond_any_clock_is_no_trouble(root):
    os.utime(root / "a", (2**33 + 2**32, 2**33 + 2**32))
    hashed_by_a_new_namer(root)
    assert hashed_by_a_new_namer(root) == 0


@pytest.mark.parametrize("damage", [b"", b"junk" * 9000, None])
def test_a_corrupt_index_is_rebuilt(root, damage):
    hashed_by_a_new_namer(root)
    database().write_bytes(database().read_bytes()[:20000] if damage is None else damage)
    assert [hashed_by_a_new_namer(root) for _ in range(2)] == [SMALL + 7, 0]


def test_a_flipped_bit_in_a_stored_digest_is_a_miss(root, namer):
    hashed_by_a_new_namer(root)
    digest = bytes.fromhex(namer.buffer(b"aaaa").hex)
    flipped = bytes([digest[0] ^ 1]) + digest[1:]
    database().write_bytes(database().read_bytes().replace(digest, flipped))
    assert hashed_by_a_new_namer(root) == 4


def test_random_damage_costs_only_time(root):
    numbers = random.Random(1)
    for _ in range(40):
        hashed_by_a_new_namer(root)
        data = bytearray(database().read_bytes())
        for place in numbers.sample([place for place, byte in enumerate(data) if byte], 3):
            data[place] = numbers.randrange(256)
        database().write_bytes(data)


def test_a_locked_index_costs_only_time(root):
    hashed_by_a_new_namer(root)
    holder = sqlite3.connect(database(), isolation_level=None)
    holder.execute("BEGIN EXCLUSIVE")
    assert hashed_by_a_new_namer(root) == SMALL + 7
    holder.close()
    assert hashed_by_a_new_namer(root) == 0


def test_the_index_serves_also_where_every_lock_is_refused(root, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    hashed_by_a_new_namer(root)
    monkeypatch.setattr("vinecache.naming.index._LOCK_WAIT", 0.01)
    monkeypatch.setattr("fcntl.lockf", refuse)
    with closing(sqlite3.connect(database(), isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")  # To SQLite, ENOLCK is the same as this.
        assert hashed_by_a_new_namer(root) == 0


def test_the_cache_folder_may_have_any_name(root, tmp_path):
    folder = tmp_path / os.fsdecode(b"a?mode=ro #%41 \xff")
    for expected in (SMALL + 7, 0):
        with Namer(folder) as namer:
            namer.path(root)
        assert namer.bytes_hashed == expected
    assert (folder / "index-1/stat.sqlite").exists()


def test_a_child_forked_while_a_thread_writes_can_use_the_index(tmp_path):
    code = """
import os, sys, threading
from vinecache.naming import index
writing, forked = threading.Event(), threading.Event()

def slowly(connection, real=index._bytes_used):
    if not writing.is_set():
        writing.set()
        forked.wait(0.3)
    return real(connection)

index._bytes_used = slowly
rows = index.Index(sys.argv[1])
rows.put(b"parent", 1)
(writer := threading.Thread(target=rows.flush)).start()
writing.wait()
if not os.fork():
    rows.put(b"child", 2)
    rows.flush()
    os._exit(0)
forked.set()
os.wait()
writer.join()
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert Index(str(tmp_path)).get([b"parent", b"child"]) == {b"parent": 1, b"child": 2}


def test_without_a_cache_folder_a_namer_still_remembers(root):
    namer = Namer(root / "a" / "cache")
    assert {str(namer.path(root)) for _ in range(2)} == {reference_name(root)}
    assert namer.bytes_hashed == SMALL + 7


def test_the_index_drops_its_oldest_rows_at_its_limit(tmp_path):
    index = Index(str(tmp_path), limit=1 << 20)
    for number in range(400):
        index.put(b"%d" % number, bytes(10_000))
        index.flush()
    assert list(index.get([b"0", b"399"])) == [b"399"]
    assert (tmp_path / "index-1/stat.sqlite").stat().st_size < 1.2 * (1 << 20)


def test_many_threads_and_processes_share_an_index(tmp_path, namer):
    roots = [build(tmp_path / str(number), TREE | {"n": b"%d" % number}) for number in range(8)]
    command = ["vinecache", "name", *roots]
    others = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    expected = [reference_name(root) for root in roots]
    with ThreadPoolExecutor(4) as pool:
        assert list(map(str, pool.map(namer.path, roots * 3))) == expected * 3
    for other in others:
        assert other.communicate()[0].split()[::2] == expected
