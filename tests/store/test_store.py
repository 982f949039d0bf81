"""What goes in comes out exactly, and nothing else ever does."""

import fcntl
import os
import random
import signal
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings

from tests.support.disks import Link, Program, build, other_file_system, overwrite, seen, trees
from vinecache import Cachename, Namer, VinecacheError
from vinecache.errors import ChangedError, TransientError
from vinecache.naming.scan import scan_tree
from vinecache.store.fsck import fsck
from vinecache.store.store import Missing, Store

TREE = {"data": b"rows", "bin": {"run": Program(b"#!/bin/sh"), "alias": Link(b"run")}, "void": {}}
URL = Cachename("url", "etag", "a" * 64)


def assemble(store, path):
    """Receives the tree at `path` as from a service. Gives its name, and what had to be sent."""
    tree = scan_tree(path, "blake3")
    contents = {entry.value.hex(): path / os.fsdecode(where) for where, entry in tree.walk()}
    with store.assemble(tree) as assembly:
        sent = [contents[name.hex].read_bytes() for name in assembly.missing]
        for name, data in zip(assembly.missing, sent, strict=True):
            assembly.put(name, data)
        assembly.finish()
    return tree.name, sent


@settings(max_examples=30)
@given(first=trees, second=trees)
def test_any_tree_comes_out_exactly_also_when_patched_from_another(tmp_path_factory, first, second):
    folder = tmp_path_factory.mktemp("case")
    store, shared = Store(folder / "store"), {f"same{n}": b"%d" % (n % 8) for n in range(100)}
    for number, content in enumerate([first, second, first]):
        source = build(folder / f"source{number}", {**shared, **content})
        name, _ = assemble(store, source)
        store.materialise(name, folder / "out", private=False)
        assert seen(folder / "out") == seen(source)
        store.take_back(name, str(folder / "out"))
    assert fsck(store, repair=False) == []


@pytest.mark.parametrize("algorithm", ["blake3", "xxh128", "sha256"])
@pytest.mark.parametrize("content", [b"text", Program(b"code"), TREE], ids=type)
def test_things_are_stored_under_the_names_that_the_namer_gives(
    store, tmp_path, algorithm, content
):
    source = build(tmp_path / "source", content)
    name = store.add_path(source, algorithm)
    assert name == Namer(algorithm=algorithm).path(source)
    store.materialise(name, tmp_path / "out", private=True)
    assert seen(tmp_path / "out") == seen(source)


def test_a_private_copy_is_the_users_own_and_a_shared_one_is_read_only(store, tmp_path):
    name = store.add_bytes(b"text")
    store.materialise(name, tmp_path / "own", private=True)
    store.materialise(name, tmp_path / "shared", private=False)
    assert (tmp_path / "own").stat().st_mtime > time.time() - 3600
    assert stat.S_IMODE((tmp_path / "shared").stat().st_mode) == 0o400
    (tmp_path / "own").write_bytes(b"edited")
    assert store.read_bytes(name) == b"text"
    assert stat.S_IMODE(os.stat(store.root).st_mode) == 0o700


@pytest.mark.parametrize("content", [b"text", TREE], ids=type)
@pytest.mark.parametrize("move", [False, True])
def test_bytes_that_do_not_match_their_name_are_not_kept(store, tmp_path, content, move):
    source = build(tmp_path / "source", content)
    wrong = Namer().path(source)._replace(hex="0" * 64)
    with pytest.raises(ChangedError, match="source: expected"):
        store.add_path(source, expect=wrong, move=move)
    assert not store.has(wrong)
    assert list(store.folders.objects.paths()) == []


def test_a_source_is_never_modified_not_even_through_a_link_in_what_is_moved(store, tmp_path):
    original = build(tmp_path / "original", b"precious")
    before = original.stat()
    os.link(original, build(tmp_path / "tree", {}) / "hard")
    os.symlink(original, tmp_path / "soft")
    store.add_path(original)
    store.collect(0)
    store.add_path(tmp_path / "tree", move=True)
    store.collect(0)
    store.add_path(tmp_path / "soft", move=True)
    after = original.stat()
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)


