"""Where a pipeline's results go, and where we keep what we know about them."""

import contextlib
import os
from collections.abc import Iterator
from typing import IO, NamedTuple

from vinecache.pipeline.hashes import digest

PARTIAL = ".vinecache-partial-"


class Layout(NamedTuple):
    results: str
    state: str  # Shared by all pipelines of that results folder.
    pipeline: str  # Its root and name, as a path from the folder that holds the results folder.

    @classmethod
    def of(cls, results: str, root: str, name: str) -> "Layout":
        # Pipelines that reach one folder by different links must know of each other.
        parent, last = os.path.split(os.path.realpath(results))
        if os.path.islink(results) and not os.access(parent, os.W_OK):
            parent, last = os.path.split(results)
        pipeline = os.path.relpath(f"{os.path.realpath(root)}/{name}", os.path.realpath(parent))
        return cls(results, f"{parent}/.vinecache/v1/{last}", pipeline)

    @property
    def ledger(self) -> str:
        folder, name = os.path.split(self.pipeline)
        return os.path.join(self.state, folder and f"from-{digest('', folder)}", f"{name}.jsonl")

    @contextlib.contextmanager
    def rewriting(self, path: str) -> Iterator[IO[bytes]]:
        """For a file in `state`."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with replacing(path, self.state) as partial, open(partial, "wb") as stream:
            yield stream


@contextlib.contextmanager
def replacing(path: str, folder: str) -> Iterator[str]:
    """A free path in `folder`, which takes the place of `path` if all goes well."""
    partial = f"{folder}/{PARTIAL}{os.urandom(8).hex()}"
    try:
        yield partial
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)
        raise
