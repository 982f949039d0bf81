"""Trees that differ in small ways, and a second, plain way to name them."""

import os
import stat
import time

from blake3 import blake3
from hypothesis import strategies as st

from tests.support.disks import Link, Program
from vinecache.naming.stamps import clock

# Few and alike, so that two generated trees often differ in one small way.
names = st.sampled_from(
    [b"a", b"A", b"ab", b"a b", b"\xc3\xa9", b"e\xcc\x81", b"\xff", b"\n", b"-"]
)
contents = st.sampled_from([b"", b"a", b"b", b"a\n", b"a\r\n", b"\xef\xbb\xbfa"])
leaves = contents | contents.map(Program) | st.sampled_from([b"a", b"./a", b"/", b".."]).map(Link)
trees = st.dictionaries(
    names,
    st.recursive(leaves, lambda inner: st.dictionaries(names, inner, max_size=3), max_leaves=8),
    max_size=4,
)


def reference_name(path) -> str:
    """By docs/names.md, with none of the product's code."""
    kind, digest = _reference(os.fsencode(path))
    return f"{'dir' if kind == b'd' else 'file'}-blake3-{digest.hex()}{'-x' * (kind == b'x')}"


def _reference(path: bytes) -> tuple[bytes, bytes]:
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode):
        return b"l", os.readlink(path)
    if stat.S_ISREG(mode):
        with open(path, "rb") as stream:
            return b"x" if mode & 0o100 else b"f", blake3(stream.read()).digest()
    listing = [b"vinecache dir 1\n"]
    for name in sorted(os.listdir(path)):
        kind, value = _reference(path + b"/" + name)
        listing += [kind, len(name).to_bytes(2), len(value).to_bytes(2), name, value]
    return b"d", blake3(b"".join(listing)).digest()


def next_tick() -> None:
    """Wait until the file system's clock has passed all that was written so far."""
    now = time.time_ns()
    while clock() <= now:
        time.sleep(0.001)


def eventually(condition, seconds: float = 60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result
