"""What every runner is given and gives back, and the private copies that steps work on."""

import contextlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from vinecache.errors import ChangedError
from vinecache.naming.files import hash_file
from vinecache.naming.names import Cachename
from vinecache.naming.scan import scan_tree
from vinecache.pipeline.hashes import ALGORITHM
from vinecache.settings import StrPath
from vinecache.store import scratch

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
FIXED = {"LANG": "C.UTF-8"}

MISSING_DATA_STATUS = 66  # Of a function that raised MissingData.

_FOLDER_LABEL = "vinecache-pipeline"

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


def copy_checked(content: bytes | StrPath, destination: str, name: str) -> None:
    """It is the copy that is checked, so a step reads exactly the bytes of that name."""
    expected = Cachename.parse(name)
    try:
        if isinstance(content, bytes):
            with open(destination, "wb") as stream:
                stream.write(content)
        elif expected.kind == "dir":
            shutil.copytree(content, destination, symlinks=True)
        else:
            shutil.copyfile(content, destination)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        raise ChangedError from error
    if expected.kind == "dir":
        _unlock(destination)
        found = scan_tree(destination, ALGORITHM).name.hex
    else:
        found = hash_file(destination, ALGORITHM)[0].hex()
        if expected.executable:
            os.chmod(destination, 0o755)
    if found != expected.hex:
        raise ChangedError


def everything_in(path: str) -> list[str]:
    """The path itself and all below it."""
    walk = os.walk(path)
    return [path] + [f"{top}/{name}" for top, folders, files in walk for name in folders + files]


def _unlock(path: str) -> None:
    mode = os.lstat(path).st_mode
    if stat.S_ISDIR(mode):
        os.chmod(path, mode | 0o700)
        for name in os.listdir(path):
            _unlock(f"{path}/{name}")
    elif stat.S_ISREG(mode) and os.lstat(path).st_nlink == 1:
        os.chmod(path, mode | 0o600)


def new_folder() -> str:
    """For one run's jobs. Its name tells other runs whose it is."""
    folder = scratch.Scratch(tempfile.gettempdir()).new_path(_FOLDER_LABEL)
    os.mkdir(folder, 0o700)
    return folder


def clear_abandoned() -> None:
    """The folders of this user's runs that were killed."""
    with contextlib.suppress(OSError):
        for path, label in scratch.Scratch(tempfile.gettempdir()).contents():
            ours = label == _FOLDER_LABEL and os.lstat(path).st_uid == os.geteuid()
            if ours and scratch.is_abandoned(path):
                remove(path)


def remove(folder: str) -> None:
    with contextlib.suppress(OSError):  # A step may have left a process that still writes there.
        scratch.remove(folder)
