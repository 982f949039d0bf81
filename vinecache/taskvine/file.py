"""What `declare_*` returns. A handle says where content is; it is named when a task needs it."""

import contextlib
import io
import os
import weakref
from collections.abc import Callable, Hashable
from typing import IO, TYPE_CHECKING, Any, ClassVar

import ndcctools.taskvine as stock
from ndcctools.taskvine import cvine

from vinecache.naming.names import Cachename, Unnameable
from vinecache.service.orders import Fingerprint
from vinecache.service.wire import Level
from vinecache.store.scratch import remove

if TYPE_CHECKING:
    from vinecache.naming.origins.origin import Origin
    from vinecache.taskvine.job import Job
    from vinecache.taskvine.native import NativeFile
    from vinecache.taskvine.plan import Plan


Signature = tuple[int, int, int, int]


def signature(info: os.stat_result) -> Signature:
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def signature_at(path: str) -> Signature | None:
    try:
        return signature(os.stat(path))
    except OSError:
        return None


def remove_path(path: str) -> None:
    """For clearing up, where a failure is no reason to stop."""
    with contextlib.suppress(OSError):
        remove(path)


class Unlinker:
    """Deletes a staged or `unlink_when_done` path, once no declaration or task refers to it."""

    _by_path: ClassVar["weakref.WeakValueDictionary[str, Unlinker]"] = weakref.WeakValueDictionary()

    def __init__(self, path: str) -> None:
        self.path = path
        weakref.finalize(self, self._unlink, path, os.getpid())
        self._by_path[path] = self

    @classmethod
    def find(cls, path: str) -> "Unlinker | None":
        return cls._by_path.get(path)

    @staticmethod
    def _unlink(path: str, owner: int) -> None:
        if os.getpid() == owner:
            remove_path(path)


class File(stock.File):
    """A declared input or output."""

    kind: int
    place: Hashable  # Equal for two declarations of one path.
    mode: int | None = None
    users = 0  # Submitted tasks, and minitasks in use, that read it.
    internal = False  # Made by a Python task for its own function, arguments or result.
    undeclared = False
    first_producer = 0  # The number of the first task to have it as an output.
    # Why its last producer left nothing, and the signature of what lay at its path then.
    unmade: tuple[str, Signature | None] | None = None
    size = 0

    def __init__(self, level: Level, shareable: bool) -> None:
        self.level = level
        self.shareable = shareable
        self.place = object()

    @property
    def _file(self) -> Any:
        raise TypeError(
            "this file was declared by vinecache: create the task with vinecache.taskvine too"
        )

    @property
    def label(self) -> str:
        """How messages refer to it."""
        return self.source()

    def source(self) -> str:
        raise NotImplementedError

    def type(self) -> int:
        return self.kind

    def set_mode(self, mode: int) -> None:
        """Only the owner's executable bit reaches a task: nothing else is part of a name."""
        self.mode = mode

    def executable(self, default: bool) -> bool:
        return default if self.mode is None else bool(self.mode & 0o100)

    def contents(self, unserializer: Callable[[IO[bytes]], Any] | None = None) -> Any:
        with self._open() as stream:
            return unserializer(stream) if unserializer else stream.read()

    def _open(self) -> IO[bytes]:
        raise ValueError("File does not have local contents", self.kind)

    def __len__(self) -> int:
        return self.size


class PathFile(File):
    kind = cvine.VINE_FILE
    place: str
    # Entries of an output directory that were there before, and that no task has produced.
    leftovers: dict[bytes, Signature] | None = None
    # The name under which a worker still holds it, after producing it.
    replica: str | None = None

    def __init__(self, given: str, level: Level, shareable: bool) -> None:
        super().__init__(level, shareable)
        self._given = given
        self.path = given if given.startswith("/") else os.path.join(os.getcwd(), given)
        above, step, below = f"{self.path}/".rpartition("/../")
        # After a link, ".." is not the folder that the text suggests.
        place = f"{os.path.realpath(above + step)}/{below}" if step else self.path
        self.place = os.path.normpath(place).replace("//", "/")

    def source(self) -> str:
        return self._given

    def _open(self) -> IO[bytes]:
        return open(self.path, "rb")

    def __len__(self) -> int:
        try:
            return self.size or os.stat(self.path).st_size
        except OSError:
            return 0


