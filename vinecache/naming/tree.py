"""A directory tree as a value, and how two of them differ."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from vinecache.errors import VinecacheError
from vinecache.naming.listing import Entry, Kind, decode
from vinecache.naming.names import Cachename

MAX_DEPTH = 256  # Directories below the top one.


class Tree(NamedTuple):
    name: Cachename
    listings: Mapping[bytes, bytes]  # Raw digest -> encoded listing, for every directory.
    size: int  # Bytes in regular files.
    files: int  # Regular files.

    def entries(self, digest: bytes | None = None) -> list[Entry]:
        """The entries of one directory, by default the top one."""
        return decode(self.listings[digest or bytes.fromhex(self.name.hex)], self.name.basis)

    def walk(self) -> Iterator[tuple[bytes, Entry]]:
        """Every entry with its relative path, depth first: a directory, then what it holds."""
        stack = [(b"", iter(self.entries()))]
        while stack:
            prefix, entries = stack[-1]
            for entry in entries:
                path = prefix + entry.name
                yield path, entry
                if entry.kind is Kind.DIRECTORY:
                    stack.append((path + b"/", iter(self.entries(entry.value))))
                    break
            else:
                stack.pop()


class Difference(NamedTuple):
    path: bytes
    before: Entry | None
    after: Entry | None

    @property
    def change(self) -> Literal["added", "removed", "changed", "mode", "kind"]:
        if self.before is None:
            return "added"
        if self.after is None:
            return "removed"
        if self.before.kind is self.after.kind:
            return "changed"
        if {self.before.kind, self.after.kind} != {Kind.FILE, Kind.EXECUTABLE}:
            return "kind"
        return "mode" if self.before.value == self.after.value else "changed"


def differences(a: Tree, b: Tree) -> Iterator[Difference]:
    """Where the trees differ, depth first. A directory that only one has is one difference."""
    if a.name.basis != b.name.basis:
        raise VinecacheError(f"cannot compare a {a.name.basis} tree with a {b.name.basis} tree")
    stack = [_unequal(b"", a.entries(), b.entries())] if a.name != b.name else []
    while stack:
        for difference in stack[-1]:
            path, before, after = difference
            if before and after and before.kind is after.kind is Kind.DIRECTORY:
                stack.append(_unequal(path + b"/", a.entries(before.value), b.entries(after.value)))
                break
            yield difference
        else:
            stack.pop()


def _unequal(prefix: bytes, first: list[Entry], second: list[Entry]) -> Iterator[Difference]:
    before = {entry.name: entry for entry in first}
    after = {entry.name: entry for entry in second}
    for name in sorted({entry.name for entry in set(first).symmetric_difference(second)}):
        yield Difference(prefix + name, before.get(name), after.get(name))
