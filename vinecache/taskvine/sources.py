"""What each handle holds at the moment of release, and what that is called."""

import os
import stat
import time
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ndcctools.taskvine import cvine

from vinecache.errors import VinecacheError
from vinecache.naming.documents import TaskDocument
from vinecache.naming.namer import Namer
from vinecache.naming.names import Cachename, Unnameable
from vinecache.naming.tree import Tree
from vinecache.service.wire import Level
from vinecache.taskvine import leftovers
from vinecache.taskvine.file import (
    BufferFile,
    File,
    MinitaskFile,
    PathFile,
    Production,
    Signature,
    TempFile,
    UrlFile,
    signature,
    signature_at,
)
from vinecache.taskvine.plan import CONTEXT_PREFIX, Mount, Plan

if TYPE_CHECKING:
    from vinecache.naming.origins.origin import Origin

# An uncached input up to this size is sent to each task anew; a larger one is shared.
RESEND_BYTES = 1 << 20
MAX_DISAGREEMENTS = 3
STEADY_SECONDS = 3


class Source(NamedTuple):
    file: File
    level: Level
    name: Cachename | Unnameable | None = None  # None: nothing needs it.
    size: int = 0
    executable: bool | None = None
    path: str = ""
    signature: Signature | None = None
    data: bytes | None = None
    tree: Tree | None = None
    origin: "Origin | None" = None
    parts: tuple["Source", ...] = ()  # A minitask's inputs.
    production: Production | None = None
    # An uncached file that has lain still. Any edit from now on will show in its signature.
    steady: bool = False

    @property
    def borrowed(self) -> bool:
        """Uncached, but on the workers for as long as several tasks need it."""
        return self.file.level is Level.TASK < self.level


def document_of(
    plan: Plan,
    command: str,
    inputs: Iterable[tuple[Mount, Source]],
    outputs: Sequence[str],
    facts: Mapping[str, str],
    salt: str = "",
) -> TaskDocument:
    names: dict[str, Cachename | Unnameable] = {}
    contexts: list[Cachename | Unnameable] = []
    for mount, source in inputs:
        assert source.name is not None
        place = mount.name
        if len(contexts) < plan.contexts and place == f"{CONTEXT_PREFIX}{len(contexts)}":
            contexts.append(source.name)
            continue
        while place in names:  # Directories mounted at one place merge, in order.
            place += "/"
        names[place] = source.name
        if mount.flags & cvine.VINE_MOUNT_SYMLINK:
            facts = {**facts, f"mount of {place}": "symlink"}
    return TaskDocument(
        command, names, outputs, plan.environment, salt, contexts, plan.features, facts
    )


