"""A directory output comes back as it was, and cannot write outside its place."""

import io
import os
import subprocess
import tarfile

import pytest

from tests.support.content import awkward_tree, survey
from vinecache.errors import VinecacheError
from vinecache.taskvine.unpacking import unpack


def test_names_links_and_executable_bits_survive(tmp_path):
    top = awkward_tree(tmp_path / "tree")
    os.link(top / "tool", top / "sub" / "twin")
    os.link(top / "lib64", top / "sub" / "twin link", follow_symlinks=False)
    packed = subprocess.check_output(["tar", "cf", "-", "."], cwd=top)
    unpack(io.BytesIO(packed), str(tmp_path / "out"))
    assert survey(tmp_path / "out") == survey(top)


@pytest.mark.parametrize(
    "members",
    [
        [("../victim", tarfile.REGTYPE, "")],
        [("..", tarfile.DIRTYPE, ""), ("../victim", tarfile.REGTYPE, "")],
        [("{top}/victim", tarfile.REGTYPE, "")],
        [("up", tarfile.SYMTYPE, ".."), ("up/victim", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "../victim"), ("link", tarfile.REGTYPE, "")],
        [("twin", tarfile.LNKTYPE, "../victim")],
        [("up", tarfile.SYMTYPE, ".."), ("twin", tarfile.LNKTYPE, "up/victim")],
    ],
)
def test_nothing_outside_is_touched(tmp_path, members):
    (victim := tmp_path / "victim").write_text("mine")
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as pack:
        for name, kind, target in members:
            member = tarfile.TarInfo(name.format(top=tmp_path))
            member.type, member.linkname = kind, target
            pack.addfile(member)
    with pytest.raises((VinecacheError, FileExistsError)):
        unpack(io.BytesIO(stream.getvalue()), str(tmp_path / "out"))
    assert (victim.read_text(), victim.stat().st_nlink) == ("mine", 1)
