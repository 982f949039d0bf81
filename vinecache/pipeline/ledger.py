"""The file that a run publishes: its map from step to hash, then every record, in chunks.

The first line is a JSON object. Each other line is `[step, first entity, last entity]`, a tab,
and a JSON list of records. It is replaced whole, so an open ledger stays within its run.
"""

import bisect
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import IO, NamedTuple

from vinecache.pipeline.records import Record, State, chunks

_STATES = {state.value: state for state in State}
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Details(NamedTuple):
    parameters: list[str]
    fields: dict[str, str]  # To explain a later change of hash.


def write_header(
    stream: IO[bytes], hashes: Mapping[str, str], details: Mapping[str, Details]
) -> None:
    stream.write(_encode({"steps": hashes, "details": details}).encode() + b"\n")


def write_records(stream: IO[bytes], step: str, records: Sequence[Record]) -> None:
    for chunk in chunks(records):
        span = _encode([step, chunk[0].entity, chunk[-1].entity])
        stream.write(f"{span}\t{_encode(chunk)}\n".encode())


class Ledger:
    """What cannot be read counts as absent."""

    def __init__(self, stream: IO[bytes] | None) -> None:
        self._stream = stream
        self.hashes: dict[str, str] = {}
        self.details: dict[str, Details] = {}
        if stream:
            stream.seek(0)
            try:
                header = json.loads(stream.readline())
                details = {step: Details(*header["details"][step]) for step in header["steps"]}
                self.hashes, self.details = dict(header["steps"]), details
            except (ValueError, KeyError, TypeError):
                pass

    @classmethod
    def open(cls, path: str) -> "Ledger":
        return cls(open(path, "rb") if os.path.exists(path) else None)

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def records(self, step: str) -> Iterator[Record]:
        for _, _, offset in self._spans.get(step, ()):
            yield from self._chunk(offset)

    def find(self, step: str, entities: Sequence[str]) -> dict[str, Record]:
        """`entities` must be sorted. Only the chunks that may hold them are read."""
        found: dict[str, Record] = {}
        wanted = set(entities)
        for first, last, offset in self._spans.get(step, ()):
            if bisect.bisect_left(entities, first) < bisect.bisect_right(entities, last):
                found.update((r.entity, r) for r in self._chunk(offset) if r.entity in wanted)
        return found

    @cached_property
    def _spans(self) -> dict[str, list[tuple[str, str, int]]]:
        spans: dict[str, list[tuple[str, str, int]]] = {}
        if self._stream and self.hashes:
            self._stream.seek(0)
            offset = len(self._stream.readline())
            for line in self._stream:
                try:
                    span = line[: line.index(b"\t")]
                    step, first, last = map(str, json.loads(span))
                    spans.setdefault(step, []).append((first, last, offset + len(span)))
                except (ValueError, TypeError):
                    pass
                offset += len(line)
        return spans

    def _chunk(self, offset: int) -> list[Record]:
        assert self._stream
        self._stream.seek(offset)
        try:
            return [
                Record(entity, _STATES[state], output, reason, key, inputs)
                for entity, state, output, reason, key, inputs in json.loads(
                    self._stream.readline()
                )
            ]
        except (ValueError, KeyError, TypeError):
            return []
