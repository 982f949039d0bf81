"""Folders as plain data, and other file systems."""

import os
import shutil
import stat
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from hypothesis import strategies as st


class Link(NamedTuple):
    text: bytes


class Program(NamedTuple):
    data: bytes


def build(path, content):
    """Content is bytes, a Program, a Link, or a dict of names to content."""
    raw = os.fsencode(path)
    if isinstance(content, dict):
        os.makedirs(raw, exist_ok=True)
        for name, child in content.items():
            build(raw + b"/" + os.fsencode(name), child)
    elif isinstance(content, Link):
        os.symlink(content.text, raw)
    else:
        with open(raw, "wb") as stream:
            stream.write(content.data if isinstance(content, Program) else content)
        os.chmod(raw, 0o755 if isinstance(content, Program) else 0o644)
    return path


def seen(path):
    """All that a task could tell about the path, in a form that compares exactly."""
    raw = os.fsencode(path)
    mode = os.lstat(raw).st_mode
    if stat.S_ISDIR(mode):
        return {name: seen(raw + b"/" + name) for name in os.listdir(raw)}
    if stat.S_ISLNK(mode):
        return "link", os.readlink(raw)
    with open(raw, "rb") as stream:
        return "program" if mode & stat.S_IXUSR else "file", stream.read()


_names = st.sampled_from([b"a", b"b", b"c", b"-n", b"caf\xc3\xa9", b"\xff\n x", b"l" * 200])
_data = st.sampled_from([b"", b"1", b"2", b"three", b"x" * 512])
_leaves = _data | st.builds(Program, _data) | st.builds(Link, _names | st.just(b"../nowhere"))
trees = st.dictionaries(
    _names, st.recursive(_leaves, lambda inner: st.dictionaries(_names, inner), max_leaves=12)
)


def overwrite(path, data, keep_time=False):
    """Damage a read-only file in place, as root or a task that calls chmod can."""
    before = os.stat(path)
    os.chmod(path, 0o600)
    Path(path).write_bytes(data)
    os.chmod(path, stat.S_IMODE(before.st_mode))
    if keep_time:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@contextmanager
def other_file_system(than):
    folder = Path(tempfile.mkdtemp(dir="/dev/shm"))
    try:
        assert folder.stat().st_dev != than.stat().st_dev
        yield folder
    finally:
        shutil.rmtree(folder)


@contextmanager
def small_disk(path, size):
    """Needs root."""
    path.mkdir()
    options = f"mode=700,size={size}"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
