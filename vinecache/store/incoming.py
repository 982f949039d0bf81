"""What arrives from elsewhere: one large file, or the files that a tree lacks."""

import contextlib
import os
from collections.abc import Sequence

from vinecache.errors import TransientError
from vinecache.naming.algorithms import new_hasher
from vinecache.naming.names import Cachename
from vinecache.naming.tree import Tree
from vinecache.store.folders import Folders
from vinecache.store.layout import Layout
from vinecache.store.objects import (
    Missing,
    Objects,
    check_data,
    is_sealed,
    mismatch,
    seal,
    write_all,
    write_sealed,
)
from vinecache.store.records import Record
from vinecache.store.scratch import remove

_HOLE = 64 << 10
_ZEROS = bytes(2 << 20)  # As much as is received at once.


class Incoming:
    """One file, hashed as it is written. It continues where an earlier attempt stopped."""

    def __init__(self, folders: Folders, name: Cachename, member: bool) -> None:
        self._folders, self._name, self._member = folders, name, member
        self._parked = f"{folders.partials}/{name}"
        self._path = folders.scratch.new_path(str(name))
        self._hasher = new_hasher(name.basis)
        self.offset = 0
        # The rename makes this process the only writer, with or without locks.
        with contextlib.suppress(FileNotFoundError):
            os.rename(self._parked, self._path)
            if os.stat(self._path).st_mode & 0o200 == 0:  # Sealed: it may be an object by now.
                os.unlink(self._path)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        while chunk := os.read(self._descriptor, 1 << 20):
            self._hasher.update(chunk)
            self.offset += len(chunk)
        self._resumed = self.offset > 0

    def write(self, data: bytes | bytearray | memoryview) -> None:
        try:
            if len(data) >= _HOLE and _ZEROS.startswith(data):  # A sparse file stays sparse.
                os.ftruncate(self._descriptor, self.offset + len(data))
            else:
                write_all(self._descriptor, data)
        except OSError:
            remove(self._path)  # The disk is full: give the space back.
            raise
        self._hasher.update(data)
        self.offset += len(data)

    def restart(self) -> None:
        os.ftruncate(self._descriptor, 0)
        self._hasher, self.offset, self._resumed = new_hasher(self._name.basis), 0, False

    def commit(self) -> Cachename:
        name = self._name
        try:
            if (actual := name._replace(hex=self._hasher.hexdigest())) != name:
                if self._resumed:
                    raise TransientError(f"{name}: a resumed download was wrong and was dropped")
                raise mismatch("received bytes", name, actual)
            seal(self._descriptor, name.executable)
            self._folders.objects.commit(self._path, name)
        finally:
            remove(self._path)
        if not self._member:
            self._folders.records.write(Record(name, name, self.offset, 1))
        return name

    def close(self) -> None:
        os.close(self._descriptor)
        with contextlib.suppress(FileNotFoundError):
            if self.offset:
                os.rename(self._path, self._parked)
            else:
                os.unlink(self._path)


class Assembly:
    """A tree on its way in. Its checkout is built as it arrives, so no file is touched twice."""

    def __init__(self, folders: Folders, tree: Tree, sources: Sequence[Objects], path: str) -> None:
        self._folders, self._tree, self._path = folders, tree, path
        was = folders.checkouts.nearest(tree.name, tree.files)
        if was and not folders.checkouts.lend(was, path):
            was = None
        self._layout = Layout(folders.objects, tree.name, sources)
        try:
            if not was:
                self._layout.expect_few_of(tree.files)
            self._layout.fill(path, was)
        except FileNotFoundError:  # A cleaner, or a task, took something out of the checkout.
            raise Missing(tree.name) from None
        self._sizes: list[int] = []
        self.missing_bytes = max(0, tree.size - self._layout.size)
        self.taken_bytes = self._layout.taken_bytes
        self.finished = False

    @property
    def missing(self) -> list[Cachename]:
        return list(self._layout.missing)

    def put(self, name: Cachename, data: bytes | memoryview) -> None:
        check_data(name, data)
        if not (paths := self._layout.missing.get(name)):
            return
        path = paths[-1]
        write_sealed(path, data, name.executable)
        if self._folders.objects.commit(path, name):
            self._sizes.append(len(data))
            paths.pop()
            if not paths:
                del self._layout.missing[name]
        else:
            os.unlink(path)

    def _put_by_helper(self, name: Cachename, path: bytes) -> bool:
        """A forked helper may have done our `put`, or have died in the middle of it."""
        try:
            info = os.lstat(path)
        except FileNotFoundError:
            return False
        if not is_sealed(info, name.executable):
            os.unlink(path)
            return False
        if info.st_nlink == 1:
            self._folders.objects.commit(path, name)
        self._sizes.append(info.st_size)
        return True

    def finish(self) -> None:
        folders, tree, layout = self._folders, self._tree, self._layout
        for name, paths in layout.missing.items():
            for path in paths:
                if not (self._put_by_helper(name, path) or layout.place(name, path)):
                    raise Missing(name)
        if layout.size + sum(self._sizes) != tree.size:
            drop_damaged(folders.objects, tree.name)
            raise Missing(tree.name)
        layout.seal()
        folders.records.write(Record(tree.name, tree.name, tree.size, tree.files))
        folders.checkouts.put(tree.name, self._path)
        self.finished = True


def drop_damaged(objects: Objects, name: Cachename) -> None:
    """For when sizes do not add up though every seal is whole: only hashing tells which it is."""
    for member in objects.members(name, set()):
        if member.kind == "file":
            objects.rehash(member)
