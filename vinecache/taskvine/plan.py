"""What was added to a task. TaskVine cannot give this back, and it is not told until release."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ndcctools.taskvine import cvine

from vinecache.taskvine.file import File, PathFile, Unlinker

CONTEXT_PREFIX = "__vine_env_"
SNAPSHOT = "cctools-monitorevents.json"  # Where the resource monitor looks.


class Mount(NamedTuple):
    file: File
    name: str
    flags: int = 0
    guard: Unlinker | None = None


def mount(file: File, name: str, flags: int = 0) -> Mount:
    if not isinstance(file, File):
        raise TypeError(f"{file!r} was not declared by a vinecache.taskvine manager")
    if not isinstance(name, str):
        raise TypeError(f"remote_name {name} is not a str")
    if not name or name.startswith("/") or "\0" in name:
        raise ValueError(f"invalid file description: {name!r} is not a path inside the sandbox")
    guard = Unlinker.find(file.place) if isinstance(file, PathFile) else None
    return Mount(file, os.path.normpath(name), flags, guard)


def ancestors(path: str) -> Iterator[str]:
    """Of a normalised path, nearest first."""
    while "/" in path and path != "/":
        yield (path := path.rpartition("/")[0] or "/")


class Plan:
    __slots__ = ("command", "contexts", "environment", "features", "inputs", "outputs")

    def __init__(self, command: str = "") -> None:
        self.command = command
        self.inputs: list[Mount] = []
        self.outputs: list[Mount] = []
        self.environment: dict[str, str | None] = {}
        self.features: list[str] = []
        self.contexts = 0

    def add_context(self, file: File) -> None:
        name = f"{CONTEXT_PREFIX}{self.contexts}"
        self.inputs.append(mount(file, name, cvine.VINE_MOUNT_SYMLINK))
        self.contexts += 1

    def set_variable(self, name: str, value: str | None) -> None:
        if value is not None or "=" in name:
            # The worker splits at the first "=", wherever it came from.
            name, _, value = (name if value is None else f"{name}={value}").partition("=")
        self.environment[name] = value

    def in_contexts(self) -> str:
        """The command as it runs: the context added last is the outermost."""
        entries = (f"{CONTEXT_PREFIX}{n}/bin/run_in_env " for n in reversed(range(self.contexts)))
        return "".join(entries) + self.command

    def copy(self) -> "Plan":
        twin = Plan(self.command)
        twin.inputs, twin.outputs = list(self.inputs), list(self.outputs)
        twin.environment, twin.features = dict(self.environment), list(self.features)
        twin.contexts = self.contexts
        return twin
