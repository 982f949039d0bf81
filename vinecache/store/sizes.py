"""Sizes as people write them."""

import os
import re

from vinecache.errors import VinecacheError

_SIZE = r"\s*([0-9]{1,20}(?:\.[0-9]{1,9})?)\s*(?:(%)|([kmgtp])(?:(i?)(b?))|b?)\s*"


def parse_size(text: str, path: str) -> int:
    """Bytes. `G` and `GiB` are binary, `GB` is decimal, and `%` is of `path`'s file system."""
    match = re.fullmatch(_SIZE, text.lower())
    if not match or (match[2] and float(match[1]) > 100):
        raise VinecacheError(f"{text[:40]!r} is not a size such as 50G, 500MiB or 20%")
    number, percent, prefix, binary, byte = match.groups()
    if percent:
        disk = os.statvfs(nearest_existing(path))
        return int(disk.f_blocks * disk.f_frsize * float(number) / 100)
    base = 1000 if byte and not binary else 1024
    return int(float(number) * base ** ("kmgtp".index(prefix) + 1 if prefix else 0))


def nearest_existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(os.path.abspath(path))
    return path


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
