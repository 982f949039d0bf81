"""Trees that are already laid out. Lending one is a rename, where linking costs a call a file.

Nothing here is trusted: whoever takes a checkout walks it with a `Layout` before using it.
"""

import contextlib
import os

from vinecache.errors import VinecacheError
from vinecache.naming.listing import Kind, decode
from vinecache.naming.names import Cachename
from vinecache.store.objects import Objects
from vinecache.store.scratch import names_in

_CANDIDATES = 8  # How many of the latest checkouts are compared with a new tree.


class Checkouts:
    def __init__(self, directory: str, objects: Objects) -> None:
        self.directory = directory
        self._objects = objects

    def path(self, name: Cachename) -> str:
        return f"{self.directory}/{name}"

    def names(self) -> list[Cachename]:
        """Most recently returned first."""
        found = []
        for text in names_in(self.directory):
            with contextlib.suppress(VinecacheError, FileNotFoundError):
                name = Cachename.parse(text)
                found.append((os.lstat(self.path(name)).st_ctime_ns, name))
        return [name for _, name in sorted(found, reverse=True)]

    def lend(self, name: Cachename, destination: str) -> bool:
        return _moved(self.path(name), destination)

    def put(self, name: Cachename, path: str) -> bool:
        """False if there is one already, or if `path` is on another file system."""
        return _moved(path, self.path(name))

    def nearest(self, name: Cachename, files: int) -> Cachename | None:
        """A checkout that differs so little that it is probably an earlier version of the tree."""
        for other in self.names()[:_CANDIDATES]:
            if other.basis == name.basis and self._within(other, name, files // 4):
                return other
        return None

    def _within(self, old: Cachename, new: Cachename, budget: int) -> bool:
        pending = [(bytes.fromhex(old.hex), bytes.fromhex(new.hex))]
        while pending and budget >= 0:
            was, now = pending.pop()
            if was == now:
                continue
            texts = (digest and self._objects.listing(new.basis, digest) for digest in (was, now))
            before, after = (set(decode(text, new.basis) if text else ()) for text in texts)
            directories: dict[bytes, list[bytes]] = {}
            for side, entries in enumerate((before - after, after - before)):
                for child, kind, value in entries:
                    if kind is Kind.DIRECTORY:
                        directories.setdefault(child, [b"", b""])[side] = value
                    budget -= 1
            pending += [(first, second) for first, second in directories.values()]
        return budget >= 0


def _moved(source: str, destination: str) -> bool:
    try:
        os.rename(source, destination)
    except OSError:
        return False
    return True
