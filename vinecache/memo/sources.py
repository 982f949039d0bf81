"""Notices a module whose file was edited after it was imported.

Workers import such a module for themselves. They would run the new code, and its results would be
recorded under the fingerprint of the old.
"""

import os
import struct
import time
import warnings
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType
from typing import Any, NamedTuple

from vinecache.memo.bytecode import code_form, nested_code


def _process_start() -> float:
    try:
        with open("/proc/self/stat", "rb") as stream:
            ticks = int(stream.read().rpartition(b")")[2].split()[19])
    except OSError:
        return 0.0
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def _signature(path: str) -> tuple[float, int, float] | None:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_mtime, info.st_size, info.st_ctime


class Source(NamedTuple):
    """A module's file as it was when we first met this import of it."""

    spec: ModuleSpec
    path: str
    signature: tuple[float, int, float] | None
    forms: frozenset[bytes] | None  # Its code; None if it is older than this process.

    def edited(self) -> bool:
        return _signature(self.path) != self.signature

    def holds(self, code: CodeType) -> bool:
        return self.forms is None or code.co_filename != self.path or code_form(code) in self.forms


_sources: dict[str, Source] = {}


def source_of(namespace: dict[str, Any]) -> Source | None:
    """None for a script, a notebook or generated code: those travel with the task."""
    spec = namespace.get("__spec__")
    if namespace.get("__name__") == "__main__" or not isinstance(spec, ModuleSpec):
        return None
    if type(spec.loader) is not SourceFileLoader:
        return None
    known = _sources.get(spec.name)
    if known is None or known.spec is not spec:  # A reload makes a new spec.
        known = _sources[spec.name] = _first_look(spec, spec.loader.path)
    return known


def _first_look(spec: ModuleSpec, path: str) -> Source:
    signature = _signature(path)
    if signature is None or signature[2] < _process_start() - 1:
        return Source(spec, path, signature, None)
    if _compiled_from_other(spec.cached, int(signature[0]), signature[1]):
        return Source(spec, path, None, None)
    try:
        with open(path, "rb") as stream, warnings.catch_warnings(action="ignore"):
            code = compile(stream.read(), path, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):
        return Source(spec, path, None, None)
    return Source(spec, path, signature, frozenset(map(code_form, nested_code(code))))


def _compiled_from_other(cached: str | None, mtime: int, size: int) -> bool:
    """The import left the source's time and size in the header of its .pyc (PEP 552)."""
    try:
        with open(cached or "", "rb") as stream:
            flags, *stamp = struct.unpack("<4xIII", stream.read(16))
    except (OSError, struct.error):
        return False
    return flags == 0 and stamp != [mtime & 0xFFFFFFFF, size]
