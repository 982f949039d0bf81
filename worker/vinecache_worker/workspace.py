"""vine_worker's workspace: private, used by one worker, and free of what earlier ones left."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator

from vinecache.errors import VinecacheError
from vinecache.service.wire import MARKER, TICKET_PREFIX, Entry, Level, Ticket, read_ticket
from vinecache.settings import is_shared, node_dir, private_dir
from vinecache.store.scratch import Scratch, is_abandoned, names_in, remove

_FOLDERS = ("cache", "transfer", "temp", "trash")
_SANDBOXES = ("task", "mini", "libr", "func", "tran")
_TEMPORARY = ("CCTOOLS_TEMP", "_CONDOR_SCRATCH_DIR", "TMPDIR", "TEMP", "TMP")  # TaskVine's order.
_CLAIM = "claim.meta"  # All but cache/ is wiped between managers, and there *.meta is spared.
_PATIENCE_SECONDS = 2  # For a worker to notice that it was told to stop.
_STOPPING_SECONDS = 120  # For one that has noticed, and is cleaning up.


def parse_entry(text: str) -> Entry | None:
    try:
        return Entry.parse(text)
    except VinecacheError:
        return None


def _is_taskvines(name: str) -> bool:
    kind, _, number = name.partition(".")
    return name in _FOLDERS or (kind in _SANDBOXES and number.isdigit())


def _may_be_emptied(folder: str) -> bool:
    real, names = os.path.realpath(folder), names_in(folder)
    holds_node = os.path.commonpath([real, os.path.realpath(node_dir())]) == real
    # Every workspace has a cache. Without one, `temp` or `task.1` is somebody's own.
    is_workspace = "cache" in names and all(map(_is_taskvines, names))
    return (is_workspace or not names) and not holds_node and not is_shared(folder)


def _is_stopping(claim: str) -> bool:
    try:
        return not os.stat(claim).st_mode & 0o200
    except FileNotFoundError:
        return True


class Workspace:
    def __init__(self, path: str) -> None:
        self.path = path
        self.cache = f"{path}/cache"
        self.transfer = f"{path}/transfer"
        self._claims = Scratch(self.cache)

    @classmethod
    def choose(cls, given: str | None) -> "Workspace":
        """vine_worker empties its workspace, so in a folder with other uses we make our own."""
        if given is None:
            folders = filter(None, map(os.environ.get, _TEMPORARY))
            given = next((folder for folder in folders if os.access(folder, os.W_OK)), "/tmp")
        elif cls(given)._rival() or _may_be_emptied(given):
            return cls(os.path.realpath(given))
        return cls(f"{os.path.realpath(given)}/worker-{os.geteuid()}-{os.urandom(6).hex()}")

    def claim(self) -> None:
        start = time.monotonic()
        while rival := self._insist_on_claim():
            patience = _STOPPING_SECONDS if _is_stopping(rival) else _PATIENCE_SECONDS
            if time.monotonic() > start + patience:
                raise VinecacheError(
                    f"{self.path}: another worker uses this workspace; give each its own"
                    f" (if that worker is gone, remove {rival})"
                )
            time.sleep(0.05)
        self._clear(keep=True)

    def show_stopping(self) -> None:
        """So that a successor waits, rather than gives up. A mode needs no room on the disk."""
        with contextlib.suppress(OSError):
            for path in self._own_claims():
                os.chmod(path, 0o400)

    def release(self, keep: bool) -> None:
        """Also for the workspace of a worker that died, unless a new one has moved in."""
        if not os.path.isdir(self.path):
            return
        if not self._own_claims() and self._try_claim():
            return
        self._clear(keep)
        for path in self._own_claims():
            remove(path)
        if not keep:
            with contextlib.suppress(OSError):  # A successor may have moved in already.
                os.rmdir(self.cache)
                os.rmdir(self.path)

    def _insist_on_claim(self) -> str | None:
        for _ in range(2):  # A predecessor may remove each of its two folders under us.
            with contextlib.suppress(FileNotFoundError):
                return self._try_claim()
        return self._try_claim()

    def _try_claim(self) -> str | None:
        """Each claims first and looks second, so two can never both succeed."""
        private_dir(self.path)
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # With the lock, they do not both fail either.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if os.path.islink(self.cache):
                os.unlink(self.cache)
            os.makedirs(self.cache, 0o700, exist_ok=True)
            os.close(os.open(claim := self._claims.new_path(_CLAIM), os.O_CREAT, 0o600))
            if rival := self._rival():
                os.unlink(claim)
            return rival
        finally:
            os.close(descriptor)

    def _all_claims(self) -> list[str]:
        return [path for path, label in self._claims.contents() if label == _CLAIM]

    def _own_claims(self) -> list[str]:
        return list(filter(self._claims.is_own, self._all_claims()))

    def _rival(self) -> str | None:
        others = (path for path in self._all_claims() if not self._claims.is_own(path))
        return next((path for path in others if not is_abandoned(path)), None)

    def _clear(self, keep: bool) -> None:
        """With `keep`, what a stock manager cached at the forever level stays."""
        for name in names_in(self.path):
            if name != "cache" and _is_taskvines(name):
                remove(f"{self.path}/{name}")
        for name in names_in(self.cache):
            path, stem = f"{self.cache}/{name}", name.removesuffix(".meta")
            if name.endswith(_CLAIM):
                if is_abandoned(path):
                    remove(path)
            elif not keep or parse_entry(stem) or stem == MARKER or not self._lasts(stem):
                remove(path)

    def _lasts(self, name: str) -> bool:
        with contextlib.suppress(OSError), open(f"{self.cache}/{name}.meta", "rb") as stream:
            return b"cache_level %d\n" % Level.FOREVER in stream.read(8192)
        return False

    def refresh(self) -> None:
        self._claims.refresh()

    def entries(self) -> Iterator[Entry]:
        return filter(None, map(parse_entry, names_in(self.cache)))

    def announce(self, name: str, size: int) -> None:
        """Have vine_worker tell its next manager about `cache/<name>`."""
        mode = os.lstat(f"{self.cache}/{name}").st_mode
        # Renamed into place, since a .meta that is written there is taken for an arrival.
        with open(draft := f"{self.cache}/draft.meta", "w") as stream:
            stream.write(f"type 1\ncache_level {Level.FOREVER:d}\nmode 0{mode:o}\nsize {size}\n")
            stream.write("mtime 0\ntransfer_time 0\ntransfer_start 0\nsource manager\n")
        os.rename(draft, f"{self.cache}/{name}.meta")

    def distrust(self, entry: Entry) -> None:
        """The entry stays usable now, but vine_worker will drop it rather than reload it."""
        remove(f"{self.cache}/{entry}.meta")

    def ticket(self, session: str | None = None) -> Ticket | None:
        for name in names_in(self.cache):
            if name.startswith(TICKET_PREFIX) and not name.endswith(".meta"):
                with contextlib.suppress(FileNotFoundError):
                    if session in (None, (ticket := read_ticket(f"{self.cache}/{name}")).session):
                        return ticket
        return None
