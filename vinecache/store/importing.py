"""Adding a file or tree that lies on this host."""

import contextlib
import os
import stat

from vinecache.errors import VinecacheError
from vinecache.naming.files import hash_file
from vinecache.naming.listing import Kind
from vinecache.naming.names import Cachename
from vinecache.naming.tree import Tree
from vinecache.store.folders import COLLECTION, Folders
from vinecache.store.layout import seal_directory
from vinecache.store.objects import (
    AnyPath,
    Objects,
    footprint,
    is_sealed,
    member_name,
    mismatch,
    seal,
)
from vinecache.store.records import Record
from vinecache.store.space import Space


def import_path(
    folders: Folders, space: Space, path: str, algorithm: str, expect: Cachename | None, move: bool
) -> Record:
    info = os.stat(path)
    move = move and not os.path.islink(path)  # What a link points to is not the caller's to give.
    if stat.S_ISDIR(info.st_mode):
        from vinecache.naming.scan import scan_tree

        tree = scan_tree(path, algorithm)
        if expect and tree.name != expect:
            raise mismatch(path, expect, tree.name)
        with folders.pinned(tree.name):
            add_listings(folders, space, tree)
            _import_members(folders.objects, space, tree, os.fsencode(path), move)
            record = Record(tree.name, tree.name, tree.size, tree.files)
            folders.records.write(record)
        return record
    if not stat.S_ISREG(info.st_mode):
        raise VinecacheError(f"{path}: neither a regular file nor a directory")
    executable = expect.executable if expect else bool(info.st_mode & stat.S_IXUSR)
    space.make_room(info.st_size)
    if move and _may_take(info, executable):
        # Sealed before it is hashed, so that a writer who still has it open breaks the seal.
        seal(path, executable)
        digest, size = hash_file(path, algorithm)
        name = Cachename("file", algorithm, digest.hex(), executable)
        if expect and name != expect:
            raise mismatch(path, expect, name)
        if not folders.objects.commit(path, name):
            _relink(folders.objects, name, path)
    else:
        name, size = folders.objects.add_copy(path, algorithm, executable, expect)
        if move:
            _relink(folders.objects, name, path)
    record = Record(name, name, size, 1)
    folders.records.write(record)
    return record


def add_listings(folders: Folders, space: Space, tree: Tree) -> None:
    """With these and a pin, a collection spares the tree's files before the tree is recorded."""
    objects, algorithm = folders.objects, tree.name.basis
    with folders.locked(COLLECTION):
        new = [digest for digest in tree.listings if objects.listing(algorithm, digest) is None]
        for digest in new:
            objects.add_data(Cachename("dir", algorithm, digest.hex()), tree.listings[digest])
    if new:
        space.usage(sum(footprint(len(tree.listings[digest])) for digest in new))


def _import_members(objects: Objects, space: Space, tree: Tree, root: bytes, move: bool) -> None:
    algorithm = tree.name.basis
    directories, files, lacking = [root], [], {}
    for relative, entry in tree.walk():
        path = root + b"/" + relative
        if entry.kind is Kind.DIRECTORY:
            directories.append(path)
        elif entry.kind is not Kind.LINK:
            name, info = member_name(algorithm, entry), os.lstat(path)
            files.append((name, path, info))
            if not (held := objects.sealed(name)) or held.st_size != info.st_size:
                lacking[name] = info.st_size
    space.make_room(sum(lacking.values()), len(lacking))
    for name, path, info in files:
        if lacking.pop(name, None) is not None:
            if move and _may_take(info, name.executable):
                seal(path, name.executable)
                if objects.commit(path, name):  # Else another process has just stored its equal.
                    continue
            else:
                objects.add_copy(path, algorithm, name.executable, name)
        if move:
            _relink(objects, name, path)
    if move:
        for path in directories:
            seal_directory(path)


def _may_take(info: os.stat_result, executable: bool) -> bool:
    """Sealing a file that has other links would change somebody else's file."""
    return info.st_uid == os.geteuid() and (info.st_nlink == 1 or is_sealed(info, executable))


def _relink(objects: Objects, name: Cachename, path: AnyPath) -> None:
    """Replace a file by a link to its equal in the store, where that is possible."""
    with contextlib.suppress(OSError), objects.scratch.path() as link:
        same_disk = os.stat(objects.directory).st_dev == os.lstat(path).st_dev
        if same_disk and objects.place(name, link, private=False) is not None:
            os.rename(link, path)
