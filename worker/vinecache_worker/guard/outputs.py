"""What is done to a task's outputs before its last check."""

import contextlib
import os
import shutil
import stat
import subprocess

from vinecache.errors import VinecacheError
from vinecache.service.orders import NOTES, Orders, note_of
from vinecache_worker.guard.unleased import fingerprint_of

_DRAFT = ".vinecache-copy"


def settle(sandbox: str, cache: str, orders: Orders) -> None:
    paths = {name: f"{sandbox}/{name}" for name in orders.outputs}
    if orders.packing and any(map(os.path.isdir, paths.values())):
        script = f'PATH="$PATH:/usr/bin:/bin"; {orders.packing}'
        subprocess.run(["/bin/sh", "-c", script], cwd=sandbox, stdin=subprocess.DEVNULL)
    for path in paths.values() if orders.inputs else ():
        below = (f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names)
        for file in below if os.path.isdir(path) else [path]:
            if _is_link_to_shared(file, cache):
                os.rename(shutil.copy(file, f"{sandbox}/{_DRAFT}"), file)
    if temps := [name for name, is_temp in orders.outputs.items() if is_temp]:
        with open(f"{sandbox}/{NOTES}", "a") as notes:
            for name in temps:
                with contextlib.suppress(OSError, VinecacheError):  # It is missing, or no file.
                    notes.write(note_of(name, fingerprint_of(paths[name])))


def _is_link_to_shared(path: str, cache: str) -> bool:
    """As after `mv in out`. Another task could change such an output until it is fetched."""
    try:
        info = os.lstat(path)
    except OSError:
        return False
    if stat.S_ISLNK(info.st_mode):
        return os.path.isfile(path) and os.path.realpath(path).startswith(f"{cache}/")
    return stat.S_ISREG(info.st_mode) and info.st_nlink > 1
