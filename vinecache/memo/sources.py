"""Notices a module whose file was edited after it was imported.

Workers import such a module for themselves. They would run the new code, and its results would be
recorded under the fingerprint of the old.
"""

import os
import struct
import sys
import time
import warnings
from functools import cached_property
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType
from typing import Any

from vinecache.memo.bytecode import code_form, nested_code
from vinecache.memo.definitions import Definitions
from vinecache.memo.effects import setup_of

_CLOCK_SLACK = 1.0  # Seconds.


class Source:
    """A module's file, as it was when we first met this import of it."""

    def __init__(self, spec: ModuleSpec, path: str) -> None:
        self.spec = spec
        self.path = path
        self.complaint = f"{path} was edited after it was imported"
        self._signature = _signature(path)
        self._text = _read(path)
        self.setup = setup_of(self._text)
        self._edited = False
        self._forms: set[bytes] | None = None
        if self._signature and self._signature[2] > _process_start() - _CLOCK_SLACK:
            # It may have been edited between its import and now.
            self._edited = _compiled_from_other(spec.cached, *self._signature[:2])
            self._forms = set(_forms_in(self._text, path))

    @cached_property
    def definitions(self) -> Definitions:
        return Definitions(self._text)

    def edited(self) -> bool:
        """Comments do not count. An edit that was undone does: a task may have seen it."""
        if not self._edited and (signature := _signature(self.path)) != self._signature:
            text, self._signature = _read(self.path), signature
            self._edited = _forms_in(text, self.path) != _forms_in(self._text, self.path)
        return self._edited

    def holds(self, code: CodeType) -> bool:
        if self._forms is None or code.co_filename != self.path:
            return True
        return code_form(code) in self._forms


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
        known = _sources[spec.name] = Source(spec, spec.loader.path)
    return known


def _process_start() -> float:
    status = _read("/proc/self/stat")
    if not status:
        return 0.0
    since_boot = int(status.rpartition(b")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot


def _signature(path: str) -> tuple[float, int, float] | None:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return info.st_mtime, info.st_size, info.st_ctime


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as stream:
            return stream.read()
    except OSError:
        return b""


def _forms_in(text: bytes, path: str) -> list[bytes]:
    try:
        with warnings.catch_warnings(action="ignore"):
            code = compile(text, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return []
    return list(map(code_form, nested_code(code)))


def _compiled_from_other(cached: str | None, mtime: float, size: int) -> bool:
    """The import left the source's time and size in the header of its .pyc (PEP 552)."""
    header = _read(cached)[:16] if cached and not sys.dont_write_bytecode else b""
    if len(header) < 16:
        return False
    flags, *stamp = struct.unpack("<4xIII", header)
    return flags == 0 and stamp != [int(mtime) & 0xFFFFFFFF, size]
