"""Getting outputs back. Each arrives at a private path, and then moves into place whole."""

import logging
import os
import shutil
import stat
from typing import NamedTuple

from ndcctools.taskvine import cvine

from vinecache.errors import VinecacheError
from vinecache.naming.names import one_off_name
from vinecache.service.orders import NOTES, Fingerprint, fingerprints_in
from vinecache.service.wire import Level
from vinecache.taskvine import scripts
from vinecache.taskvine.file import BufferFile, PathFile, TempFile, remove_path
from vinecache.taskvine.leftovers import Leftovers, entries_of, found_in
from vinecache.taskvine.native import NativeFile, NativeTask
from vinecache.taskvine.plan import Mount, ancestors
from vinecache.taskvine.unpacking import unpack

log = logging.getLogger("vinecache")


class Landing(NamedTuple):
    mount: Mount | None  # None: the notes, on temps.
    native: NativeFile
    path: str = ""  # Where it arrives. A temp stays on its worker.
    position: int = -1  # The number by which the notes say that it was packed.


class Outputs:
    def __init__(self, manager: int, staging: str) -> None:
        self._manager = manager
        self._staging = staging
        self._device = os.stat(staging).st_dev
        self._stamp = one_off_name()
        self._leftovers: dict[str, Leftovers] = {}
        self.peer_transfers = True

    def attach(
        self, task: NativeTask, mounts: list[Mount], script: scripts.Script
    ) -> tuple[Landing, ...]:
        """Add the outputs to the task, and have its script pack those that are directories."""
        landings, packable = [], []
        noted = any(isinstance(mount.file, TempFile) for mount in mounts)
        folders = {folder for mount in mounts for folder in ancestors(mount.name)} | {"."}
        for mount in mounts:
            file, position = mount.file, -1
            may_be_tree = not (file.internal or isinstance(file, BufferFile))
            watched = mount.flags & cvine.VINE_WATCH
            if may_be_tree and not watched and mount.name not in folders:
                if mount.name not in packable:
                    packable.append(mount.name)
                position = packable.index(mount.name)
            landings.append(self._landing(mount, position))
            task.add_output(landings[-1].native, mount.name, mount.flags)
        if noted:
            path = f"{self._staging}/{one_off_name()}"
            landings.append(Landing(None, _arriving(path, Level.TASK), path))
            task.add_output(landings[-1].native, NOTES)
        if packable:
            script.after.append(scripts.pack_outputs(packable, self._stamp, noted))
        elif noted:
            script.after.append(f": > {NOTES}")
        return tuple(landings)

    def _landing(self, mount: Mount, position: int) -> Landing:
        file = mount.file
        if isinstance(file, TempFile):
            kind, source, flags = cvine.VINE_TEMP, "temp", 0
            if not self.peer_transfers:  # Then it can reach another worker only through us.
                kind, source = cvine.VINE_FILE, f"{self._staging}/{one_off_name()}"
                flags = cvine.VINE_UNLINK_WHEN_DONE
            native = NativeFile(kind, source, one_off_name(), Level.WORKFLOW, flags=flags)
            native.declare(self._manager)
            return Landing(mount, native, position=position)
        path = self.arrival(mount)
        level = min(file.level, Level.WORKFLOW) if isinstance(file, PathFile) else Level.TASK
        return Landing(mount, _arriving(path, level), path, position)

    def arrival(self, mount: Mount) -> str:
        """A path from which the output can move into place by renaming."""
        file = mount.file
        folder = self._staging
        if isinstance(file, PathFile):
            if file.internal or mount.flags & cvine.VINE_WATCH or is_device(file.path):
                return file.path
            nearest = next(path for path in ancestors(file.place) if os.path.isdir(path))
            if os.stat(nearest).st_dev != self._device and os.access(nearest, os.W_OK):
                folder = nearest
        return f"{folder}/.{one_off_name()}"

    def arrived(self, landing: Landing) -> bool:
        if not landing.path:
            return bool(landing.native.size) or landing.native.replicas(self._manager) != 0
        self._unpack(landing)
        return os.path.exists(landing.path)

    def _unpack(self, landing: Landing) -> None:
        """If the output is a packed directory, turn it back into one."""
        if landing.position < 0 or not os.path.isfile(landing.path):
            return
        stamp = f"{self._stamp}\n".encode()
        with open(landing.path, "rb") as stream:
            if stream.read(len(stamp)) != stamp:
                return
            os.unlink(landing.path)
            unpack(stream, landing.path)

    def notes(self, landings: tuple[Landing, ...]) -> tuple[set[int], dict[str, Fingerprint]]:
        """The positions of the outputs that were packed, and the fingerprints of temps."""
        words = []
        if landings and not landings[-1].mount and os.path.exists(landings[-1].path):
            with open(landings[-1].path) as stream:
                words = stream.read().split()
        return {int(word) for word in words if word.isdigit()}, fingerprints_in(words)

    def place(self, arrived: str, file: BufferFile | PathFile) -> None:
        """Move an output to where the user declared it."""
        if isinstance(file, BufferFile):
            with open(arrived, "rb") as stream:
                file.fill(stream.read())
            os.unlink(arrived)
            return
        file.size = 0
        if arrived == file.path:
            return
        target = (
            os.path.realpath(file.path) if os.path.islink(file.place) else file.path.rstrip("/")
        )
        mode = os.stat(arrived).st_mode
        if not mode & stat.S_IWUSR:  # As a copy of a read-only input is.
            os.chmod(arrived, mode | stat.S_IWUSR)
        if stat.S_ISDIR(mode):
            self._note_leftovers(arrived, target, file)
        if stat.S_ISDIR(mode) and os.path.isdir(target):
            _merge(arrived, target)
        else:
            _move(arrived, target)

    def _note_leftovers(self, arrived: str, target: str, file: PathFile) -> None:
        first = file.place not in self._leftovers
        if first:
            self._leftovers[file.place] = found_in(target) if os.path.isdir(target) else {}
        left = file.leftovers = self._leftovers[file.place]
        for path, _ in entries_of(os.fsencode(arrived)) if left else ():
            left.pop(path, None)
        if first and left:
            log.warning(
                "%s: holds %d entries, such as %r, that its task did not produce; they stay there",
                *(file.label, len(left), os.fsdecode(min(left))),
            )

    def discard(self, landings: tuple[Landing, ...], kept: set[NativeFile]) -> None:
        """Remove whatever did not move into place."""
        for mount, native, path, _ in landings:
            if native in kept:
                continue
            if not path:
                native.undeclare(self._manager)
            elif not (mount and isinstance(mount.file, PathFile) and mount.file.path == path):
                remove_path(path)


def _arriving(path: str, level: Level) -> NativeFile:
    return NativeFile(cvine.VINE_FILE, path, one_off_name(), level, flags=cvine.VINE_PEER_NOSHARE)


def is_device(path: str) -> bool:
    """Such as /dev/null or a pipe: written to, never replaced."""
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) or path.startswith(
        ("/dev/std", "/dev/fd/")
    )


def _move(source: str, target: str) -> None:
    if os.path.isdir(target) and not os.path.islink(target):
        raise VinecacheError(f"{target}: is a directory, but the task's output is a file")
    try:
        os.replace(source, target)
    except OSError:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.islink(target) or (os.path.isdir(source) and os.path.lexists(target)):
            os.unlink(target)
        shutil.move(source, target)


def _merge(source: str, target: str) -> None:
    for entry in list(os.scandir(source)):
        inside = os.path.join(target, entry.name)
        both_folders = entry.is_dir(follow_symlinks=False) and os.path.isdir(inside)
        if both_folders and not os.path.islink(inside):
            _merge(entry.path, inside)
        else:
            _move(entry.path, inside)
    os.rmdir(source)
