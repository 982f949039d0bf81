"""What is done to a task's outputs before its last check."""

import contextlib
import os
import shutil
import stat
import subprocess
from collections.abc import Iterable, Iterator

from vinecache.service.orders import NOTES, Fingerprint, Orders, note_of
from vinecache_worker.guard.modes import RIGHTS, rights

DRAFT = ".vinecache-copy"


def run_script(script: str, sandbox: str) -> None:
    if subprocess.run(["/bin/sh", "-s"], cwd=sandbox, input=os.fsencode(script)).returncode:
        raise OSError(f"{sandbox}: a script failed")


def settle(sandbox: str, cache: str, orders: Orders) -> None:
    paths = {name: f"{sandbox}/{name}" for name in orders.outputs}
    if orders.packing and any(map(os.path.isdir, paths.values())):
        run_script(orders.packing, sandbox)
    for file in _links_to_shared(sandbox, cache, paths.values()):
        os.rename(shutil.copy(file, f"{sandbox}/{DRAFT}"), file)
    if temps := [name for name, is_temp in orders.outputs.items() if is_temp]:
        with open(f"{sandbox}/{NOTES}", "a") as notes:
            for name in temps:
                with contextlib.suppress(OSError):  # It is missing.
                    mode = os.lstat(paths[name]).st_mode
                    if stat.S_ISREG(mode) and rights(mode) in RIGHTS:
                        with open(paths[name], "rb", buffering=0) as stream:
                            fingerprint = Fingerprint.of(stream, bool(mode & stat.S_IXUSR))
                        notes.write(note_of(name, fingerprint))


def _links_to_shared(sandbox: str, cache: str, outputs: Iterable[str]) -> list[str]:
    """As after `mv in out`. Another task could change such an output until it is fetched."""
    symbolic: set[str] = set()
    hard: dict[tuple[int, int], set[str]] = {}  # By inode and its number of links.
    for path in _files_in(sandbox, outputs):
        with contextlib.suppress(OSError):
            info = os.lstat(path)
            if stat.S_ISREG(info.st_mode) and info.st_nlink > 1:
                hard.setdefault((info.st_ino, info.st_nlink), set()).add(path)
            elif stat.S_ISLNK(info.st_mode) and os.readlink(path).startswith(f"{cache}/"):
                symbolic.update([path] if os.path.isfile(path) else [])
    shared = (paths for (_, links), paths in hard.items() if len(paths) < links)
    return list(symbolic.union(*shared))


def _files_in(sandbox: str, outputs: Iterable[str]) -> Iterator[str]:
    """What lies behind a link to a directory is not the task's to replace."""
    for output in map(os.path.normpath, outputs):
        parent = os.path.dirname(output)
        if os.path.realpath(parent) == parent and f"{output}/".startswith(f"{sandbox}/"):
            yield output
            for folder, _, names in () if os.path.islink(output) else os.walk(output):
                yield from (f"{folder}/{name}" for name in names)
