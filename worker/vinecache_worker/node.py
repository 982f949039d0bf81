"""The node's folder: the store that all workers share, and a folder for each running worker."""

import contextlib
import os
import shlex
import sys
import time

from vinecache.errors import VinecacheError
from vinecache.service.wire import SCHEME, Level
from vinecache.settings import node_dir, private_dir
from vinecache.store.locations import node_store
from vinecache.store.objects import SEAL_NS, seal
from vinecache.store.scratch import Scratch, is_abandoned, names_in, remove
from vinecache.store.store import Store
from vinecache_worker.guard.desk import Desk
from vinecache_worker.workspace import Workspace

_HOOK = "vinecache-hook"
_CURL = f"""#!/bin/sh
# TaskVine fetches a URL with curl. Our own URLs go to the hook, all others to the real curl.
case "$#:${{6-}}" in 6:{SCHEME}*) exec %s deliver "$6" "$5" ;; esac
set -f
IFS=:
for folder in $PATH; do
    [ -e "$folder/{_HOOK}" ] && continue
    [ -f "$folder/curl" ] && [ -x "$folder/curl" ] && exec "$folder/curl" "$@"
done
echo "curl: not found" >&2
exit 127
"""


def _runs() -> Scratch:
    return Scratch(f"{node_dir()}/runs-v1")


class Run:
    """What one worker owns on its node. It is removed at exit, or by whoever finds it abandoned."""

    def __init__(self, workspace: Workspace, keep_workspace: bool) -> None:
        self.workspace = workspace
        self._keep_workspace = keep_workspace
        self._node = node_store()
        self.path = _runs().new_path("run")
        self.bin = f"{self.path}/bin"
        self.hook = f"{self.bin}/{_HOOK}"
        self.desk = Desk(f"{self.path}/guard")
        self.stores = {Level.FOREVER: self._node}
        for level in (Level.WORKER, Level.WORKFLOW):
            self.stores[level] = Store(f"{self.path}/{level.name.lower()}", self._node.space.limit)

    def create(self) -> None:
        if ":" in self.bin:
            raise _unusable("PATH cannot hold a colon")
        try:
            self._write_scripts()
        except OSError as error:
            cause = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
            raise _unusable(f"cannot be written to ({cause})") from None
        if not os.access(self.hook, os.X_OK):
            raise _unusable("is mounted noexec")

    def _write_scripts(self) -> None:
        private_dir(node_dir())
        os.makedirs(self.bin, 0o700)
        os.symlink(self.workspace.path, _workspace_link(self.path, self._keep_workspace))
        client = os.path.join(os.path.dirname(__file__), "hook.py")
        command = shlex.join([sys.executable, "-IS", client, self.path])
        scripts = {_HOOK: f'#!/bin/sh\nexec {command} "$@"\n', "curl": _CURL % command}
        scripts[f"{_HOOK}.sh"] = self.desk.create()
        for name, text in scripts.items():
            with open(f"{self.bin}/{name}", "wb") as stream:
                stream.write(os.fsencode(text))
            seal(f"{self.bin}/{name}", executable=True)  # Minitasks copy the hook's mtime.

    def empty_workflow_area(self) -> str:
        """Gives a path to remove, which may take long."""
        doomed = _runs().new_path("trash")
        with contextlib.suppress(FileNotFoundError):
            os.rename(self.stores[Level.WORKFLOW].root, doomed)
        return doomed

    def refresh(self) -> None:
        """Show cleaners of temporary directories, and other containers, that this is in use."""
        now = time.time_ns()
        for folder in (self.bin, self.desk.folder):
            for path in (self.path, folder, *(f"{folder}/{name}" for name in names_in(folder))):
                with contextlib.suppress(FileNotFoundError):
                    os.utime(path, ns=(now, SEAL_NS if path == self.hook else now))
        self.workspace.refresh()
        self._node.folders.scratch.refresh()

    def remove(self) -> None:
        with contextlib.suppress(PermissionError):  # It would hide why `create` failed.
            for path, _ in _runs().contents():
                if _runs().is_own(path):
                    remove(path)


def _unusable(cause: str) -> VinecacheError:
    return VinecacheError(f"{node_dir()}: {cause}; set VINECACHE_NODE_DIR to another folder")


def _workspace_link(run: str, keep: bool) -> str:
    return f"{run}/{'kept-workspace' if keep else 'workspace'}"


def clear_abandoned_runs() -> None:
    runs = _runs()
    for path, _ in runs.contents():
        if is_abandoned(path):
            for keep in (False, True):
                with contextlib.suppress(OSError, VinecacheError):
                    Workspace(os.readlink(_workspace_link(path, keep))).release(keep)
            runs.discard(path)
    node_store().folders.sweep_abandoned()
