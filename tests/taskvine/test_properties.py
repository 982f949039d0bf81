"""The parts of the manager that need no worker, on generated input."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vinecache
from tests.support.content import write
from vinecache.naming.names import Cachename
from vinecache.service.wire import Entry, Level, parse_source_url, source_url
from vinecache.taskvine import leftovers, scripts

names = st.text("ab -*$`'\"\\\n;é", min_size=1, max_size=6)
paths = st.sets(st.tuples(st.sampled_from("ab"), st.sampled_from("ab"), st.sampled_from("xy")))


def shell(script, folder):
    return subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True, text=True)


@given(
    st.sampled_from(["file", "task"]),
    st.binary(min_size=32, max_size=32),
    st.booleans(),
    st.sampled_from(Level),
)
def test_a_name_and_its_level_survive_the_trip(kind, digest, executable, level):
    entry = Entry(Cachename(kind, "blake3", digest.hex(), executable), level)
    assert parse_source_url(source_url("session", entry)) == ("session", entry)
    assert len(str(entry)) <= 128


@settings(max_examples=25)
@given(output=names, status=st.integers(0, 2))
def test_a_minitasks_output_is_accepted_only_on_success(tmp_path, output, status):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    write(folder / output, "built")
    done = shell(
        scripts.minitask(scripts.build(f"exit {status}", output), "n", False, True, None), folder
    )
    assert done.returncode == status
    assert (folder / scripts.ACCEPTED).exists() == (status == 0)


@settings(max_examples=25)
@given(outputs=st.dictionaries(names, st.booleans(), min_size=1, max_size=3), said=names)
def test_packing_changes_directories_and_nothing_else(tmp_path, outputs, said):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    for name, is_tree in outputs.items():
        write(folder / name / "inside" if is_tree else folder / name, "content")
    plain = f"echo {said}"  # Often not even valid shell.
    expected = (
        shell(plain, tempfile.mkdtemp(dir=tmp_path))
        if "*" not in said and "$$" not in said
        else None
    )
    script = scripts.Script(plain)
    script.after.append(scripts.pack_outputs(list(outputs), "stamp", listed=True))
    done = shell(str(script), folder)
    if expected:
        assert (done.returncode, done.stdout) == (expected.returncode, expected.stdout)
    if "Syntax error" in done.stderr or "syntax error" in done.stderr:
        return  # Nothing on the first line may have run, so the task has no outputs.
    packed = [int(line) for line in (folder / scripts.NOTES).read_text().split()]
    assert packed == [index for index, is_tree in enumerate(outputs.values()) if is_tree]
    for name, is_tree in outputs.items():
        assert (folder / name).read_bytes().startswith(b"stamp\n" if is_tree else b"content")


@pytest.mark.parametrize(
    "command",
    [
        "trap 'echo bye; exit 3' TERM; kill $$; echo unreached",
        "test() { echo mine; }; cd() { :; }; test",
        "exec echo replaced",
        "\nno-such-program 2>&1",
        "set -eu; IFS=n; cd /; false",
        "echo $0 $# # and a comment",
    ],
)
def test_our_steps_change_nothing_about_a_command(tmp_path, command):
    script = scripts.Script(command)
    script.after.append("test -d . && : > finished")
    plain, wrapped = shell(command, tmp_path), shell(str(script), tmp_path)
    assert (wrapped.returncode, wrapped.stdout) == (plain.returncode, plain.stdout)
    assert (tmp_path / "finished").exists()


@settings(max_examples=30)
@given(old=paths, new=paths)
def test_a_tree_without_its_leftovers_is_the_tree_of_the_rest(tmp_path, old, new):
    merged, alone = (Path(tempfile.mkdtemp(dir=tmp_path)) for _ in range(2))
    for parts in old:
        write(merged.joinpath(*parts), "old")
    left = leftovers.found_in(str(merged))
    for parts in new:
        for top in (merged, alone):
            write(top.joinpath(*parts), "newer")
    namer = vinecache.Namer()
    assert leftovers.without(namer.tree(merged), str(merged), left) == namer.tree(alone)
