"""`vine_worker`'s command line. Only the few options that concern us are taken out of it."""

import os
import re
import sys
from typing import NamedTuple

from vinecache.errors import VinecacheError

_SHORT_WITH_VALUE = "CdtopMNPwibzAOs"
_FLAGS = ("advertise", "single-shot", "keep-workspace", "help", "version", "parent-death", "ssl")
_WITH_VALUE = (
    *("catalog", "debug", "debug-file", "debug-rotate-max", "manager-name", "master-name"),
    *("password", "timeout", "idle-timeout", "connect-timeout", "tcp-window-size", "min-backoff"),
    *("max-backoff", "disk-threshold", "memory-threshold", "arch", "os", "workdir", "workspace"),
    *("bandwidth", "cores", "memory", "disk", "disk-percent", "gpus", "wall-time", "feature"),
    *("connection-mode", "tls-sni", "from-factory", "transfer-port", "max-transfer-procs"),
    *("contact-hostport", "task-wrapper"),
)
_SPELLINGS = {"-s": "--workspace", "--workdir": "--workspace", "-h": "--help", "-v": "--version"}
_NAMING = ("--manager-name", "--master-name")
_OURS = ("--workspace", "--keep-workspace", "--parent-death", "--disk", "--help", "--version")


class Invocation(NamedTuple):
    passed_on: list[str]
    binary: str | None  # As a factory gives it to its wrapper.
    workspace: str | None
    keep_workspace: bool
    parent_death: bool
    disk: int | None  # MiB, from --disk or $DISK. It is not in `passed_on`.
    asks_for: str | None  # --help or --version.

    def find_binary(self) -> str:
        """The real vine_worker. A factory may have copied this program under that name."""
        folders = [*os.get_exec_path(), os.path.dirname(sys.executable)]
        given = [self.binary] if self.binary and "/" in self.binary else []
        for path in [*given, *(os.path.join(folder, "vine_worker") for folder in folders)]:
            if os.path.isfile(path) and os.access(path, os.X_OK):
                with open(path, "rb") as stream:
                    head = stream.read(4096)
                if not (head.startswith(b"#!") and b"vinecache" in head and b"worker" in head):
                    return os.path.abspath(path)
        raise VinecacheError(
            "vine_worker is neither on PATH nor beside this Python;"
            " get it with `conda install -c conda-forge ndcctools`"
        )


def parse(arguments: list[str]) -> Invocation:
    """Unknown options are passed on: they may be a later vine_worker's, which can judge them."""
    pending = arguments[::-1]
    wraps = pending and os.path.basename(pending[-1]) == "vine_worker"
    binary = pending.pop() if wraps else None
    passed_on: list[str] = []
    taken: dict[str, str] = {}
    addresses, by_name = [], False
    while pending and (argument := pending.pop()) != "--":
        if argument.startswith("-a") and len(argument) > 2:  # The one flag that can be bundled.
            pending += [f"-{argument[2:]}", "-a"]
            continue
        option, value, needs_value = _split(argument)
        words = [argument]
        by_name |= argument.startswith(("-M", "-N")) or option in _NAMING
        addresses += [] if argument.startswith("-") else words
        if needs_value and value is None:
            if not pending:
                raise VinecacheError(f"{argument} needs a value")
            words.append(value := pending.pop())
        if option in _OURS:
            taken[option] = value or ""
        elif option == "--task-wrapper":
            passed_on += [option, _around_a_shell(value or "")]
        else:
            passed_on += words
    if pending:
        passed_on += ["--", *pending[::-1]]
    elif len(addresses) == 1 and ":" not in addresses[0] and not by_name:
        raise VinecacheError(f"{addresses[0]}: the manager's address needs a host and a port")
    if "--keep-workspace" in taken and not taken.get("--workspace"):
        raise VinecacheError("--keep-workspace needs --workspace")
    return Invocation(
        passed_on,
        binary,
        taken.get("--workspace") or None,
        "--keep-workspace" in taken,
        "--parent-death" in taken,
        _mebibytes(taken.get("--disk", os.environ.get("DISK", ""))),
        next((o for o in ("--help", "--version") if o in taken), None if arguments else "--help"),
    )


def _around_a_shell(wrapper: str) -> str:
    """TaskVine pastes a command for `{}` and quotes it for `[]`. A guarded one is a script."""
    whole = re.sub(r"(?<!\S)\{\}(?![^\s;])", "/bin/sh -c []", wrapper, count=1)
    if "{}" in whole:
        raise VinecacheError(
            f"--task-wrapper {wrapper}: {{}} needs to be a word of its own;"
            " [] gives the command in quotes"
        )
    return whole


def _mebibytes(text: str) -> int | None:
    """As vine_worker reads it: the leading digits. None of them, or zero, is the whole disk."""
    match = re.match(r"\s*\+?([0-9]{1,18})", text)
    return (int(match[1]) or None) if match else None


def _split(argument: str) -> tuple[str | None, str | None, bool]:
    """The option's usual spelling, a value that is attached to it, and whether it takes one."""
    if argument.startswith("--"):
        name, equals, value = argument[2:].partition("=")
        known = _FLAGS + _WITH_VALUE
        matches = [name] if name in known else [full for full in known if full.startswith(name)]
        if len(matches) == 1:
            option = f"--{matches[0]}"
            return (
                _SPELLINGS.get(option, option),
                value if equals else None,
                option[2:] not in _FLAGS,
            )
    elif argument.startswith("-") and len(argument) > 1:
        return _SPELLINGS.get(argument[:2]), argument[2:] or None, argument[1] in _SHORT_WITH_VALUE
    return None, None, False
