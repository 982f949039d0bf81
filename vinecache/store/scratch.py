"""Unfinished work. Every path names its process, so that others can tell when it was abandoned."""

import contextlib
import os
import stat
import time
import zlib
from collections.abc import Iterator
from functools import cache

# Whether a process on another host or in another container lives cannot be seen from here.
FOREIGN_SECONDS = 24 * 3600


@cache
def _realm() -> tuple[str, str, str]:
    """This host, its boot, and the namespace within which process ids mean something."""
    with open("/proc/sys/kernel/random/boot_id") as stream:
        boot = stream.read(8)
    host = zlib.crc32(os.fsencode(os.uname().nodename))
    return f"{host:x}", boot, f"{os.stat('/proc/self/ns/pid').st_ino:x}"


def process_fields(pid: int | str) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on; none if there is no such process."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stream:
            return stream.read().rpartition(b")")[2].split()
    except OSError:
        return []


def _birth(pid: int | str) -> str | None:
    fields = process_fields(pid)
    return fields[19].decode() if fields and fields[0] != b"Z" else None


@cache
def _owner(pid: int) -> str:
    return "-".join([*_realm(), str(pid), str(_birth(pid))])


def is_abandoned(path: str) -> bool:
    owner = os.path.basename(path).partition(".")[0].split("-")
    if len(owner) == 5:
        host, boot, namespace, pid, birth = owner
        if (boot, namespace) == _realm()[1:]:
            return _birth(pid) != birth
        if host == _realm()[0] and boot != _realm()[1]:
            return True
    try:
        return time.time() - os.lstat(path).st_ctime > FOREIGN_SECONDS
    except FileNotFoundError:
        return False


def names_in(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove(path: str | bytes) -> None:
    """Remove whatever is there, even directories that a task made read-only. Follows no link."""
    pending = [os.fsencode(path)]
    directories = []
    while pending:
        current = pending.pop()
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            mode = os.lstat(current).st_mode
            if not stat.S_ISDIR(mode):
                os.unlink(current)
                continue
            if mode & 0o700 != 0o700:
                os.chmod(current, 0o700)
            directories.append(current)
            for entry in list(os.scandir(current)):
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                else:
                    os.unlink(entry.path)
    for directory in reversed(directories):
        with contextlib.suppress(FileNotFoundError):
            os.rmdir(directory)


class Scratch:
    """A folder of paths called `<owner>.<random>.<label>`."""

    def __init__(self, directory: str) -> None:
        self.directory = directory

    def new_path(self, label: str = "tmp") -> str:
        return f"{self.directory}/{_owner(os.getpid())}.{os.urandom(6).hex()}.{label}"

    def is_own(self, path: str) -> bool:
        return path.startswith(f"{self.directory}/{_owner(os.getpid())}.")

    def refresh(self) -> None:
        """Show processes that cannot see this one that its paths are not abandoned."""
        for path, _ in self.contents():
            if self.is_own(path):
                os.utime(path, follow_symlinks=False)

    @contextlib.contextmanager
    def path(self, label: str = "tmp") -> Iterator[str]:
        """A free path. Whatever is still there at the end is removed."""
        path = self.new_path(label)
        try:
            yield path
        finally:
            remove(path)

    def contents(self) -> Iterator[tuple[str, str]]:
        """Each path with its label."""
        for name in names_in(self.directory):
            yield f"{self.directory}/{name}", name.split(".", 2)[-1]

    def discard(self, path: str) -> None:
        """Remove a directory so that nobody ever sees a part of it under its name."""
        with self.path() as doomed, contextlib.suppress(FileNotFoundError):
            os.rename(path, doomed)
