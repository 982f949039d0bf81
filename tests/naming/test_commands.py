"""`vinecache name`, `diff` and `watch`, run as a user runs them."""

import json
import os
import pty
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.disks import Link, Program, build
from tests.support.origin import Page, ScriptedOrigin
from tests.support.trees import reference_name
from vinecache import Namer
from vinecache.cli import naming_output
from vinecache.memo.results import Results
from vinecache.store.locations import node_store

ODD = {"new\nline": b"1", "back\\slash": b"2", "re\rturn": b"3", "café au lait": b"4"}


def vinecache(*arguments, cwd=None, data=b""):
    return subprocess.run(["vinecache", *arguments], cwd=cwd, input=data, capture_output=True)


def test_name_prints_a_line_for_each_argument_and_goes_on_after_an_error(tmp_path, namer):
    build(tmp_path, {"d": {"a": b"1"}, b"\xff": Program(b"2")})
    done = vinecache("name", "d", "gone", "-", b"\xff", cwd=tmp_path, data=b"piped")
    assert done.stdout.decode("latin-1").splitlines() == [
        f"{reference_name(tmp_path / 'd')}  d",
        f"{namer.buffer(b'piped')}  -",
        f"{namer.buffer(b'2')}-x  \xff",
    ]
    assert (done.returncode, done.stderr) == (1, b"vinecache: gone: No such file or directory\n")


@pytest.mark.parametrize(
    ("algorithm", "tool"),
    [pytest.param("blake3", "b3sum", marks=pytest.mark.system), ("sha256", "sha256sum")],
)
def test_odd_paths_are_escaped_as_the_usual_tools_do(tmp_path, algorithm, tool):
    names = [name for name in ODD if "\r" not in name]  # Older releases leave that one alone.
    build(tmp_path, ODD)
    ours = vinecache("name", "--hash", algorithm, *names, cwd=tmp_path).stdout
    theirs = subprocess.check_output([tool, *names], cwd=tmp_path)
    assert ours.replace(f"file-{algorithm}-".encode(), b"") == theirs


def test_name_as_json(tmp_path, namer):
    *good, bad = json.loads(
        vinecache("name", "--json", *ODD, "gone", cwd=build(tmp_path, ODD)).stdout
    )
    assert good == [{"argument": key, "name": str(namer.buffer(data))} for key, data in ODD.items()]
    assert bad == {"argument": "gone", "name": None, "error": "gone: No such file or directory"}


def test_name_of_urls_shows_no_credentials(tmp_path, namer):
    with ScriptedOrigin(tmp_path) as origin:
        good = origin.put("/good", Page(b"1", {"ETag": '"1"'}))
        bare = origin.put("/bare", Page(b"2", {}))
        done = vinecache("name", *(url.replace("//", "//me:secret@") for url in (good, bare)))
        assert namer.url(good).basis == "etag"
    assert done.stdout.startswith(b"url-etag-")
    assert b"/bare: has no name" in done.stderr
    assert b"secret" not in done.stdout + done.stderr
    assert done.returncode == 1


