"""What `name`, `diff` and `watch` print: odd paths, and progress."""

import os
import sys
import time

import click

from vinecache.naming.algorithms import ALGORITHMS

DELAY = 0.3  # Seconds of work before progress is shown.

hash_option = click.option(
    "--hash",
    "algorithm",
    type=click.Choice(list(ALGORITHMS)),
    default="blake3",
    show_default=True,
    help="The algorithm for files and directories.",
)


def echo_line(label: str, path: str | bytes) -> None:
    """As b3sum does: a line whose path needed escapes begins with a backslash."""
    raw = os.fsencode(path)
    escaped = raw.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
    click.echo(b"\\" * (escaped != raw) + label.encode() + b"  " + escaped)


def echo_json(value: object) -> None:
    import json

    click.echo(json.dumps(value, indent=2))


class ProgressLine:
    """One line on the terminal, shown only once the work has lasted, and erased at the end."""

    def __init__(self) -> None:
        self._due = time.monotonic() + DELAY
        self._shown = False

    def __enter__(self) -> "ProgressLine | None":
        return self if sys.stderr and sys.stderr.isatty() else None

    def __call__(self, done: int, total: int, unit: str) -> None:
        now = time.monotonic()
        if now < self._due or not total:
            return
        self._due, self._shown = now + 0.1, True
        bar = ("#" * (20 * done // total)).ljust(20)
        if unit == "bytes":
            done, total, unit = done // 10**6, total // 10**6, "MB"
        click.echo(f"\rhashing [{bar}] {done:,} of {total:,} {unit}\033[K", nl=False, err=True)

    def __exit__(self, *_: object) -> None:
        if self._shown:
            click.echo("\r\033[K", nl=False, err=True)
