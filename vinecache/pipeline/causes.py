"""Why a job failed, with the remedy where it is a common slip."""

import contextlib
import os
import re
import signal

from vinecache.memo.changes import some
from vinecache.pipeline.model import OUTPUT
from vinecache.pipeline.plan import Node
from vinecache.pipeline.shell import CUT_SHORT

_ALLOW_CUT = (
    "a pipe was cut short, as by head; "
    f"to allow that, write: {{ sort big || [ $? = {CUT_SHORT} ]; }} | head"
)
_ALLOW_NO_MATCH = "if grep may find nothing, write: { grep ... || [ $? = 1 ]; }"
_CANNOT_EXECUTE = (126, 127)


def of_exit(node: Node, status: int, said: str) -> str:
    """`said` is the last line of the log."""
    if status < 0:
        return f"killed: {signal.strsignal(-status)}" + (said and f": {said}")
    if not isinstance(node.step.task, str):
        return said or "its process ended"
    hint = _hint(node, node.step.task, status, said)
    return f"exit status {status}" + (said and f": {said}") + (hint and f"; {hint}")


def of_no_output(node: Node, work: str, said: str) -> str:
    cause = f"it wrote no file or directory called {OUTPUT}"
    with contextlib.suppress(OSError):
        if others := sorted(set(os.listdir(work)).difference(_inputs(node))):
            cause += f", only {some(others)}"
    return cause + (said and f": {said}")


def _hint(node: Node, command: str, status: int, said: str) -> str:
    if status == CUT_SHORT:
        return _ALLOW_CUT
    if status == 1 and not said and re.search(r"grep .*[^|]\|[^|]", command):
        return _ALLOW_NO_MATCH
    if status in _CANNOT_EXECUTE:
        for name, mount in node.mounts.items():
            with contextlib.suppress(OSError), open(mount.path, "rb") as stream:
                if re.match(rb"#!.*\r\n", stream.readline(256)):
                    return f"{name} has Windows line endings, which dos2unix removes"
    if re.search("No such file|can(no|')t open", said) and _inputs(node):
        return f"its inputs are called {some(_inputs(node))}"
    return ""


def _inputs(node: Node) -> list[str]:
    return sorted({*node.step.parents, *node.mounts})
