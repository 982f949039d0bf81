"""What each run did: a journal of its own, and the listings of the trees that its tasks used.

A journal is one zlib stream of JSON lines, flushed whenever a task starts or ends. So a killed
run leaves a readable one, and what its documents share takes no room.
"""

import os
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from vinecache.errors import VinecacheError
from vinecache.memo.changes import Fields, safe_label
from vinecache.memo.records import Records
from vinecache.naming.names import Cachename
from vinecache.naming.tree import Tree
from vinecache.store.objects import write_all

MAX_RUNS = 64
MAX_BYTES = 64 << 20  # Of all journals, and of any one.
MAX_LISTING_BYTES = 256 << 20

KEY_DIGITS = 16  # Hits and successes are noted by this much of their key.
_BATCH = 256


class Started(msgspec.Struct, array_like=True, tag="started"):
    time: float
    program: str


class Ran(msgspec.Struct, array_like=True, tag="ran", gc=False):
    key: str  # Empty if the task has none.
    label: str
    cause: str  # Empty if there simply was no record.
    fields: Fields
    sources: Fields = {}  # For an input's field, the path or URL that it was declared with.


class Failed(msgspec.Struct, array_like=True, tag="failed", gc=False):
    label: str
    how: str  # Such as "exit status 1".


class Progress(msgspec.Struct, array_like=True, tag="progress"):
    hits: list[str] = []
    succeeded: list[str] = []
    varied: list[str] = []  # Audits that differed.
    retracted: int = 0  # Hits that could not be used.
    ended: bool = False
    superseded: list[str] = []  # Misses whose inputs changed before they ran.


_NO_PROGRESS = Progress()

Event = Started | Ran | Failed | Progress
_decode = msgspec.json.Decoder(Event).decode
_decode_tree = msgspec.msgpack.Decoder(tuple[dict[bytes, bytes], int, int]).decode


class Journal:
    """Its file appears with the first task, so that a run without tasks hides no earlier one."""

    def __init__(self, history: "History", program: str | None = None) -> None:
        self.name = f"{time.time_ns():020d}-{os.urandom(4).hex()}"
        self.progress = Progress()
        self._history = history
        self._program = program or (sys.argv[0] if sys.argv else "")
        self._descriptor: int | None = None
        self._compressor = zlib.compressobj(1)
        self._size = 0
        self._process = os.getpid()

    def hit(self, key: str) -> None:
        self.progress.hits.append(key[:KEY_DIGITS])
        if len(self.progress.hits) >= _BATCH or self._descriptor is None:
            self.write()

    def write(self, *events: Event) -> None:
        """Explanations are a service: without room for them, the tasks still run."""
        if self.progress != _NO_PROGRESS:
            events, self.progress = (self.progress, *events), Progress()
        if not events or self._size > MAX_BYTES or self._process != os.getpid():
            return
        try:
            if self._descriptor is None:
                self._descriptor = self._history.create(self.name)
                events = Started(time.time(), safe_label(self._program)), *events
            data = self._compressor.compress(_lines(events))
            data += self._compressor.flush(zlib.Z_SYNC_FLUSH)
            write_all(self._descriptor, data)
            self._size += len(data)
        except OSError:
            self._size = MAX_BYTES + 1

    def close(self) -> None:
        if self._descriptor is not None:
            self.write(Progress(ended=True))
            os.close(self._descriptor)
            self._descriptor, self._size = None, MAX_BYTES + 1


class History:
    def __init__(self, cache_dir: str) -> None:
        self._folder = os.path.join(cache_dir, "runs-v1")
        self._trees = Records(os.path.join(cache_dir, "listings-v1"))

    def runs(self) -> list[str]:
        """Newest first."""
        try:
            return sorted(os.listdir(self._folder), reverse=True)
        except FileNotFoundError:
            return []

    def create(self, run: str) -> int:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        return os.open(os.path.join(self._folder, run), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)

    def events(self, run: str) -> Iterator[Event]:
        """As far as the journal can be read."""
        stream, rest = zlib.decompressobj(), b""
        damage = OSError, zlib.error, msgspec.DecodeError, UnicodeDecodeError
        with suppress(*damage), open(os.path.join(self._folder, run), "rb") as file:
            while chunk := file.read(16 << 10):
                *lines, rest = (rest + stream.decompress(chunk)).split(b"\n")
                yield from map(_decode, lines)

    def keep_tree(self, tree: Tree) -> bool:
        """Whether it is new here."""
        if self._trees.touch(tree.name.hex):
            return False
        payload = msgspec.msgpack.encode((dict(tree.listings), tree.size, tree.files))
        self._trees.write(tree.name.hex, payload)
        return True

    def tree(self, name: Cachename) -> Tree | None:
        with suppress(msgspec.DecodeError, VinecacheError):
            return Tree(name, *_decode_tree(self._trees.read(name.hex) or b""))
        return None

    def prune_trees(self) -> None:
        self._trees.shrink(self._trees.survey(), MAX_LISTING_BYTES)

    def prune(self) -> None:
        """Past a bound, drops the older half, but for the documents that the newer half hit."""
        runs = self.runs()
        sizes = [self._size(run) for run in runs]
        if len(runs) <= MAX_RUNS and sum(sizes) <= MAX_BYTES:
            return
        count = 2  # The last run is explained by the one before.
        while count < min(len(runs), MAX_RUNS // 2) and sum(sizes[: count + 1]) <= MAX_BYTES // 2:
            count += 1
        if runs[count:]:
            self._carry_over(runs[:count], runs[count:])
        for run in runs[count:]:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(self._folder, run))

    def _carry_over(self, kept: list[str], dropped: list[str]) -> None:
        progress = (e for run in kept for e in self.events(run) if isinstance(e, Progress))
        wanted = {key for event in progress for key in event.hits}
        compressor = zlib.compressobj()
        with open(self.create(f"{0:020d}-{os.urandom(4).hex()}"), "wb") as file:
            for event in (event for run in dropped for event in self.events(run)):
                if not wanted or file.tell() > MAX_BYTES // 4:
                    break
                if isinstance(event, Ran) and event.key[:KEY_DIGITS] in wanted:
                    wanted.remove(event.key[:KEY_DIGITS])
                    file.write(compressor.compress(_lines([event])))
            file.write(compressor.flush())

    def _size(self, run: str) -> int:
        try:
            return os.stat(os.path.join(self._folder, run)).st_size
        except FileNotFoundError:
            return 0


def _lines(events: Iterable[Event]) -> bytes:
    return b"".join([msgspec.json.encode(event) + b"\n" for event in events])
