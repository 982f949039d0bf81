"""Local jobs' copies of resources."""

import contextlib
import os
import tempfile
from collections import defaultdict

from vinecache.errors import VinecacheError
from vinecache.naming import stamps
from vinecache.pipeline import sandbox
from vinecache.pipeline.jobs import Mount
from vinecache.store.objects import SEAL_TIMES


class ResourceCopies:
    """A resource may be large, so a copy that a job left untouched goes to the next job."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._spare: dict[str, list[str]] = defaultdict(list)
        self._lent: dict[str, object] = {}
        self._trusts_stamps = stamps.storage_of(os.fsencode(scratch)) != stamps.UNTRUSTED

    def lend(self, mount: Mount, destination: str) -> None:
        if self._spare[mount.name]:
            spare = self._spare[mount.name].pop()
            os.rename(f"{spare}/copy", destination)
            os.rmdir(spare)
        else:
            sandbox.copy_checked(mount.path, destination, mount.name)
            for path in sandbox.everything_in(destination):
                os.utime(path, ns=SEAL_TIMES, follow_symlinks=False)  # So that any write shows.
        self._lent[destination] = _stamp(destination)

    def take_back(self, mount: Mount, path: str) -> None:
        with contextlib.suppress(OSError, VinecacheError):
            untouched = self._lent.pop(path) == _stamp(path)
            if untouched and (self._trusts_stamps or sandbox.holds(path, mount.name)):
                spare = tempfile.mkdtemp(dir=self._scratch)
                os.rename(path, f"{spare}/copy")
                self._spare[mount.name].append(spare)


def _stamp(top: str) -> object:
    found = [(path, os.lstat(path)) for path in sandbox.everything_in(top)]
    return {
        path: (
            s.st_mode,
            s.st_size,
            s.st_mtime_ns,
            s.st_ino,
            s.st_nlink,
            path == top or s.st_ctime_ns,
        )
        for path, s in found
    }