class BufferFile(File):
    kind = cvine.VINE_BUFFER

    def __init__(self, data: bytes | None, level: Level, shareable: bool) -> None:
        super().__init__(level, shareable)
        self.fill(data)

    def fill(self, data: bytes | None) -> None:
        self.data = data
        self.size = len(data or b"")
        self.name: Cachename | None = None

    def source(self) -> str:
        return "buffer"

    def _open(self) -> IO[bytes]:
        return io.BytesIO(self.data or b"")


class ReturnValueFile(BufferFile):
    """A Python task's recorded result. It becomes a real file only if its path is asked for."""

    kind = cvine.VINE_FILE
    mode = 0o644
    internal = True
    level = Level.TASK
    shareable = True
    name = None

    def __init__(self, data: bytes, folder: str, name: str) -> None:
        self.data, self.size, self.place = data, len(data), object()
        self._where = (folder, "outputs", name)

    def source(self) -> str:
        path = os.path.join(*self._where)
        with contextlib.suppress(FileExistsError), open(path, "xb") as stream:
            stream.write(self.data or b"")
        return path


class UrlFile(File):
    kind = cvine.VINE_URL
    origin: "Origin | None" = None  # What its server said when last asked.

    def __init__(self, url: str, checksum: str | None, level: Level, shareable: bool) -> None:
        super().__init__(level, shareable)
        self.url = url
        self.checksum = checksum
        self.unprobed = Unnameable("it is not cached")
        self.disagreements = 0  # Times that a worker was sent other bytes than were named.

    @property
    def label(self) -> str:
        from vinecache.naming.origins.origin import redacted

        return redacted(self.url)

    def source(self) -> str:
        return self.url


class MinitaskFile(File):
    kind = cvine.VINE_MINI_TASK
    salt = ""

    def __init__(self, plan: "Plan", output: str, level: Level, doubt: str | None) -> None:
        super().__init__(level, False)
        self.plan = plan
        self.output = output
        self.doubt = doubt  # Why the same inputs may give other bytes.
        self.one_offs: dict[tuple[str, ...], Unnameable] = {}  # By the names of its inputs.

    @property
    def label(self) -> str:
        return f"minitask `{self.plan.command[:80]}`"

    def source(self) -> str:
        return self.output


class Production:
    """One making of a temp file. A recorded one may not have been made in this run."""

    def __init__(self, name: Cachename | Unnameable) -> None:
        self.name = name
        self.native: NativeFile | None = None  # None: no worker holds it.
        self.fingerprint: Fingerprint | None = None  # Our workers take it, if it is a file.
        self.packed = False  # It is a directory, which workers hold and pass on as one file.
        self.data: bytes | None = None  # Once fetched.
        self.handles = 0
        self.producer: Job | None = None  # What can make it again.
        self.output = ""  # The producer's name for it.

    @property
    def guardable(self) -> bool:
        """Otherwise no task may have the workers' own file, since a wrong copy would not show."""
        return bool(self.fingerprint) or self.packed or self.native is None


class TempFile(File):
    kind = cvine.VINE_TEMP
    production: Production | None = None

    def __init__(self) -> None:
        super().__init__(Level.WORKFLOW, True)
        self.productions: list[Production] = []  # Several tasks may write it in turn.

    def produced(self, production: Production) -> None:
        production.handles += 1
        self.productions.append(production)
        self.production, self.unmade = production, None

    def __len__(self) -> int:
        made = self.production
        return 0 if made is None else made.native.size if made.native else len(made.data or b"")

    @property
    def label(self) -> str:
        return "temp file"

    def source(self) -> str:
        return "temp"

    def _open(self) -> IO[bytes]:
        if self.production is None or self.production.data is None:
            raise ValueError("a temp file has no local contents until it is fetched")
        return io.BytesIO(self.production.data)
