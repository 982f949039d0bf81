"""The parts of a store on disk."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename
from vinecache.settings import private_dir
from vinecache.store.checkouts import Checkouts
from vinecache.store.objects import SHARDS, Objects
from vinecache.store.records import Records
from vinecache.store.scratch import Scratch, is_abandoned, names_in, remove

FORMAT = "v1"
COLLECTION = "collection"  # A lock.
_PIN = "pin."
_USER = "user"


class Folders:
    def __init__(self, root: str) -> None:
        self.root = root
        self.top = top = f"{root}/{FORMAT}"
        self.scratch = Scratch(f"{top}/work")
        self.objects = Objects(f"{top}/objects", self.scratch)
        self.records = Records(f"{top}/names", self.scratch)
        self.checkouts = Checkouts(f"{top}/checkouts", self.objects)
        self.partials = f"{top}/partial"
        self.locks = f"{top}/locks"

    def prepare(self) -> None:
        """Called before every write, since cleaners of temporary directories remove folders."""
        shards = [f"objects/{shard}" for shard in SHARDS]
        present = set(names_in(self.top)).union(
            f"objects/{shard}" for shard in names_in(self.objects.directory)
        )
        for part in ("work", "names", "checkouts", "partial", "locks", "objects", *shards):
            if part not in present:
                private_dir(self.root)
                os.makedirs(f"{self.top}/{part}", 0o700, exist_ok=True)

    @contextlib.contextmanager
    def pinned(self, name: Cachename) -> Iterator[None]:
        with self.scratch.path(f"{_PIN}{name}") as path:
            with self.locked(COLLECTION):  # One that is under way would not see this pin.
                os.close(os.open(path, os.O_CREAT, 0o600))
            yield

    @contextlib.contextmanager
    def used_by(self, directory: str) -> Iterator[None]:
        """Pin every name that begins the name of an entry of `directory`."""
        self.prepare()
        with self.scratch.path(_USER) as path:
            os.symlink(directory, path)
            yield

    def names_in_use(self) -> set[Cachename]:
        texts = []
        for path, label in self.scratch.contents():
            if label.startswith(_PIN) and not is_abandoned(path):
                texts.append(label.removeprefix(_PIN))
            elif label == _USER and not is_abandoned(path):
                texts += names_in(path)
        names = set()
        for text in texts:
            parts = text.split("-")
            with contextlib.suppress(VinecacheError):
                names.add(Cachename.parse("-".join(parts[: 4 if parts[3:4] == ["x"] else 3])))
        return names

    def sweep_abandoned(self) -> None:
        """Remove what dead processes left, except partial files, which can be resumed."""
        for path, label in self.scratch.contents():
            if is_abandoned(path):
                with contextlib.suppress(OSError):
                    if label.startswith("file-"):
                        os.rename(path, f"{self.partials}/{label}")
                    else:
                        self.scratch.discard(path)
        for key in names_in(self.locks):
            with contextlib.suppress(OSError), open(f"{self.locks}/{key}", "r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(lock.fileno()).st_nlink:
                    os.unlink(lock.name)

    @contextlib.contextmanager
    def locked(self, key: str) -> Iterator[None]:
        """Keeps others from doing the same work meanwhile, where the file system can."""
        path = f"{self.locks}/{key}"
        while True:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                with contextlib.suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                if os.fstat(descriptor).st_nlink:  # Else its last holder has removed it.
                    try:
                        yield
                    finally:
                        remove(path)
                    return
            finally:
                os.close(descriptor)
