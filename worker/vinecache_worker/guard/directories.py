"""The directories of a shared tree. A task that has the tree as a link can change them freely."""

import contextlib
import os
from typing import NamedTuple

from vinecache.naming.stamps import storage_of, wait_out
from vinecache.settings import trusts_tasks
from vinecache_worker.guard.events import Tally
from vinecache_worker.guard.fanotify import ATTRIBUTES, DISPLACED, RELISTED

_BYTECODE = "__pycache__"  # Python adds these to any environment, and checks what it finds there.


class _Listed(NamedTuple):
    ctime: int
    mode: int
    entries: int  # A hash of their names and inodes.
    has_bytecode: bool


def _list(path: str) -> tuple[_Listed, list[os.DirEntry[str]]]:
    info, entries = os.lstat(path), list(os.scandir(path))
    others = frozenset([(one.name, one.inode()) for one in entries if one.name != _BYTECODE])
    has_bytecode = len(others) < len(entries)
    return _Listed(info.st_ctime_ns, info.st_mode, hash(others), has_bytecode), entries


class Directories:
    def __init__(self, top: str) -> None:
        self._top = top
        self._listed: dict[str, _Listed] = {}
        self._tally: Tally | None = None  # From when they are exposed.
        self._events = -1  # Their count at the last look.
        self._sound = True

    def survey(self) -> list[str]:
        """Note how they are now. Gives the regular files in them."""
        files, pending = [], [self._top]
        while pending:
            listed, entries = _list(path := pending.pop())
            if not path.endswith(f"/{_BYTECODE}"):
                self._listed[path] = listed
            for entry in entries:
                if entry.is_file(follow_symlinks=False):
                    files.append(entry.path)
                elif entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
        return files

    def expose(self) -> None:
        """Before a task gets the tree as a link. Until then nothing can reach them."""
        if not self._tally:
            self._tally = Tally(self._listed, RELISTED | ATTRIBUTES)
            self._wait_out(max(listed.ctime for listed in self._listed.values()))

    def _wait_out(self, ctime: int) -> None:
        wait_out(ctime, storage_of(os.fsencode(self._top)), patience=2)

    def intact(self, thorough: bool) -> bool:
        """`thorough` also finds a change that the kernel has yet to report."""
        if self._tally and self._sound and (self._may_have_changed(self._tally) or thorough):
            try:
                self._sound = all(map(self._unchanged, self._listed))
            except OSError:
                self._sound = False
        if not self._sound:
            with contextlib.suppress(OSError):
                os.utime(self._top)  # The store will lay the tree out anew.
        return self._sound

    def _may_have_changed(self, tally: Tally) -> bool:
        before, self._events = self._events, tally.count()
        return self._events != before or not tally.complete

    def _unchanged(self, path: str) -> bool:
        before, info = self._listed[path], os.lstat(path)
        if info.st_mode != before.mode:
            return False
        if info.st_ctime_ns == before.ctime:
            return True
        self._wait_out(info.st_ctime_ns)
        now = self._listed[path] = _list(path)[0]
        gained_bytecode = now.has_bytecode and not before.has_bytecode
        return now.entries == before.entries and gained_bytecode and self._nothing_undone()

    def _nothing_undone(self) -> bool:
        """Ask after listing, which waits until each change to the directory has been reported."""
        if self._tally and self._tally.complete:
            return not self._tally.count(DISPLACED | ATTRIBUTES)
        return trusts_tasks()

    def close(self) -> None:
        if self._tally:
            self._tally.close(self._listed)
