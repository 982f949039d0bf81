"""An aggregate's directory of inputs, kept in TMPDIR so that the next job copies only what differs.

They are copies, never links, so a step can harm nothing but them. An entry is used again only if
its stamp is the one that it had before any step saw it.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from vinecache import settings
from vinecache.errors import VinecacheError
from vinecache.naming import stamps
from vinecache.pipeline import sandbox
from vinecache.pipeline.hashes import digest
from vinecache.store import scratch

WORTH_KEEPING = 1 << 20  # Bytes on disk, which 256 files take however small they are.
SHARE = 0.1  # Of the free space, for all kept directories together.
MAX_AGE = 7 * 24 * 3600


class Entry(msgspec.Struct, array_like=True, gc=False):
    content: str
    stamp: bytes
    size: int
    ctime: int


Entries = dict[str, Entry]

_decode = msgspec.msgpack.Decoder(dict[bytes, Entry]).decode


class Loan(NamedTuple):
    purpose: str
    path: str
    entries: Entries


class Shelf:
    """Holds folders called `<purpose>.<size>.<random>`. Runs take them by renaming."""

    def __init__(self, run_folder: str, pipeline: str) -> None:
        self._run_folder = run_folder
        self._folder = f"{os.path.dirname(run_folder)}/vinecache-inputs-{os.geteuid()}"
        self._usable = stamps.storage_of(os.fsencode(run_folder)) == stamps.LOCAL
        self._pipeline = pipeline

    def take(self, purpose: str, path: str, wanted: Mapping[str, str]) -> Entries:
        """Make a directory at `path` that holds some of `wanted`, and nothing else."""
        try:
            kept = self._claim(purpose, path)
            sound = {}
            for name in os.listdir(path):
                entry = kept.get(os.fsencode(name))
                if entry and entry == _look(f"{path}/{name}", wanted.get(name, "")):
                    sound[name] = entry
                else:
                    scratch.remove(f"{path}/{name}")
            return sound
        except (OSError, VinecacheError, msgspec.DecodeError):
            scratch.remove(path)
            os.mkdir(path)
            return {}

    def lend(
        self, purpose: str, path: str, wanted: Mapping[str, str], sound: Entries
    ) -> Loan | None:
        """For a directory that now holds all of `wanted`. None if it is not to be kept."""
        if not self._usable:
            return None
        entries = {n: sound.get(n) or _look(f"{path}/{n}", wanted[n]) for n in wanted}
        if _size(entries) < WORTH_KEEPING:
            return None
        newest = max(entry.ctime for entry in entries.values())
        return Loan(purpose, path, entries) if stamps.wait_out(newest, stamps.LOCAL, 0.1) else None

    def put_back(self, loan: Loan) -> None:
        """Once the job has ended and its output is on record."""
        with contextlib.suppress(OSError, VinecacheError):
            work = os.path.dirname(loan.path)
            if os.lstat(loan.path).st_mode != os.lstat(work).st_mode or os.path.islink(work):
                return  # The step has put something else there.
            size = _size(loan.entries)
            if not self._make_room(size):
                return
            draft = f"{self._run_folder}/{os.urandom(8).hex()}"
            os.mkdir(draft)
            os.rename(loan.path, f"{draft}/inputs")
            with open(f"{draft}/entries", "wb") as stream:
                entries = {os.fsencode(name): entry for name, entry in loan.entries.items()}
                stream.write(msgspec.msgpack.encode(entries))
            name = f"{self._key(loan.purpose)}.{size}.{os.path.basename(draft)}"
            os.rename(draft, f"{self._folder}/{name}")

    def _key(self, purpose: str) -> str:
        # Nothing here is synced, so after a crash a stamp may outlive its bytes.
        with open("/proc/sys/kernel/random/boot_id") as stream:
            return digest("", [stream.read(), self._pipeline, purpose])

    def _claim(self, purpose: str, path: str) -> dict[bytes, Entry]:
        key = self._key(purpose)
        for name in scratch.names_in(self._folder):
            if name.startswith(key) and (taken := self._withdraw(name)):
                os.rename(f"{taken}/inputs", path)
                with open(f"{taken}/entries", "rb") as stream:
                    data = stream.read()
                sandbox.remove(taken)
                return _decode(data)
        raise FileNotFoundError

    def _withdraw(self, name: str) -> str | None:
        """Into this run's folder. None if another run was first."""
        taken = f"{self._run_folder}/{name}"
        try:
            os.rename(f"{settings.private_dir(self._folder)}/{name}", taken)
        except FileNotFoundError:
            return None
        return taken

    def _make_room(self, size: int) -> bool:
        kept = []
        for found in os.scandir(settings.private_dir(self._folder)):
            with contextlib.suppress(FileNotFoundError, IndexError, ValueError):
                kept.append((found.stat().st_mtime, int(found.name.split(".")[1]), found.name))
        room = SHARE * shutil.disk_usage(self._folder).free
        fits = size <= room
        room -= size if fits else 0
        for used, taken, name in sorted(kept, reverse=True):
            if taken <= room and used > time.time() - MAX_AGE:
                room -= taken
            elif doomed := self._withdraw(name):
                sandbox.remove(doomed)
        return fits


def _look(path: str, content: str) -> Entry:
    return Entry(content, *sandbox.look(path))


def _size(entries: Entries) -> int:
    return sum(entry.size for entry in entries.values())
