"""The bound: least recently used first, never what is in use, and before the disk fills."""

import os

import pytest

from tests.support.disks import build, small_disk
from vinecache import Cachename, Namer, VinecacheError
from vinecache.store.fsck import fsck
from vinecache.store.sizes import parse_size
from vinecache.store.store import Store

MIB = 1 << 20


def blob(number, size=MIB):
    return bytes([number]) * size


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store", limit=5 * MIB)


def test_the_least_recently_used_go_first(store):
    first, second, third, fourth = (store.add_bytes(blob(n)) for n in range(4))
    store.read_bytes(first)
    fifth = store.add_bytes(blob(5, 2 * MIB))
    held = [store.has(name) for name in (second, third, fourth, first, fifth)]
    assert held == [False, False, True, True, True]


def test_the_bound_holds_after_every_addition(store):
    for number in range(40):
        store.add_bytes(blob(number, 10_000 * (number + 1)))
        assert store.space.measure() <= 5 * MIB
    assert store.space.measure() > 3 * MIB


def test_what_a_workspace_holds_is_not_evicted(store, tmp_path):
    cache, url = build(tmp_path / "cache", {}), Cachename("url", "etag", "a" * 64)
    tree = store.add_path(build(tmp_path / "tree", {"d": {"f": blob(100)}}))
    store.alias(url, store.add_bytes(blob(101), executable=True))
    store.materialise(tree, cache / f"{tree}-workflow", private=False)
    store.materialise(url, cache / str(url), private=False)
    with store.folders.used_by(str(cache)):
        for number in range(10):
            store.add_bytes(blob(number))
        store.collect(0)
        assert store.has(tree) and store.has(url)
    store.collect(0)
    assert not store.has(tree) and not store.has(url)


def test_an_input_larger_than_the_bound_is_delivered_and_displaces_nothing(store, tmp_path):
    small = store.add_bytes(blob(1))
    large = store.add_bytes(blob(2, 6 * MIB))
    store.materialise(large, tmp_path / "out", private=False)
    store.space.trim()
    assert (tmp_path / "out").read_bytes() == blob(2, 6 * MIB)
    assert store.has(small) and not store.has(large)


def test_versions_of_a_tree_are_charged_once_for_what_they_share(store, tmp_path):
    names = [
        store.add_path(build(tmp_path / f"v{n}", {"big": blob(0, 3 * MIB), "version": blob(n, 9)}))
        for n in range(10)
    ]
    assert all(map(store.has, names))
    store.collect(3 * MIB + 8192)
    assert [name for name in names if store.has(name)] == names[-1:]
    assert fsck(store, repair=False) == []


def test_a_store_survives_being_deleted_by_a_cleaner(store):
    store.add_bytes(b"one")
    os.rename(store.root, f"{store.root}.gone")
    assert store.read_bytes(store.add_bytes(b"two")) == b"two"


@pytest.mark.system
def test_entries_go_before_the_disk_fills(tmp_path):
    with small_disk(tmp_path / "disk", "8m") as disk:
        store = Store(disk / "store", limit=10**12)
        names = [store.add_bytes(blob(number)) for number in range(20)]
        assert store.has(names[-1]) and store.has(names[-4]) and not store.has(names[0])


@pytest.mark.system
def test_a_full_disk_is_a_clear_failure_that_leaves_nothing(tmp_path):
    with small_disk(tmp_path / "disk", "2m") as disk:
        store, data = Store(disk / "store", limit=10**12), blob(1, 3 * MIB)
        with pytest.raises(OSError, match="No space"):
            store.add_path(build(tmp_path / "large", data))
        with (
            pytest.raises(OSError, match="No space"),
            store.receive(Namer().buffer(data), len(data)) as incoming,
        ):
            incoming.write(data)
        assert store.has(store.add_bytes(blob(2)))
        assert fsck(store, repair=False) == []


@pytest.mark.parametrize(
    ("text", "size"),
    [("50G", 50 << 30), ("500MiB", 500 << 20), (" 1.5 kb", 1500), ("123", 123), ("0", 0)],
)
def test_sizes(text, size):
    assert parse_size(text, "/") == size


def test_a_percentage_is_of_the_disk_even_if_the_folder_is_not_there_yet(tmp_path):
    disk = os.statvfs(tmp_path)
    assert parse_size("50%", str(tmp_path / "not" / "yet")) == disk.f_blocks * disk.f_frsize // 2


@pytest.mark.parametrize("text", ["", "-1G", "lots", "101%", "1e9", "5GG", "nan", "9" * 5000])
def test_bad_sizes_are_refused(text):
    with pytest.raises(VinecacheError, match="is not a size"):
        parse_size(text, "/")


def test_locks_of_killed_fetches_do_not_pile_up(store):
    store.folders.prepare()
    build(f"{store.folders.locks}/left", b"")
    with store.folders.locked("held"):
        store.collect(0)
        assert os.listdir(store.folders.locks) == ["held"]
