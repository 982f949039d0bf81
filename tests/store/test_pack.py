"""A pack unpacks to exactly the tree that was named."""

import io
import os
import stat
import subprocess

import pytest
from hypothesis import example, given, settings

from tests.support.disks import Link, build, seen, trees
from vinecache.errors import ChangedError
from vinecache.naming.scan import scan_tree
from vinecache.store.pack import write_pack


def unpacked(source, folder):
    pack = io.BytesIO()
    write_pack(scan_tree(source, "blake3"), source, pack)
    folder.mkdir()
    subprocess.run(["tar", "-xf", "-", "-C", folder], input=pack.getvalue(), check=True)
    return folder


@settings(max_examples=40)
@given(trees)
@example({"n" * size: Link(b"t" * size) for size in range(96, 103)})
@example({"d" * 254: {"e" * 254: b"a name that fills its record", "f": Link(b"/" * 512)}})
def test_tar_unpacks_any_tree_exactly(tmp_path_factory, content):
    folder = tmp_path_factory.mktemp("case")
    source = build(folder / "source", content)
    assert seen(unpacked(source, folder / "out")) == seen(source)


def test_files_are_read_only_and_directories_can_be_cleaned_up(tmp_path):
    out = unpacked(build(tmp_path / "source", {"d": {"f": b"x"}}), tmp_path / "out")
    assert [stat.S_IMODE((out / path).stat().st_mode) for path in ("d", "d/f")] == [0o700, 0o400]


@pytest.mark.parametrize("replace", [lambda path: path.write_text("two"), os.mkfifo, os.mkdir, str])
def test_a_file_that_changed_since_it_was_named_stops_the_pack(tmp_path, replace):
    source = build(tmp_path / "source", {"f": b"one"})
    tree = scan_tree(source, "blake3")
    (source / "f").unlink()
    replace(source / "f")
    with pytest.raises(ChangedError, match="source/f: changed"):
        write_pack(tree, source, io.BytesIO())
