"""Reading what a step printed."""

import os
import re

TAIL = 16 << 10

_BLOCK = 1 << 20
_LONGEST_COMPLAINT = 500

# The first may also come from a script that a step calls. In a function, bash has other names.
_COMPLAINT = re.compile(
    rb": Argument list too long$|"
    rb"(?<!\.)(bash|environment|main): (-c: |eval: |command substitution: )?line \d+: "
    rb"(.{0,400}(: command not found|: unbound variable|: bad substitution|"
    rb'\(error token is ".{0,80}"\))|syntax error.{0,80}|unexpected EOF.{0,80})$',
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
    """The line in which bash says that it could not run a part of the command, if any.

    No exit status shows that in `if a` or `a && b; c`, and -e goes on after an arithmetic error.
    """
    text = b""
    with open(path, "rb") as stream:
        while block := stream.read(_BLOCK):
            text = text[-_LONGEST_COMPLAINT:] + block
            if found := _COMPLAINT.search(text):
                line = text[: found.end()].rpartition(b"\n")[2]
                return line[-_LONGEST_COMPLAINT:].decode(errors="replace")
    return ""
