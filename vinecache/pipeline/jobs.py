"""What every runner is given and gives back."""

import json
from collections.abc import Mapping
from typing import NamedTuple, Protocol

# A step inherits only these, which say where its software lies. Any other variable could change
# its result unseen.
INHERITED = (
    "PATH",
    "HOME",
    "USER",
    "TMPDIR",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "CONDA_PREFIX",
    "VIRTUAL_ENV",
)

# C.UTF-8 has these as C does, but every program would open a file for each as it starts.
_PLAIN = "ADDRESS IDENTIFICATION MEASUREMENT MESSAGES MONETARY NAME PAPER TELEPHONE"
FIXED = {"LANG": "C.UTF-8"} | {f"LC_{category}": "C" for category in _PLAIN.split()}

MISSING_DATA_STATUS = 66  # Of a function that raised MissingData.

# In a job's folder.
WORK = "work"
LOG = "log"
CALL = "call"  # A function step's pickled function and arguments.


class Mount(NamedTuple):
    """A resource's file or folder."""

    path: str
    name: str


class Job(NamedTuple):
    folder: str  # Its inputs are in WORK already. The runner leaves LOG, and the output in WORK.
    step: str
    command: str | None  # None runs CALL.
    variables: Mapping[str, str]
    resources: Mapping[str, Mount]


class Finished(NamedTuple):
    folder: str
    status: int  # Negative for a signal.
    seconds: float


class Runner(Protocol):
    @property
    def capacity(self) -> int:
        """How many jobs it should have at a time."""

    def provide(self, job: Job) -> None:
        """Do what may take long before `start`."""

    def start(self, job: Job) -> None: ...

    def finished(self) -> list[Finished]:
        """Waits for a moment if there are none."""

    def close(self) -> list[Finished]:
        """End all jobs. Gives those that had succeeded."""


def as_variable(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