def test_a_fifo_is_refused_by_name(store, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(VinecacheError, match="pipe: neither"):
        store.add_path(tmp_path / "pipe")


DAMAGE = {
    "written": lambda path: overwrite(path, b"ROWS"),
    "cut short, with its mtime restored": lambda path: overwrite(path, b"r", keep_time=True),
    "made executable": lambda path: os.chmod(path, 0o500),
    "removed": os.unlink,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("content", [b"rows", TREE], ids=type)
@pytest.mark.parametrize("private", [False, True])
def test_damage_is_found_before_hand_out_and_adding_again_mends_it(
    store, tmp_path, damage, content, private
):
    source = build(tmp_path / "source", content)
    name = store.add_path(source)
    DAMAGE[damage](store.folders.objects.path(Namer().buffer(b"rows")))
    with pytest.raises(Missing):
        store.materialise(name, tmp_path / "out", private)
    assert not store.has(name)
    assert sorted(os.listdir(tmp_path)) == ["source", "store"]
    store.add_path(source)
    store.materialise(name, tmp_path / "out", private)
    assert seen(tmp_path / "out") == seen(source)


def test_a_truncated_object_does_not_slip_into_a_new_tree(store, tmp_path):
    rows = store.add_bytes(b"rows")
    overwrite(store.folders.objects.path(rows), b"", keep_time=True)
    source = build(tmp_path / "source", TREE)
    with pytest.raises(Missing):
        assemble(store, source)
    assert assemble(store, source)[1] == [b"rows"]


def swap(first, second):
    first.rename(spare := first.with_name("spare"))
    second.rename(first)
    spare.rename(second)


TAMPERING = {
    "a file added": lambda root: (root / "void" / "new").write_text("x"),
    "a file removed": lambda root: (root / "data").unlink(),
    "two files of one size swapped": lambda root: swap(root / "data", root / "other"),
    "two directories swapped": lambda root: swap(root / "bin", root / "void"),
    "a link replaced": lambda root: swap(root / "bin" / "alias", root / "data"),
    "a directory locked": lambda root: (root / "bin").chmod(0),
}


@pytest.mark.parametrize("tampering", TAMPERING)
def test_what_a_task_did_to_a_lent_tree_never_reaches_the_next_one(store, tmp_path, tampering):
    source, out = build(tmp_path / "source", {**TREE, "other": b"cols"}), tmp_path / "out"
    name, _ = assemble(store, source)
    store.materialise(name, out, private=False)
    TAMPERING[tampering](out)
    store.take_back(name, str(out))
    store.materialise(name, out, private=False)
    assert seen(out) == seen(source)


def test_after_an_edit_only_that_file_is_missing_and_the_rest_stays_laid_out(store, tmp_path):
    content = {f"d{n}": {f"f{m}": b"%d %d" % (n, m) for m in range(10)} for n in range(10)}
    source = build(tmp_path / "source", content)
    old, _ = assemble(store, source)
    untouched = os.stat(f"{store.folders.checkouts.path(old)}/d5/f5")
    (source / "d1" / "f1").write_bytes(b"edited")
    new, sent = assemble(store, source)
    store.materialise(new, tmp_path / "out", private=False)
    assert sent == [b"edited"]
    assert (tmp_path / "out/d5/f5").stat().st_ctime_ns == untouched.st_ctime_ns
    assert store.has(old)


def test_a_large_new_tree_takes_what_a_small_store_has(store, tmp_path):
    store.add_bytes(b"1")
    store.add_bytes(b"2", executable=True)
    content = {**{f"f{n}": b"%d" % n for n in range(300)}, "f2": Program(b"2")}
    _, sent = assemble(store, build(tmp_path / "source", content))
    assert sorted(map(int, sent)) == [0, *range(3, 300)]


def test_identical_files_stay_far_below_the_limit_on_hard_links(store, tmp_path):
    source = build(tmp_path / "source", {f"f{n}": b"" for n in range(1000)})
    store.materialise(assemble(store, source)[0], tmp_path / "out", private=False)
    links = [path.stat().st_nlink for path in (tmp_path / "out").iterdir()]
    assert len(links) == 1000
    assert max(links) * 512 < 65_000  # Even with 512 sandboxes at once.


def test_a_store_on_another_file_system_hands_out_copies(tmp_path):
    source = build(tmp_path / "source", TREE)
    with other_file_system(tmp_path) as folder:
        far, near = Store(folder), Store(tmp_path / "near")
        name, _ = assemble(far, source)
        far.materialise(name, tmp_path / "out", private=False)
        assert seen(tmp_path / "out") == seen(source)
        far.take_back(name, str(tmp_path / "out"))
        assert not (tmp_path / "out").exists()
        assert near.take(name, far)
        assert near.has(name)


def test_an_alias_stands_for_its_content_while_that_is_there(store, tmp_path):
    content = store.add_bytes(b"page")
    store.alias(URL, content)
    other = Store(tmp_path / "other")
    assert other.take(URL, store)
    assert (other.resolve(URL), other.read_bytes(URL)) == (content, b"page")
    os.unlink(store.folders.objects.path(content))
    assert not store.has(URL)
    with pytest.raises(VinecacheError, match="cannot stand for"):
        other.alias(Namer().buffer(b"else"), content)


def in_child(work):
    if not (pid := os.fork()):
        try:
            work()
        finally:
            os._exit(1)
    return pid


def test_a_large_file_resumes_after_its_receiver_was_killed(store):
    name = Namer().buffer(b"first second")

    def die_halfway():
        with store.receive(name, 12) as incoming:
            incoming.write(b"first ")
            os.kill(os.getpid(), signal.SIGKILL)

    os.waitpid(in_child(die_halfway), 0)
    assert not store.has(name)
    with store.receive(name, 12) as incoming:
        assert incoming.offset == 6
        incoming.write(b"second")
        incoming.commit()
    assert store.read_bytes(name) == b"first second"


def test_a_sparse_file_stays_sparse(store, tmp_path):
    pieces = [bytes(1 << 20), b"data" * 1024, bytes(1 << 20), b"more", bytes(1 << 20)]
    name = Namer().buffer(whole := b"".join(pieces))
    with store.receive(name, len(whole)) as incoming:
        for piece in pieces:
            incoming.write(piece)
        incoming.commit()
    store.materialise(name, copy := tmp_path / "copy", private=True)
    assert store.read_bytes(name) == copy.read_bytes() == whole
    for path in (copy, store.folders.objects.path(name)):
        assert os.stat(path).st_blocks * 512 < len(whole) // 10


def test_a_wrong_partial_file_costs_one_retry(store):
    name = Namer().buffer(b"first second")
    with store.receive(name, 12) as incoming:
        incoming.write(b"wrong ")
    with store.receive(name, 12) as incoming, pytest.raises(TransientError):
        incoming.write(b"second")
        incoming.commit()
    with store.receive(name, 12) as incoming:
        assert incoming.offset == 0


def test_kills_at_any_moment_leave_a_sound_store_and_no_leftovers(tmp_path):
    store, numbers = Store(tmp_path / "store", limit=300_000), random.Random(1)
    sources = [
        build(tmp_path / f"v{v}", {f"f{n}": b"%d %d" % (n, n < 4 and v) for n in range(40)})
        for v in range(12)
    ]

    def churn():
        while True:
            source, out = random.choice(sources), tmp_path / f"out{os.getpid()}"
            name = random.choice([store.add_path, lambda path: assemble(store, path)[0]])(source)
            store.materialise(name, out, private=False)
            store.take_back(name, str(out))

    for _ in range(40):
        pid = in_child(churn)
        time.sleep(numbers.uniform(0.002, 0.03))
        os.kill(pid, signal.SIGKILL)
        assert os.WIFSIGNALED(os.waitpid(pid, 0)[1])
        assert fsck(store, repair=False) == []
    store.collect(0)
    assert list(store.folders.scratch.contents()) == []
    assert list(store.folders.objects.paths()) == []


def test_nothing_rests_on_flock(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    source = build(tmp_path / "source", {f"f{n}": b"%d" % n for n in range(200)})

    def worker(number):
        store = Store(tmp_path / "store", limit=10**8)
        with store.exclusive(scan_tree(source, "blake3").name):
            name, _ = assemble(store, source)
        store.materialise(name, tmp_path / f"out{number}", private=False)
        return seen(tmp_path / f"out{number}")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(worker, range(4))) == [seen(source)] * 4
    assert fsck(Store(tmp_path / "store"), repair=False) == []


def test_two_that_move_in_one_tree_at_once_leave_one_copy(tmp_path, monkeypatch):
    first, second = (Store(tmp_path / "shared") for _ in range(2))
    for copy in "ab":
        (tmp_path / copy).mkdir()
        (tmp_path / copy / "file").write_text("same")
    # By then the second has seen that the file is lacking.
    monkeypatch.setattr(
        second.space, "make_room", lambda *_: first.add_path(tmp_path / "a", move=True)
    )
    second.add_path(tmp_path / "b", move=True)
    assert (tmp_path / "a" / "file").samefile(tmp_path / "b" / "file")
