"""One directory of a tree that is being named."""

import os
import stat
from bisect import bisect_right
from collections.abc import Iterator

from vinecache.naming.files import refusal
from vinecache.naming.runs import LENGTH, Run, new_run, take_apart
from vinecache.naming.stamps import LOCAL, NO_STAMP, clock, has_passed, stamp_of

# A directory's entries in the order of its listing: runs, and the names of subdirectories.
Parts = list[Run | bytes]


class Directory:
    """`stamp` and `parts` are its row in the index."""

    __slots__ = "depth digest files key listing parts path size stamp storage".split()  # noqa: SIM905

    def __init__(self, path: bytes, depth: int) -> None:
        self.path = path
        self.depth = depth
        self.storage = 0
        self.key: bytes | None = None
        self.stamp = NO_STAMP  # Vouches for the names in `parts`.
        self.parts: Parts = []
        self.listing = self.digest = b""
        self.size = self.files = 0  # With all that is below it.

    def children(self) -> list[bytes]:
        return [self.path + b"/" + part for part in self.parts if isinstance(part, bytes)]

    def runs(self) -> Iterator[tuple[int, Run]]:
        return ((place, part) for place, part in enumerate(self.parts) if isinstance(part, tuple))

    def place_of(self, name: bytes) -> int:
        """Which of the parts holds this name."""
        return bisect_right(self.parts, name, key=_first_name) - 1

    def take(self, stamp: bytes, parts: Parts) -> None:
        """Adopt what `read_directory` gave, keeping what is known of the files that remain."""
        same = {run[0]: run for _, run in self.runs() if run[1]}
        self.stamp, self.parts = stamp, parts
        if not same:
            return
        moved = []
        for place, run in self.runs():
            if run[0] in same:
                parts[place] = same.pop(run[0])
            else:
                moved.append((place, run[0]))
        known: dict[bytes, tuple[bytes, bytes]] = {}
        for run in same.values():
            known |= take_apart(run)
        for place, names in moved:
            parts[place] = new_run(names.split(b"/"), known)


def _first_name(part: Run | bytes) -> bytes:
    return part if isinstance(part, bytes) else part[0].partition(b"/")[0]


def read_directory(path: bytes, storage: int) -> tuple[bytes, Parts]:
    """The stamp that vouches for the names, if one does, and the names as unchecked parts."""
    now, info = clock(), os.stat(path)
    settled = storage == LOCAL and has_passed(info.st_ctime_ns, now, storage)
    names, subdirectories = [], set()
    with os.scandir(path) as entries:
        for entry in entries:
            names.append(entry.name)
            if entry.is_file(follow_symlinks=False):
                continue
            if entry.is_dir(follow_symlinks=False):
                subdirectories.add(entry.name)
            elif not entry.is_symlink():
                mode = entry.stat(follow_symlinks=False).st_mode
                if not stat.S_ISREG(mode):
                    raise refusal(entry.path, mode)
    names.sort()
    parts: Parts = []
    start = 0
    for name in [*sorted(subdirectories), None]:
        end = len(names) if name is None else bisect_right(names, name) - 1
        for first in range(start, end, LENGTH):
            parts.append(new_run(names[first : min(first + LENGTH, end)], {}))
        if name is not None:
            parts.append(name)
        start = end + 1
    return stamp_of(info) if settled else NO_STAMP, parts
