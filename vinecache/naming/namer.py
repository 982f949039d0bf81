"""Names for everything that a task can be given."""

import os
import stat
from collections.abc import Iterable, Mapping
from typing import Any

from vinecache import settings
from vinecache.errors import VinecacheError
from vinecache.naming.algorithms import Bytes, checked, digest_of
from vinecache.naming.documents import TaskDocument, output_name
from vinecache.naming.files import hash_file
from vinecache.naming.names import Cachename, Unnameable
from vinecache.naming.scan import scan_tree
from vinecache.naming.tree import Tree
from vinecache.settings import StrPath


class Namer:
    def __init__(self, cache_dir: StrPath | None = None, algorithm: str = "blake3") -> None:
        checked(algorithm)
        self.cache_dir = settings.cache_dir(cache_dir)
        self.algorithm = algorithm
        self.bytes_hashed = 0

    def close(self) -> None:
        pass

    def buffer(self, data: Bytes, executable: bool = False) -> Cachename:
        self.bytes_hashed += len(data)
        return Cachename("file", self.algorithm, digest_of(self.algorithm, data).hex(), executable)

    def path(self, path: StrPath) -> Cachename:
        mode = os.stat(path).st_mode
        if stat.S_ISDIR(mode):
            return self.tree(path).name
        digest, size = hash_file(path, self.algorithm)
        self.bytes_hashed += size
        return Cachename("file", self.algorithm, digest.hex(), bool(mode & 0o100))

    def paths(self, paths: Iterable[StrPath]) -> list[Cachename | OSError | VinecacheError]:
        results: list[Cachename | OSError | VinecacheError] = []
        for path in paths:
            try:
                results.append(self.path(path))
            except (OSError, VinecacheError) as error:
                results.append(error)
        return results

    def tree(self, path: StrPath) -> Tree:
        tree = scan_tree(path, self.algorithm)
        self.bytes_hashed += tree.size
        return tree

    def minitask(
        self, document: TaskDocument | Mapping[str, Any], output: str
    ) -> Cachename | Unnameable:
        if not isinstance(document, TaskDocument):
            document = TaskDocument.from_mapping(document)
        digest = document.digest(self.algorithm)
        if isinstance(digest, Unnameable):
            return digest
        return output_name(self.algorithm, digest, output)
