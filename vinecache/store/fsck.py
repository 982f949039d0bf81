"""Checking a store: every object against its name, and every name against its objects."""

import contextlib
import os
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from vinecache.errors import VinecacheError, one_line
from vinecache.naming.files import hash_file
from vinecache.naming.listing import Kind, decode
from vinecache.naming.names import Cachename
from vinecache.naming.processes import spread
from vinecache.naming.scan import scan_tree
from vinecache.store.folders import Folders
from vinecache.store.objects import Objects, is_sealed, member_name, object_path
from vinecache.store.records import is_content
from vinecache.store.scratch import names_in
from vinecache.store.store import Store

_SECONDS_EACH = 3e-5  # For a small object. Larger ones soon raise the estimate.


class Problem(NamedTuple):
    path: str
    cause: str


def fsck(store: Store, repair: bool) -> list[Problem]:
    """Reads every byte. A repair removes what is wrong, which is fetched or computed again.

    What a killed process left unfinished is no problem: it has no name, so nothing can use it.
    """
    folders = store.folders
    sizes: dict[Cachename, int] = {}
    problems = [*_objects(folders.objects, sizes), *_records(folders, sizes), *_checkouts(folders)]
    # Workers may evict meanwhile.
    problems = [problem for problem in problems if os.path.lexists(problem.path)]
    if repair and os.path.isdir(folders.top):
        folders.prepare()
        folders.sweep_abandoned()
        for problem in problems:
            folders.scratch.discard(problem.path)
    return problems


def _objects(objects: Objects, sizes: dict[Cachename, int]) -> Iterator[Problem]:
    paths = list(objects.paths())
    jobs = [(objects.directory, path) for path in paths]
    for path, found in zip(paths, spread(examine, jobs, [_SECONDS_EACH] * len(jobs)), strict=True):
        if isinstance(found, int):
            sizes[Cachename.parse(os.path.basename(path))] = found
        else:
            yield Problem(path, str(found))


def examine(directory: str, path: str) -> int | str:
    """An object's size, or what is wrong with it. Runs in helpers."""
    try:
        name = Cachename.parse(os.path.basename(path))
        if not is_content(name) or object_path(directory, name) != path:
            return "does not belong here"
        if not is_sealed(os.lstat(path), name.executable):
            return "was modified: its mtime or mode changed"
        digest, size = hash_file(path, name.basis)
    except (VinecacheError, OSError) as error:
        return one_line(error)
    return (
        size if digest.hex() == name.hex else f"holds other bytes, with the digest {digest.hex()}"
    )


def _records(folders: Folders, sizes: dict[Cachename, int]) -> Iterator[Problem]:
    size_of = partial(_size, folders.objects, sizes, {})
    for text in names_in(folders.records.directory):
        path, record = f"{folders.records.directory}/{text}", None
        with contextlib.suppress(VinecacheError):
            record = folders.records.read(Cachename.parse(text))
        if not record:
            yield Problem(path, "is not a record")
        elif (size := size_of(record.content)) is None:
            yield Problem(path, "needs an object that is missing or damaged")
        elif size != record.size:
            yield Problem(path, f"records {record.size} bytes, but there are {size}")


def _size(
    objects: Objects,
    sizes: dict[Cachename, int],
    trees: dict[Cachename, int | None],
    name: Cachename,
) -> int | None:
    """The bytes in a file or tree, if all its objects are sound."""
    if name not in sizes:  # It may be new since the first pass.
        if not isinstance(found := examine(objects.directory, objects.path(name)), int):
            return None
        sizes[name] = found
    if name.kind == "file":
        return sizes[name]
    if name not in trees:
        trees[name] = None
        if data := objects.listing(name.basis, bytes.fromhex(name.hex)):
            entries = (entry for entry in decode(data, name.basis) if entry.kind is not Kind.LINK)
            parts = [_size(objects, sizes, trees, member_name(name.basis, e)) for e in entries]
            if None not in parts:
                trees[name] = sum(filter(None, parts))
    return trees[name]


def _checkouts(folders: Folders) -> Iterator[Problem]:
    for name in folders.checkouts.names():
        path = folders.checkouts.path(name)
        try:
            if scan_tree(path, name.basis).name != name:
                yield Problem(path, "differs from the tree that it is named for")
        except (VinecacheError, OSError) as error:
            yield Problem(path, one_line(error))
