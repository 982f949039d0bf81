"""Reading what a step printed."""

import os
import re

TAIL = 16 << 10

_BLOCK = 1 << 20
_LONGEST_COMPLAINT = 500

# In the words of dash, bash and busybox. The first may also come from a script that a step calls.
_COMPLAINT = re.compile(
    rb": Argument list too long$|/bin/sh: .{0,400}"
    rb"(not found|parameter not set|unbound variable|No such file( or directory)?|no such file"
    rb"|Permission denied)$",
    re.MULTILINE,
)


def tail(path: str) -> str:
    try:
        with open(path, "rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - TAIL))
            return stream.read().decode(errors="replace")
    except FileNotFoundError:
        return ""


def shell_complaint(path: str) -> str:
    """The line in which the shell says that it could not start a part of the command, if any.

    In `a | b` and `a; b` the exit status does not show that, and not every sh has `pipefail`.
    """
    text = b""
    with open(path, "rb") as stream:
        while block := stream.read(_BLOCK):
            text = text[-_LONGEST_COMPLAINT:] + block
            if found := _COMPLAINT.search(text):
                line = text[: found.end()].rpartition(b"\n")[2]
                return line[-_LONGEST_COMPLAINT:].decode(errors="replace")
    return ""
