"""Injective and stable: whatever a task could see moves a name, and nothing else does."""

import hashlib
import os
import pickle
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.disks import Link, Program, build
from tests.support.trees import leaves, names, reference_name, trees
from vinecache import Cachename, Namer, VinecacheError
from vinecache.naming.files import HUGE, SMALL
from vinecache.naming.listing import HEADER, Kind, decode, encode, encode_entry
from vinecache.naming.scan import scan_tree
from vinecache.naming.tree import MAX_DEPTH, differences

DIGEST = bytes(32)


@pytest.mark.parametrize(
    ("algorithm", "tool"),
    [
        pytest.param("blake3", "b3sum", marks=pytest.mark.system),
        ("xxh128", "xxh128sum"),
        ("sha256", "sha256sum"),
    ],
)
def test_a_files_hex_is_that_of_the_usual_tool(tmp_path, algorithm, tool):
    namer = Namer(algorithm=algorithm)
    for size in (0, 1, 1025, SMALL, SMALL + 1, HUGE + 7):
        path = build(tmp_path / str(size), {"data": os.urandom(size)}) / "data"
        expected = subprocess.check_output([tool, path], text=True).split()[0]
        assert str(namer.path(path)) == f"file-{algorithm}-{expected}"
        assert namer.buffer(path.read_bytes()).hex == expected
        assert scan_tree(path.parent, algorithm).entries()[0].value.hex() == expected


def test_the_documented_vectors_hold(tmp_path):
    page = Path(__file__).parents[2].joinpath("docs", "names.md").read_text()
    [code] = re.findall(r"## Test vectors.*?```python\n(.*?)```", page, re.DOTALL)
    [expected] = re.findall(r"## Test vectors.*?```text\n(.*?)```", page, re.DOTALL)
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == expected
    )
    assert reference_name(tmp_path / "tree") in expected


def made(tmp_path, tree):
    return build(Path(tempfile.mkdtemp(dir=tmp_path)), tree)


