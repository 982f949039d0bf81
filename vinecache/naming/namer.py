"""Names for everything that a task can be given."""

from __future__ import annotations

import os
import stat
from _thread import get_ident

from vinecache import settings
from vinecache.errors import VinecacheError
from vinecache.naming.algorithms import DEFAULT, Bytes, checked, digest_of
from vinecache.naming.names import Cachename, Unnameable
from vinecache.settings import StrPath

# Each kind of thing imports only what it needs: imports cost more than most names do.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

    from vinecache.naming.batch import Hashing, Progress
    from vinecache.naming.documents import TaskDocument
    from vinecache.naming.index import Index
    from vinecache.naming.origins.origin import Origin
    from vinecache.naming.tree import Tree


class Namer:
    """Names buffers, paths, URLs and minitask outputs, and reads no unchanged file twice.

    Many threads may share one, and many processes one cache folder. Set `progress` to a function
    of (done, total, unit) to follow long hashing.
    """

    def __init__(self, cache_dir: StrPath | None = None, algorithm: str = DEFAULT) -> None:
        checked(algorithm)
        self.cache_dir = settings.cache_dir(cache_dir)
        self.algorithm = algorithm
        self.progress: Progress | None = None
        self._index: Index | None = None
        self._hashed: dict[int, int] = {}  # By thread, so that counting needs no lock.

    @property
    def bytes_hashed(self) -> int:
        return sum(self._hashed.copy().values())

    def close(self) -> None:
        """Write out the index. That also happens at exit."""
        if self._index:
            self._index.close()

    def __enter__(self) -> Namer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Namer], tuple[str, str]]:
        return type(self), (self.cache_dir, self.algorithm)

    def buffer(self, data: Bytes | str, executable: bool = False) -> Cachename:
        """The name of the file that these bytes become. Text becomes UTF-8."""
        if not isinstance(data, bytes):
            data = data.encode() if isinstance(data, str) else memoryview(data).cast("B")
        self._count(len(data))
        return Cachename("file", self.algorithm, digest_of(self.algorithm, data).hex(), executable)

    def path(self, path: StrPath) -> Cachename:
        """The name of a file or a directory. ChangedError if it will not hold still."""
        [result] = self.paths([path])
        if isinstance(result, Exception):
            raise result
        return result

    def paths(self, paths: Iterable[StrPath]) -> list[Cachename | OSError | VinecacheError]:
        """Many at once, on all cores. A path that fails gives its error, and the others go on."""
        results: dict[int, Cachename | OSError | VinecacheError] = {}
        files = {}
        for position, given in enumerate(paths):
            try:
                path, info = _look_at(given)
                if stat.S_ISREG(info.st_mode):
                    files[position] = (path, info)
                elif stat.S_ISDIR(info.st_mode):
                    results[position] = self._tree(path, listings=False)[0]
                else:
                    from vinecache.naming.files import refusal

                    results[position] = refusal(path, info.st_mode)
            except (OSError, VinecacheError) as error:
                results[position] = error
        if files:
            results.update(zip(files, self._files([*files.values()]), strict=True))
        return [results[position] for position in range(len(results))]

    def tree(self, path: StrPath) -> Tree:
        """A directory's name with all its listings."""
        from vinecache.naming.tree import Tree

        return Tree(*self._tree(_look_at(path)[0], listings=True))

    def url(self, url: str, checksum: str | None = None) -> Cachename | Unnameable:
        """The name that the origin's headers give, or `checksum` ("sha256:…") without asking."""
        [origin] = self.origins([(url, checksum)])
        if isinstance(origin, VinecacheError):
            raise origin
        return origin.name

    def origins(self, wanted: Sequence[tuple[str, str | None]]) -> list[Origin | VinecacheError]:
        """Probe many pairs of URL and checksum at once."""
        from vinecache.naming.origins.probe import probe_many

        return probe_many(wanted, self)

    def minitask(
        self, document: TaskDocument | Mapping[str, Any], output: str
    ) -> Cachename | Unnameable:
        """The name of one output of a task."""
        from vinecache.naming.documents import TaskDocument, output_name

        if not isinstance(document, TaskDocument):
            document = TaskDocument.from_mapping(document)
        digest = document.digest(self.algorithm)
        if isinstance(digest, Unnameable):
            return digest
        return output_name(self.algorithm, digest, output)

    def _files(
        self, files: list[tuple[bytes, os.stat_result]]
    ) -> list[Cachename | OSError | VinecacheError]:
        from vinecache.naming.batch import hash_files

        outcomes = hash_files(files, hashing := self._hashing())
        self._count(hashing.bytes_hashed)
        return [
            each
            if isinstance(each, Exception)
            else Cachename("file", self.algorithm, each[0].hex(), each[2])
            for each in outcomes
        ]

    def _tree(
        self, path: bytes, listings: bool
    ) -> tuple[Cachename, Mapping[bytes, bytes], int, int]:
        from vinecache.naming.local import watched_tree

        if tree := watched_tree(self.cache_dir, path, self.algorithm, listings):
            return tree
        from vinecache.naming.scan import sweep

        hashing = self._hashing()
        try:
            return sweep(path, hashing)
        finally:
            self._count(hashing.bytes_hashed)

    def _hashing(self) -> Hashing:
        from vinecache.naming.batch import Hashing
        from vinecache.naming.index import Index

        index = self._index = self._index or Index(self.cache_dir)
        return Hashing(self.algorithm, index, self.progress)

    def _count(self, size: int) -> None:
        thread = get_ident()
        self._hashed[thread] = self._hashed.get(thread, 0) + size


def _look_at(path: StrPath) -> tuple[bytes, os.stat_result]:
    try:
        return os.fsencode(path), os.stat(path)
    except ValueError:
        raise VinecacheError(f"{os.fspath(path)!r} cannot be a path") from None
