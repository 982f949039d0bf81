"""A recorded result comes back whole or not at all, within a bound, however many write at once."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vinecache.errors import VinecacheError
from vinecache.memo.outputs import INLINE_LIMIT
from vinecache.memo.results import Results
from vinecache.naming.namer import Namer

KEY = "ab" * 32
SIZES = pytest.mark.parametrize("size", [0, 10, INLINE_LIMIT + 1])


def key(number):
    return f"{number:064x}"[::-1]


def record_file(results, name=KEY):
    return Path(results.cache_dir, "results-v1", name[:2], name)


def disk_usage(results):
    folders = [Path(results.cache_dir, name) for name in ("results-v1", "store")]
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return sum(path.stat().st_size for path in files)


@given(
    stdout=st.text(st.characters()) | st.just("é" * (INLINE_LIMIT + 1)) | st.just("\udcff\0"),
    outputs=st.dictionaries(st.text(), st.binary() | st.just(bytes(INLINE_LIMIT + 1)), max_size=3),
)
def test_what_was_recorded_is_what_another_manager_finds(stdout, outputs):
    recorded = Results().record(KEY, stdout, outputs, 2, "label")
    other = Results()
    found = other.lookup(KEY)
    assert found == recorded
    assert (found.stdout, found.seconds, found.label) == (stdout, 2, "label")
    assert {name: other.read(output) for name, output in found.outputs.items()} == outputs
    assert other.lookup_many([key(1), KEY]) == [None, found]


@SIZES
@pytest.mark.parametrize("mode", [0o644, 0o755])
def test_a_restored_file_is_the_users_own(tmp_path, size, mode):
    results, made, restored = Results(), tmp_path / "made", tmp_path / "new é" / "restored"
    made.write_bytes(b"x" * size)
    made.chmod(mode)
    name = Namer().path(made)
    results.record(KEY, "", {"out": made}, 1)
    made.write_bytes(b"edited")
    for _ in range(2):
        output = results.lookup(KEY).outputs["out"]
        results.restore(output, restored)
        assert Namer().path(restored) == output.name == name
        assert restored.stat().st_nlink == 1
        assert restored.stat().st_mode & 0o200
        restored.write_bytes(b"y" * size)
    assert os.listdir(restored.parent) == ["restored"]


def test_a_restored_tree_takes_the_place_of_a_stale_one(tmp_path):
    results, made, restored = Results(), tmp_path / "made", tmp_path / "out" / "tree"
    (made / "empty").mkdir(parents=True)
    (made / "file").write_text("text")
    (made / "link").symlink_to("nowhere")
    output = results.record(KEY, "", {"out": made}, 1).outputs["out"]
    results.restore(output, restored)
    (restored / "stale").touch()
    (restored / "file").write_text("edit")
    results.restore(output, f"{restored}/")
    assert Namer().path(restored) == Namer().path(made)
    assert os.listdir(restored.parent) == ["tree"]


def test_restoring_follows_a_link_and_spares_what_is_not_a_file(tmp_path):
    results = Results()
    output = results.record(KEY, "", {"out": b"data"}, 1).outputs["out"]
    (tmp_path / "link").symlink_to("target")
    results.restore(output, tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_bytes() == b"data"
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path):
        with pytest.raises(VinecacheError, match=str(path)):
            results.restore(output, path)
    with pytest.raises(VinecacheError, match="pipe: is neither"):
        results.record(KEY, "", {"out": tmp_path / "pipe"}, 1)


def test_a_record_that_is_cut_changed_or_misplaced_is_a_miss():
    results = Results()
    results.record(KEY, "text", {"out": b"data"}, 1)
    path = record_file(results)
    whole = path.read_bytes()
    shutil.copy(path, path.with_name("ab" + "0" * 62))
    assert results.lookup("ab" + "0" * 62) is None
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert results.lookup(KEY) is None
    assert results.why_missing(KEY) == "its record is unreadable"
    results.record(key(1), "", {}, 1)
    assert len(results.check()) == len(results.check(repair=True)) == 2
    assert (results.check(), results.count()) == ([], 1)


@pytest.mark.parametrize("large", ["stdout", "output"])
def test_a_result_whose_objects_are_gone_is_a_miss(large):
    results, text = Results(), "x" * (INLINE_LIMIT + 1)
    results.record(KEY, *((text, {}) if large == "stdout" else ("", {"out": text.encode()})), 1)
    results.store.collect(0)
    assert results.lookup(KEY) is None
    assert results.why_missing(KEY) == "its outputs are gone"


def test_an_output_can_be_added_later():
    results = Results()
    results.record(KEY, "text", {"a": b"1"}, 1)
    results.add_output(KEY, "b", b"2")
    results.add_output(key(1), "b", b"2")
    assert {n: o.data for n, o in results.lookup(KEY).outputs.items()} == {"a": b"1", "b": b"2"}
    assert results.lookup(key(1)) is None


def test_a_distrusted_key_is_never_recorded_again_until_it_is_forgotten():
    results, other = Results(), Results()
    results.record(KEY, "", {}, 1)
    results.distrust(KEY)
    results.collect(0)
    other.record(KEY, "", {}, 1)
    assert results.lookup(KEY) is None
    assert results.forget([KEY, key(1)]) == 1
    other.record(KEY, "", {}, 1)
    assert results.lookup(KEY)


def test_the_least_recently_used_go_first():
    results = Results()
    for number in range(4):
        results.record(key(number), "", {}, 1)
        os.utime(record_file(results, key(number)), (0, time.time() - 86400 + number))
    results.lookup(key(0))
    assert results.collect(results.usage() // 2).entries == 2
    assert [bool(results.lookup(key(n))) for n in range(4)] == [True, False, False, True]


@pytest.mark.parametrize("size", [4000, 50_000])
def test_the_bound_holds_without_gc_even_if_no_writer_closes(monkeypatch, size):
    monkeypatch.setenv("VINECACHE_RESULTS_SIZE", "500K")
    for number in range(1_200_000 // size):
        if number % 5 == 0:
            results = Results()
        results.record(key(number), "", {"out": os.urandom(size)}, 1)
        assert results.lookup(key(number))
    assert results.limit // 3 < disk_usage(results) <= results.limit + size


def test_a_bad_bound_or_key_is_refused_in_one_line(monkeypatch):
    with pytest.raises(VinecacheError, match="is not a key"):
        Results().lookup("../key")
    monkeypatch.setenv("VINECACHE_RESULTS_SIZE", "plenty")
    with pytest.raises(VinecacheError, match=r"VINECACHE_RESULTS_SIZE: .*plenty"):
        Results()


WRITER = """
import sys
from vinecache.memo.results import Results
from vinecache.store.store import Missing
results, mark, seen = Results(), sys.argv[1], 0
for turn in range(300):
    key = f"{turn % 7:064x}"
    results.record(key, mark, {"out": mark.encode() * (20_000 if turn % 9 == 0 else 10)}, 1)
    if turn % 60 == 59:
        results.collect(0)
    if found := results.lookup(f"{(turn + 3) % 7:064x}"):
        try:
            assert set(results.read(found.outputs["out"]).decode()) == {found.stdout}
            seen += 1
        except Missing:
            pass
assert seen
"""


def test_writers_readers_and_collectors_at_once_see_only_whole_results():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, mark]) for mark in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert Results().check() == []
