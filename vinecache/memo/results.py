"""Recorded results: one record a key, with small outputs inside it and the rest in the store."""

import os
import stat
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from vinecache import settings
from vinecache.errors import VinecacheError
from vinecache.memo.outputs import INLINE_LIMIT, Output, keep, restore
from vinecache.memo.records import Records, on_disk
from vinecache.naming.algorithms import checked
from vinecache.naming.names import Cachename
from vinecache.settings import StrPath
from vinecache.store.objects import write_all
from vinecache.store.sizes import parse_size
from vinecache.store.space import Collected
from vinecache.store.store import Missing, Store

__all__ = ["Output", "Result", "Results"]

DEFAULT_LIMIT = 20 << 30

_HEADROOM = 0.8  # Collecting on our own goes down to this share, so that it is rarely needed.
_ADVANCE = 4 << 20
_MAX_LEDGER_LINES = 10_000


class Result(NamedTuple):
    stdout: str
    outputs: dict[str, Output]
    seconds: float
    label: str = ""  # For people, and for `vinecache forget`.


# The second item holds a standard output that is long or not UTF-8.
_decode = msgspec.msgpack.Decoder(tuple[Result, Output | None]).decode


class Results:
    """Usable from several threads, processes and hosts at once."""

    def __init__(self, cache_dir: StrPath | None = None, algorithm: str = "blake3") -> None:
        checked(algorithm)
        self.cache_dir = settings.private_dir(settings.cache_dir(cache_dir))
        self.limit = _configured_limit(self.cache_dir)
        self.store = Store(os.path.join(self.cache_dir, "store"))
        self._algorithm = algorithm
        self._records = Records(os.path.join(self.cache_dir, "results-v1"))
        self._distrusted = Records(os.path.join(self.cache_dir, "distrusted-v1"))
        self._ledger = os.path.join(self.cache_dir, "results-v1.usage")
        self._credit = 0
        self._recorded = False
        self._lock = threading.Lock()

    def lookup(self, key: str) -> Result | None:
        """None also if the record is unreadable, its objects are gone, or it failed an audit."""
        result = self._load(key)
        if result is not None:
            for output in result.outputs.values():
                if output.data is None and not self.store.has(output.name):
                    return None
        return result

    def lookup_many(self, keys: Iterable[str]) -> list[Result | None]:
        return list(map(self.lookup, keys))

    def why_missing(self, key: str) -> str | None:
        """For a key that `lookup` missed. None if nothing is known of it."""
        if self._distrusted.has(key):
            return "an audit found that its result varies"
        if not self._records.has(key):
            return None
        return "its outputs are gone" if self._decoded(key) else "its record is unreadable"

    def record(
        self,
        key: str,
        stdout: str,
        outputs: Mapping[str, bytes | StrPath],
        seconds: float,
        label: str = "",
    ) -> Result:
        """Replaces any earlier record. Once this returns, the result outlives the process."""
        return self.save(key, Result(stdout, self.keep(outputs), float(seconds), label))

    def keep(self, outputs: Mapping[str, bytes | StrPath]) -> dict[str, Output]:
        """The first half of `record`: takes a copy of each output."""
        self._make_room()
        kept = {name: keep(data, self.store, self._algorithm) for name, data in outputs.items()}
        self._credit -= sum(output.size for output in kept.values() if output.data is None)
        return kept

    def save(self, key: str, result: Result) -> Result:
        """The second half of `record`."""
        stdout = result.stdout
        if len(stdout) <= INLINE_LIMIT and (stdout.isascii() or _is_utf8(stdout)):
            payload = msgspec.msgpack.encode((result, None))
        else:
            aside = self.keep({"": stdout.encode(errors="surrogatepass")})[""]
            payload = msgspec.msgpack.encode((result._replace(stdout=""), aside))
        if not self._distrusted.has(key):
            self._records.write(key, payload)
            self._credit -= on_disk(len(payload) + 4)
            if self._distrusted.has(key):  # Another manager's audit ended meanwhile.
                self._records.remove(key)
        return result

    def add_output(self, key: str, output: str, data: bytes) -> None:
        """Adds a temp file's bytes, once the user has fetched them."""
        if result := self._load(key):
            self.save(key, result._replace(outputs=result.outputs | self.keep({output: data})))

    def read(self, output: Output) -> bytes:
        return self.store.read_bytes(output.name) if output.data is None else output.data

    def restore(self, output: Output, destination: StrPath) -> None:
        """Makes the user's own copy, in place of whatever is there. May raise store.Missing."""
        restore(output, os.fspath(destination), self.store)

    def distrust(self, key: str, label: str = "") -> None:
        """Nothing is reused or recorded under the key again, until it is forgotten."""
        self._distrusted.write(key, label.encode())
        self._records.remove(key)

    def forget(self, keys: Iterable[str]) -> int:
        """Returns how many of them were known."""
        return sum(self._records.remove(key) | self._distrusted.remove(key) for key in keys)

    def select(self, wanted: Callable[[str, str], bool]) -> dict[str, str]:
        """Key -> label, for the records and distrusted keys that `wanted(key, label)` accepts."""
        labels = {key: (self._distrusted.read(key) or b"").decode() for key in self._distrusted}
        for key in self._records:
            record = self._decoded(key, use=False)
            labels[key] = record[0].label if record else ""
        return {key: label for key, label in labels.items() if wanted(key, label)}

    def makers(self) -> dict[Cachename, str]:
        """For people: the output and task behind each stored name. Counts as no use."""
        found = {}
        for key in self._records:
            if record := self._decoded(key, use=False):
                result, stdout = record
                for mount, output in {**result.outputs, "stdout": stdout}.items():
                    if output and output.data is None:
                        found[output.name] = f"{mount} of {result.label or 'a task'}"
        return found

    def count(self) -> int:
        return sum(1 for _ in self._records)

    def usage(self) -> int:
        """Bytes on disk, of the records and the store."""
        return sum(record.size for record in self._records.survey()) + self.store.usage()

    def check(self, repair: bool = False) -> list[str]:
        """One line for each unreadable record. `repair` removes them."""
        torn = [key for key in self._records if not self._decoded(key, use=False)]
        torn = [key for key in torn if (self._records.remove if repair else self._records.has)(key)]
        return [f"result {key}: its record is unreadable" for key in torn]

    def collect(self, limit: int) -> Collected:
        """Evicts the least recently used. Records and objects are each sure of half the room."""
        survey = self._records.survey()
        removed = self._records.shrink(survey, max(limit // 2, limit - self.store.usage()))
        freed = sum(record.size for record in removed)
        left = sum(record.size for record in survey) - freed
        objects = self.store.collect(limit - left)
        self._note_usage(left + self.store.usage(), os.O_TRUNC)
        return Collected(len(removed) + objects.entries, freed + objects.bytes)

    def close(self) -> None:
        """Enforces the size bound on what this object recorded last."""
        with self._lock:
            if self._recorded:
                self._settle(0)
                self._recorded = False

    def _make_room(self) -> None:
        """Room is booked ahead in a ledger, so that a killed writer can only overstate its use."""
        if self._credit <= 0:
            with self._lock:
                if self._credit <= 0:
                    self._settle(min(_ADVANCE, self.limit // 32))
        self._recorded = True

    def _settle(self, advance: int) -> None:
        booking, self._credit = advance - self._credit, advance
        self._note_usage(booking, os.O_APPEND)
        with open(self._ledger, "rb") as stream:
            lines = stream.read().split()
        with suppress(ValueError):  # Appends from two hosts may mingle. Then count afresh.
            if lines[:1] == [b"counted"] and sum(map(int, lines[1:])) <= self.limit:
                if len(lines) > _MAX_LEDGER_LINES:
                    self._note_usage(sum(map(int, lines[1:])), os.O_TRUNC)
                return
        self.collect(int(self.limit * _HEADROOM))
        self._note_usage(advance, os.O_APPEND)

    def _note_usage(self, size: int, mode: int) -> None:
        os.makedirs(self.cache_dir, 0o700, exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | mode
        descriptor = os.open(self._ledger, flags, stat.S_IRUSR | stat.S_IWUSR)
        try:
            write_all(descriptor, b"%b%d\n" % (b"counted " if mode == os.O_TRUNC else b"", size))
        finally:
            os.close(descriptor)

    def _decoded(self, key: str, use: bool = True) -> tuple[Result, Output | None] | None:
        payload = self._records.read(key, use)
        try:
            return _decode(payload) if payload else None
        except msgspec.DecodeError:
            return None

    def _load(self, key: str) -> Result | None:
        record = self._decoded(key)
        if record is None:
            return None
        result, aside = record
        if aside is None:
            return result
        try:
            return result._replace(stdout=self.read(aside).decode(errors="surrogatepass"))
        except Missing:
            return None


def _is_utf8(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def _configured_limit(cache_dir: str) -> int:
    text = os.environ.get("VINECACHE_RESULTS_SIZE")
    try:
        return parse_size(text, cache_dir) if text else DEFAULT_LIMIT
    except VinecacheError as error:
        raise VinecacheError(f"VINECACHE_RESULTS_SIZE: {error}") from None
