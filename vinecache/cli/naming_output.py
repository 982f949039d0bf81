"""What `name`, `diff` and `watch` print: odd paths, and progress."""

from __future__ import annotations

import os
import sys
import time

from vinecache.naming.algorithms import ALGORITHMS, DEFAULT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

DELAY = 0.3  # Seconds of work before progress is shown.


def hash_option(command: Callable[..., None]) -> Callable[..., None]:
    import click

    return click.option(
        "--hash",
        "algorithm",
        type=click.Choice(list(ALGORITHMS)),
        default=DEFAULT,
        show_default=True,
        help="The algorithm for files and directories.",
    )(command)


def echo_line(label: str, path: str | bytes) -> None:
    """As b3sum does: a line whose path needed escapes begins with a backslash."""
    raw = os.fsencode(path)
    escaped = raw.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
    if sys.stdout:
        sys.stdout.buffer.write(b"\\" * (escaped != raw) + b"%b  %b\n" % (label.encode(), escaped))


def echo_json(value: object) -> None:
    import json

    print(json.dumps(value, indent=2))


class ProgressLine:
    """One line on the terminal, shown only once the work has lasted, and erased at the end."""

    def __init__(self) -> None:
        self._due = time.monotonic() + DELAY
        self._shown = False

    def __enter__(self) -> ProgressLine | None:
        return self if sys.stderr and sys.stderr.isatty() else None

    def __call__(self, done: int, total: int, unit: str) -> None:
        now = time.monotonic()
        if now < self._due or not total:
            return
        self._due, self._shown = now + 0.1, True
        bar = ("#" * (20 * done // total)).ljust(20)
        if unit == "bytes":
            done, total, unit = done // 10**6, total // 10**6, "MB"
        _redraw(f"hashing [{bar}] {done:,} of {total:,} {unit}")

    def __exit__(self, *_: object) -> None:
        if self._shown:
            _redraw("")


def _redraw(line: str) -> None:
    print(f"\r{line}\033[K", end="", file=sys.stderr, flush=True)
