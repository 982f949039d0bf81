"""Watching the processes that a test started."""

import os
import time
from contextlib import suppress
from pathlib import Path


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def children_of(parent):
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            head, _, tail = Path("/proc", pid, "stat").read_text().rpartition(")")
            if int(tail.split()[1]) == parent and tail.split()[0] != "Z":
                found[int(pid)] = head.partition("(")[2]
    return found


def family(ancestor):
    """Process id -> program name, for all live descendants."""
    found = children_of(ancestor)
    for child in list(found):
        found.update(family(child))
    return found


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