def same(first, second):
    """`==` takes a Link for a Program."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same(first[k], second[k]) for k in first)
    return type(first) is type(second) and first == second


@st.composite
def edited(draw, tree):
    """The tree with one entry, at any depth, set, removed or renamed."""
    name = draw(st.sampled_from(sorted(tree)) | names if tree else names)
    rest = {key: value for key, value in tree.items() if key != name}
    if isinstance(tree.get(name), dict) and draw(st.booleans()):
        return rest | {name: draw(edited(tree[name]))}
    if name in tree and draw(st.booleans()):
        return draw(st.sampled_from([rest, rest | {draw(names): tree[name]}]))
    return rest | {name: draw(leaves | st.just({}))}


@given(trees.flatmap(lambda tree: st.tuples(st.just(tree), edited(tree))))
def test_trees_share_a_name_only_if_they_are_the_same(tmp_path, namer, pair):
    first, second = (namer.tree(made(tmp_path, tree)) for tree in pair)
    assert (first.name == second.name) == same(*pair)
    before, after = dict(first.walk()), dict(second.walk())
    reported = [difference.path for difference in differences(first, second)]
    assert all(before.get(path) != after.get(path) for path in reported)
    for path in before.keys() | after.keys():
        if before.get(path) != after.get(path):
            assert any(
                (path + b"/").startswith(each + b"/") or each.startswith(path + b"/")
                for each in reported
            )


@given(trees, st.integers(0, 2**33), st.integers(0, 0o77))
def test_place_order_times_and_other_mode_bits_do_not_move_a_name(
    tmp_path, namer, tree, mtime, bits
):
    first, second = made(tmp_path, tree), made(tmp_path, dict(reversed(tree.items())))
    for folder, folders, files in os.walk(second):
        for path in (Path(folder, name) for name in folders + files):
            os.utime(path, (mtime, mtime), follow_symlinks=False)
            if not path.is_symlink():
                path.chmod(path.stat().st_mode & 0o700 | bits)
    assert str(namer.path(first)) == str(namer.path(second)) == reference_name(first)


def test_locale_and_time_zone_do_not_move_a_name(tmp_path):
    build(tmp_path, {"é": b"1", b"\xff": b"2", "Z": b"3", "a": {}})
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "TZ": "Asia/Tokyo"}
    line = subprocess.check_output(["vinecache", "name", tmp_path], env=os.environ | plain)
    assert line.split()[0].decode() == reference_name(tmp_path)


def test_only_the_top_link_is_followed(tmp_path, namer):
    build(tmp_path, {"d": {"loop": Link(b"."), "run": Program(b"1")}, "top": Link(b"d")})
    tree = namer.tree(f"{tmp_path}/top/")
    assert str(tree.name) == reference_name(tmp_path / "d")
    assert (tree.files, tree.size) == (1, 1)
    assert namer.path(tmp_path / "top/run") == namer.buffer(b"1", executable=True)


def test_special_files_are_refused_by_path(tmp_path, namer, monkeypatch):
    build(tmp_path, {"a": {}, "b": {}})
    monkeypatch.chdir(tmp_path)
    os.mkfifo("a/pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("b/plug")
    results = namer.paths(["a", "a/pipe", "b", "/dev/null", "gone", "nul\0"])
    assert [str(error).split(",")[0] for error in results[:4]] == [
        "a/pipe: is a FIFO",
        "a/pipe: is a FIFO",
        "b/plug: is a socket",
        "/dev/null: is a device",
    ]
    assert [type(error) for error in results[4:]] == [FileNotFoundError, VinecacheError]


def test_a_tree_must_be_a_directory(tmp_path, namer):
    with pytest.raises(NotADirectoryError, match="file"):
        namer.tree(build(tmp_path, {"file": b""}) / "file")
    with pytest.raises(FileNotFoundError, match="gone"):
        scan_tree(tmp_path / "gone", "blake3")


def test_nesting_has_a_limit(tmp_path, namer):
    deepest = build(tmp_path.joinpath(*"d" * MAX_DEPTH), {"file": b""})
    before = namer.tree(tmp_path)
    assert len(list(before.walk())) == MAX_DEPTH + 1
    (deepest / "file").write_text("edited")
    assert [each.change for each in differences(before, namer.tree(tmp_path))] == ["changed"]
    (deepest / "d").mkdir()
    with pytest.raises(VinecacheError, match=f"nested more than {MAX_DEPTH} deep"):
        namer.path(tmp_path)


def test_files_that_misstate_their_size_are_read_whole():
    data = Path("/proc/version").read_bytes()
    assert Namer(algorithm="sha256").path("/proc/version").hex == hashlib.sha256(data).hexdigest()


def test_a_sparse_file_is_named_as_its_zeros(tmp_path, namer):
    with open(tmp_path / "sparse", "wb") as stream:
        stream.truncate(HUGE + 1)
    assert namer.path(tmp_path / "sparse") == namer.buffer(bytes(HUGE + 1))


def test_a_namer_can_be_sent_to_another_process():
    copy = pickle.loads(pickle.dumps(Namer(algorithm="xxh128")))
    assert Cachename.parse(str(copy.buffer("é"))) == Namer(algorithm="xxh128").buffer(b"\xc3\xa9")


@given(st.dictionaries(names, st.sampled_from(Kind)), st.data())
def test_a_listing_has_one_byte_form(kinds, data):
    entries = [(name, kind, b"t" if kind is Kind.LINK else DIGEST) for name, kind in kinds.items()]
    listing = encode(entries)
    assert decode(listing, "blake3") == sorted(entries)
    start = data.draw(st.integers(0, len(listing)))
    damaged = listing[:start] + data.draw(st.binary(max_size=2)) + listing[start + 1 :]
    try:
        assert encode(decode(damaged, "blake3")) == damaged
    except VinecacheError as error:
        assert "malformed" in str(error)


@pytest.mark.parametrize(
    "entries",
    [
        *([(name, Kind.FILE, DIGEST)] for name in (b"", b".", b"..", b"a/b", b"a\0")),
        [(b"a", Kind.FILE, DIGEST), (b"a", Kind.LINK, b"b")],
        [(b"b", Kind.FILE, DIGEST), (b"a", Kind.FILE, DIGEST)],
        [(b"a", Kind.FILE, DIGEST[1:])],
        [(b"a", Kind.LINK, b"")],
        [(b"a", ord("?"), DIGEST)],
    ],
)
def test_a_listing_that_no_directory_has_is_refused(entries):
    with pytest.raises(VinecacheError, match="malformed"):
        decode(HEADER + b"".join(encode_entry(*entry) for entry in entries), "blake3")


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, vinecache; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sqlite3", "ctypes", "blake3", "requests", "click", "logging"} & set(loaded)