def test_diff_lists_each_difference_once(tmp_path):
    common = {"same": {"a": b"1"}}
    old = {"d": {"edit": b"1", "link": Link(b"a")}, "gone": {"a": b""}, "kind": b"", "run": b"1"}
    new = {"d": {"edit": b"2", "link": Link(b"b")}, "n\nw": b"", "kind": {}, "run": Program(b"1")}
    build(tmp_path, {"old": common | old, "new": common | new})
    done = vinecache("diff", "old", "new", cwd=tmp_path)
    assert done.stdout.decode().splitlines() == [
        "changed  d/edit",
        "changed  d/link",
        "removed  gone/",
        "kind     kind",
        "\\added    n\\nw",
        "mode     run",
    ]
    assert done.returncode == 1
    assert json.loads(vinecache("diff", "--json", "old", "new", cwd=tmp_path).stdout)[1] == {
        "path": "d/link",
        "change": "changed",
        "before": {"kind": "link", "text": "a"},
        "after": {"kind": "link", "text": "b"},
    }
    assert vinecache("diff", "old/same", "new/same", cwd=tmp_path).returncode == 0
    done = vinecache("diff", "old", "new/run", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (2, b"vinecache: new/run: Not a directory\n")


def test_diff_takes_the_names_of_stored_trees(tmp_path, namer):
    old = str(node_store().add_path(build(tmp_path / "old", {"d": {"a": b"1"}}), "sha256"))
    with closing(Results()) as results:
        new = str(results.store.add_path(build(tmp_path / "new", {"d": {"a": b"2"}}), "sha256"))
    assert vinecache("diff", old, new).stdout == b"changed  d/a\n"
    assert vinecache("diff", "old", new, cwd=tmp_path).stdout == b"changed  d/a\n"
    assert vinecache("diff", old, "old", cwd=tmp_path).returncode == 0
    for name, cause in [
        (namer.path(tmp_path / "old"), b"is in neither store"),
        (node_store().add_path(tmp_path / "old/d/a"), b"not a directory"),
    ]:
        done = vinecache("diff", old, str(name))
        assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
        assert f"{name}: ".encode() + cause in done.stderr


def test_diff_takes_the_start_of_a_name_if_only_one_has_it(tmp_path):
    store = node_store()
    name = store.add_path(build(tmp_path / "old", {"a": b"1"}))
    short = f"dir-blake3-{name.hex[:8]}"
    assert vinecache("diff", short, tmp_path / "old").returncode == 0
    assert b"is in neither store" in vinecache("diff", short, "dir-blake3-00000000").stderr
    other = name._replace(hex=name.hex[:8].ljust(64, "0"))
    os.link(store.folders.records.path(name), store.folders.records.path(other))
    done = vinecache("diff", short, tmp_path / "old")
    assert done.returncode == 2 and b"2 stored names" in done.stderr


@pytest.mark.parametrize("words", ["name", "diff", "diff a", "watch", "publish", "fetch NAME"])
def test_the_shell_completes_paths(monkeypatch, words):
    monkeypatch.setenv("_VINECACHE_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"vinecache {words} da")
    monkeypatch.setenv("COMP_CWORD", str(len(words.split()) + 1))
    assert vinecache().stdout == b"file,da\n"


def test_a_mistyped_command_gets_a_suggestion():
    done = vinecache("explian")
    assert done.returncode == 2 and b"Did you mean 'explain'?" in done.stderr


def imported_by(*arguments):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def extra_imports_of_name(path):
    launcher = imported_by(sys.executable, "-c", "import re")  # As older installers write it.
    return imported_by("vinecache", "name", path) - launcher


def test_name_without_options_imports_nothing_slow(tmp_path):
    modules = extra_imports_of_name(build(tmp_path / "file", b"1"))
    assert "sqlite3" in modules
    assert not modules & {"click", "typing", "logging", "subprocess"}


def test_output_that_cannot_be_written_is_one_line(tmp_path):
    with open("/dev/full", "wb") as full:
        done = subprocess.run(["vinecache", "name", tmp_path], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"vinecache: No space left on device\n")


def test_progress_shows_on_a_terminal_only(tmp_path, monkeypatch):
    assert naming_output.ProgressLine().__enter__() is None
    monkeypatch.setattr(naming_output, "DELAY", 0)
    build(tmp_path, {"a": b"1", "b": b"2"})
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", stream)
        with Namer() as namer, naming_output.ProgressLine() as namer.progress:
            namer.path(tmp_path)
    shown = b""
    while not shown.endswith(b"\r\033[K"):
        shown += os.read(screen, 4096)
    os.close(screen)
    assert b"2 of 2 files" in shown


def test_watch_starts_the_daemon_which_name_then_uses(tmp_path, namer):
    root = build(tmp_path / "tree", {"a": b"1"})
    assert vinecache("watch", "--json").stdout == b"[]\n"
    assert vinecache("watch", root / "a").stderr.endswith(b"a: Not a directory\n")
    try:
        assert vinecache("watch", root).stdout == b"watching  %b\n" % bytes(root)
        (root / "a").write_text("2")
        assert vinecache("name", root).stdout.split()[0].decode() == reference_name(root)
        assert [each["path"] for each in json.loads(vinecache("watch", "--json").stdout)] == [
            str(root)
        ]
        assert not extra_imports_of_name(root) & {"click", "typing", "socket", "sqlite3", "ctypes"}
        (root / "a").write_text("3")
        assert (str(namer.path(root)), namer.bytes_hashed) == (reference_name(root), 0)
        assert vinecache("watch", "--remove", root).returncode == 0
        assert vinecache("watch", "--remove", root).stderr.endswith(b"is not watched\n")
    finally:
        vinecache("stop")


@pytest.mark.parametrize(
    ("xdg", "folder"), [("/fast", "/fast"), ("", "/home/é/.cache"), ("relative", "/home/é/.cache")]
)
def test_the_default_cache_folder_follows_the_xdg_rule(monkeypatch, xdg, folder):
    monkeypatch.delenv("VINECACHE_DIR")
    monkeypatch.setenv("HOME", "/home/é")
    monkeypatch.setenv("XDG_CACHE_HOME", xdg)
    assert Namer().cache_dir == f"{folder}/vinecache"