class Resolver:
    """Looks at each handle once for a batch of tasks, however many of them use it."""

    def __init__(self, namer: Namer, readers: Mapping[Hashable, int], run_info: str) -> None:
        self._namer = namer
        self._readers = readers
        self._run_info = run_info
        self._sources: dict[tuple[File, bool, bool], Source | Exception] = {}
        self._stats: dict[str, os.stat_result] = {}
        self._names: dict[str, Cachename | OSError | VinecacheError] = {}
        self._trees: dict[str, Tree] = {}
        self._origins: dict[tuple[str, str | None], Origin | VinecacheError] = {}

    def prefetch(self, wanted: Iterable[tuple[File, bool]]) -> None:
        """Name many files, and probe many URLs, at once."""
        paths: dict[str, None] = {}
        urls: dict[tuple[str, str | None], None] = {}
        stack = list(set(wanted))
        while stack:
            file, named = stack.pop()
            named = named or file.level > Level.TASK
            if isinstance(file, MinitaskFile):
                stack += [(mount.file, named) for mount in file.plan.inputs]
            elif named and isinstance(file, PathFile) and file.path not in self._stats:
                try:
                    if stat.S_ISREG(self._stat(file.path).st_mode):
                        paths[file.path] = None
                except OSError:
                    continue
            elif isinstance(file, UrlFile) and self._must_probe(file, named):
                urls[file.url, file.checksum] = None
        if paths:
            self._names.update(zip(paths, self._namer.paths(list(paths)), strict=True))
        if asked := [url for url in urls if url not in self._origins]:
            self._origins.update(zip(asked, self._namer.origins(asked), strict=True))

    def begin_batch(self) -> None:
        """Hits may have restored files since the last batch. Only untouched trees stay known."""
        self._sources.clear()
        self._stats.clear()
        self._names.clear()

    def written(self, file: File) -> None:
        if isinstance(file, PathFile) and self._trees:
            place = os.path.realpath(file.path)
            if os.path.isdir(place):
                self._trees.clear()
            while len(place) > 1:
                self._trees.pop(place := os.path.dirname(place), None)

    def source(self, file: File, named: bool, keep: bool = False) -> Source:
        """Raises OSError or VinecacheError if the content cannot be had."""
        found = self._sources.get((file, named, keep))
        if found is None:
            try:
                found = self._resolve(file, named or file.level > Level.TASK, keep)
            except (OSError, VinecacheError) as error:
                found = error
            self._sources[file, named, keep] = found
        if isinstance(found, Exception):
            raise found.with_traceback(None)
        return found

    def _resolve(self, file: File, named: bool, keep: bool) -> Source:
        if file.unmade:
            cause, left = file.unmade
            if not isinstance(file, PathFile) or signature_at(file.path) == left:
                raise VinecacheError(cause)
        popular = keep or self._readers.get(file.place, 0) > 1
        shared = Level.WORKFLOW if popular and file.level is Level.TASK else file.level
        if isinstance(file, PathFile):
            return self._path(file, named, shared)
        if isinstance(file, BufferFile):
            return self._buffer(file, named, shared)
        if isinstance(file, UrlFile):
            return self._url(file, named, shared)
        if isinstance(file, MinitaskFile):
            return self._minitask(file, named, shared)
        assert isinstance(file, TempFile)
        if file.production is None:
            raise VinecacheError("temp file: no submitted task produces it")
        production = file.production
        return Source(file, Level.WORKFLOW, production.name, production=production)

    def _stat(self, path: str) -> os.stat_result:
        info = self._stats.get(path)
        if info is None:
            info = self._stats[path] = os.stat(path)
        return info

    def _path(self, file: PathFile, named: bool, shared: Level) -> Source:
        path = file.path
        info = self._stat(path)
        if stat.S_ISDIR(info.st_mode):
            place = os.path.realpath(path)
            if place not in self._trees:
                self._trees[place] = self._without_logs(self._namer.tree(path), place)
            tree = self._trees[place]
            if file.leftovers:
                tree = leftovers.without(tree, path, file.leftovers)
            return Source(file, shared, tree.name, tree.size, path=path, tree=tree)
        if not stat.S_ISREG(info.st_mode):
            raise VinecacheError(f"{file.label}: is neither a regular file nor a directory")
        level = shared if info.st_size > RESEND_BYTES else file.level
        executable = file.executable(bool(info.st_mode & 0o100))
        name = None
        if named or level or file.mode is not None:
            found = self._names.get(path) or self._namer.path(path)
            if isinstance(found, Exception):
                raise found
            name = found.with_executable(executable)
        steady = not level and file.mode is None and info.st_ctime < time.time() - STEADY_SECONDS
        size = info.st_size
        return Source(file, level, name, size, executable, path, signature(info), steady=steady)

    def _without_logs(self, tree: Tree, top: str) -> Tree:
        """TaskVine's logs, as in `declare_file(".")`, change with every message that it sends."""
        inside = self._run_info.removeprefix(top.rstrip("/") + "/")
        if inside == self._run_info:
            return tree
        return leftovers.without(tree, top, leftovers.found_in(top, os.fsencode(inside)))

    def _buffer(self, file: BufferFile, named: bool, shared: Level) -> Source:
        if file.data is None:
            raise VinecacheError("buffer: it has no contents, and no submitted task produces it")
        level = shared if len(file.data) > RESEND_BYTES else file.level
        executable = file.executable(True)
        name = None
        # With a name it is staged once, where TaskVine would hold a copy in memory for each task.
        if named or shared or file.mode is not None:
            file.name = file.name or self._namer.buffer(file.data)
            name = file.name.with_executable(executable)
        return Source(file, level, name, len(file.data), executable, data=file.data)

    @staticmethod
    def _must_probe(file: UrlFile, named: bool) -> bool:
        if file.origin is None:
            return named or file.checksum is not None
        return isinstance(file.origin.name, Cachename)

    def _url(self, file: UrlFile, named: bool, level: Level) -> Source:
        from vinecache.naming.origins.origin import Origin

        if file.disagreements >= MAX_DISAGREEMENTS and file.checksum is None:
            file.unprobed.reason = "its server describes it differently at every request"
            file.origin = Origin(file.url, file.unprobed)
        if self._must_probe(file, named):
            self.prefetch([(file, named)])
            answer = self._origins[file.url, file.checksum]
            if isinstance(answer, Origin):
                file.origin = answer
            elif file.origin is None:  # Otherwise the workers may well have it still.
                raise answer
        executable = file.executable(False)
        origin = file.origin or Origin(file.url, file.unprobed)
        if isinstance(origin.name, Cachename):
            origin = origin._replace(name=origin.name.with_executable(executable))
        else:
            level = min(level, Level.WORKFLOW)
        return Source(file, level, origin.name, origin.size or 0, executable, origin=origin)

    def _minitask(self, file: MinitaskFile, named: bool, level: Level) -> Source:
        plan = file.plan
        named = named or level > Level.TASK
        parts = tuple(self.source(mount.file, named) for mount in plan.inputs)
        executable = None if file.mode is None else file.executable(False)
        name: Cachename | Unnameable | None = None
        if named:
            facts = {} if executable is None else {"executable": str(executable)}
            inputs = zip(plan.inputs, parts, strict=True)
            document = document_of(plan, plan.command, inputs, [file.output], facts, file.salt)
            name = self._namer.minitask(document, file.output)
            if file.doubt or isinstance(name, Unnameable):
                reason = name.reason if isinstance(name, Unnameable) else file.doubt
                names = (str(executable), *(str(part.name) for part in parts))
                name = file.one_offs.setdefault(names, Unnameable(f"{file.label}: {reason}"))
                level = min(level, Level.WORKFLOW)
        return Source(file, level, name, executable=executable, parts=parts)
