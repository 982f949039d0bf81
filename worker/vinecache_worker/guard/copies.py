"""A task's own copies of files that cannot be watched, and so must not be shared."""

import contextlib
import functools
import os
import shutil
import stat
from collections.abc import Mapping

from vinecache.errors import one_line
from vinecache.service.orders import COPIES
from vinecache.store.objects import CREATE, copy_with_holes
from vinecache.store.scratch import names_in, remove
from vinecache_worker import processes
from vinecache_worker.guard.leases import Original
from vinecache_worker.guard.modes import rights
from vinecache_worker.guard.outputs import DRAFT
from vinecache_worker.guard.unleased import fingerprint_of
from vinecache_worker.workspace import Workspace

Originals = Mapping[str, Mapping[int, Original]]  # By entry and inode.


def swap_in(workspace: Workspace, sandbox: str, originals: Originals) -> list[str]:
    """Gives the entries that were not as they should be."""
    _explain()
    copies = f"{workspace.path}/{COPIES}"
    for task in names_in(copies):
        if not os.path.exists(f"{workspace.path}/{task}"):
            with contextlib.suppress(OSError):  # Another task is removing it too.
                remove(f"{copies}/{task}")
    copier = _Copier(workspace.cache, originals)
    folder, outside = f"{workspace.path}/{sandbox}", f"{copies}/{sandbox}"
    try:
        copier.fill(folder, outside)
    except OSError as error:
        remove(f"{folder}/{DRAFT}")  # If the disk is full, the report needs room.
        remove(outside)
        if os.path.exists(folder):  # Else the task was cancelled.
            processes.complain(f"{folder}: could not copy its inputs: {one_line(error)}")
        raise
    return list(copier.spoiled)


@functools.cache
def _explain() -> None:
    processes.complain(
        "fanotify cannot watch some shared inputs here, so each task gets its own copies. It needs "
        "Linux 5.13, a local disk, and room under the limits in /proc/sys/fs/fanotify. "
        "If no task changes its inputs, set VINECACHE_TRUST_TASKS=1"
    )


class _Copier:
    def __init__(self, cache: str, originals: Originals) -> None:
        self._cache, self._originals = cache, originals
        self._entry_of = {inode: entry for entry, files in originals.items() for inode in files}
        self.spoiled: set[str] = set()

    def fill(self, sandbox: str, outside: str) -> None:
        """A tree that is mounted as a link takes none of the task's disk, so it goes `outside`."""
        draft, pending = f"{sandbox}/{DRAFT}", [sandbox]
        while pending:
            for found in list(os.scandir(pending.pop())):
                if found.is_dir(follow_symlinks=False):
                    pending.append(found.path)
                elif self._is_unwatched(found):
                    if found.is_dir():
                        tree = f"{outside}/{os.urandom(6).hex()}"
                        shutil.copytree(found.path, tree, symlinks=True, copy_function=self._copy)
                        os.symlink(tree, draft)
                    else:
                        self._copy(found.path, draft)
                    os.rename(draft, found.path)

    def _is_unwatched(self, found: os.DirEntry[str]) -> bool:
        if not found.is_symlink():
            return found.stat().st_ino in self._entry_of
        inside = os.readlink(found.path).removeprefix(f"{self._cache}/")
        return inside.partition("/")[0] in self._originals

    def _copy(self, source: str, destination: str) -> None:
        if not os.path.isfile(source):  # A minitask may have left a FIFO.
            os.link(source, destination)
            return
        with open(source, "rb", buffering=0) as stream:
            info = os.fstat(stream.fileno())
            descriptor = os.open(destination, CREATE, stat.S_IMODE(info.st_mode))
            try:
                copy_with_holes(stream.fileno(), descriptor)
                os.utime(descriptor, ns=(info.st_atime_ns, info.st_mtime_ns))
            finally:
                os.close(descriptor)
        if entry := self._entry_of.get(info.st_ino):
            mode, fingerprint = self._originals[entry][info.st_ino]
            has_other_bytes = fingerprint and fingerprint_of(destination) != fingerprint
            if has_other_bytes or rights(info.st_mode) != rights(mode):
                self.spoiled.add(entry)
