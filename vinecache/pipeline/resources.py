"""Local jobs' copies of resources."""

import contextlib
import os
import tempfile
from collections import defaultdict

from vinecache.errors import VinecacheError
from vinecache.naming import stamps
from vinecache.pipeline import sandbox
from vinecache.pipeline.jobs import Mount
from vinecache.pipeline.shelf import WORTH_KEEPING


class ResourceCopies:
    """A resource may be large, so a copy that a job left untouched goes to the next job."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._spare: dict[str, list[str]] = defaultdict(list)
        self._lent: dict[str, tuple[sandbox.Look, bool]] = {}  # With whether the stamp is proof.
        storage = stamps.storage_of(os.fsencode(scratch))
        self._trusts_stamps = storage != stamps.UNTRUSTED
        self._clock = storage if self._trusts_stamps else stamps.LOCAL

    def lend(self, mount: Mount, destination: str) -> None:
        if self._spare[mount.name]:
            spare = self._spare[mount.name].pop()
            os.rename(f"{spare}/copy", destination)
            os.rmdir(spare)
        else:
            sandbox.copy_checked(mount.path, destination, mount.name)
        look = sandbox.look(destination)
        # A small file is copied again in less time than the clock takes to tick.
        if look.size >= WORTH_KEEPING or os.path.isdir(destination):
            ticked = stamps.wait_out(look.ctime, self._clock, 0.1)
            self._lent[destination] = look, ticked and self._trusts_stamps

    def take_back(self, mount: Mount, path: str) -> None:
        if path not in self._lent:
            return
        look, is_proof = self._lent.pop(path)
        with contextlib.suppress(OSError, VinecacheError):
            if look == sandbox.look(path) and (is_proof or sandbox.holds(path, mount.name)):
                spare = tempfile.mkdtemp(dir=self._scratch)
                os.rename(path, f"{spare}/copy")
                self._spare[mount.name].append(spare)
