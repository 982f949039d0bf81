"""One small file for each name that was asked for. Its mtime is the name's last use."""

import contextlib
import os
import time
from typing import NamedTuple

from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename
from vinecache.store.scratch import Scratch, names_in

_MAX_SOURCE = 2048


class Record(NamedTuple):
    name: Cachename
    content: Cachename  # The name itself, unless that is a URL's or a minitask output's.
    size: int  # Bytes in regular files. A seal does not show a size, so this is compared too.
    files: int


class Records:
    def __init__(self, directory: str, scratch: Scratch) -> None:
        self.directory = directory
        self._scratch = scratch

    def path(self, name: Cachename) -> str:
        return f"{self.directory}/{name}"

    def read(self, name: Cachename) -> Record | None:
        """None also if it cannot be read."""
        try:
            with open(self.path(name), "rb", 0) as stream:
                line, end, _ = stream.read(256).partition(b"\n")
            text, size, files = line.decode().split(" ")
            record = Record(name, Cachename.parse(text), int(size), int(files))
        except (OSError, ValueError, VinecacheError):
            return None
        if not is_content(record.content) or (is_content(name) and name != record.content):
            return None
        return record if end else None

    def source(self, name: Cachename) -> str:
        """For people: where it was fetched from, if that was noted."""
        try:
            with open(self.path(name), "rb", 0) as stream:
                return stream.read(256 + _MAX_SOURCE).partition(b"\n")[2].decode(errors="replace")
        except OSError:
            return ""

    def note_source(self, name: Cachename, source: str) -> None:
        """After the record's line, so that it goes when the record does."""
        if not self.source(name):
            with contextlib.suppress(OSError), open(self.path(name), "r+b", 0) as stream:
                stream.seek(0, os.SEEK_END)
                stream.write(source.encode(errors="backslashreplace")[:_MAX_SOURCE])
            self.touch(name)

    def write(self, record: Record) -> None:
        with self._scratch.path() as path:
            with open(path, "xb") as stream:
                stream.write(f"{record.content} {record.size} {record.files}\n".encode())
            os.rename(path, self.path(record.name))
        self.touch(record.name)

    def touch(self, name: Cachename, when_ns: int | None = None) -> None:
        # The kernel's own clock for mtimes is too coarse to order two uses in one tick.
        now = when_ns or time.time_ns()
        with contextlib.suppress(FileNotFoundError):
            os.utime(self.path(name), ns=(now, now))

    def by_last_use(self, most: int | None = None) -> list[tuple[int, Cachename]]:
        """Nanoseconds and names, the latest first."""
        times = []
        for text in names_in(self.directory):
            with contextlib.suppress(FileNotFoundError):
                times.append((os.lstat(f"{self.directory}/{text}").st_mtime_ns, text))
        found = []
        for used, text in sorted(times, reverse=True)[:most]:
            with contextlib.suppress(VinecacheError):
                found.append((used, Cachename.parse(text)))
        return found


def is_content(name: Cachename) -> bool:
    return name.kind in ("file", "dir")
