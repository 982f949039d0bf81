"""A folder of files and trees under their names, shared by any number of processes.

1. Nothing has its name before it was checked against it, and it gets its name in one step.
2. Objects are written before the record that needs them, and removed after it.
3. Nothing is handed out unless every seal is whole and the sizes add up to the record's.

So a kill at any moment leaves only unused files, and a lost race only costs a miss.
"""

import contextlib
import errno
import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from vinecache.errors import VinecacheError
from vinecache.naming.algorithms import digest_of
from vinecache.naming.listing import Kind, decode
from vinecache.naming.names import Cachename
from vinecache.naming.tree import Tree
from vinecache.settings import StrPath, private_dir
from vinecache.store.folders import Folders
from vinecache.store.importing import add_listings, import_path
from vinecache.store.incoming import Assembly, Incoming, drop_damaged
from vinecache.store.layout import Layout
from vinecache.store.objects import Missing, member_name, seal
from vinecache.store.records import Record, is_content
from vinecache.store.scratch import remove
from vinecache.store.space import Collected, Space

__all__ = ["Missing", "Store"]


class Store:
    def __init__(self, root: StrPath, limit: int | None = None) -> None:
        """Without a limit, nothing is evicted unless `collect` is called."""
        self.root = os.path.abspath(root)
        if os.path.lexists(self.root):
            private_dir(self.root)
        self.folders = Folders(self.root)
        self.space = Space(self.folders, limit)
        self._objects, self._records = self.folders.objects, self.folders.records
        self._just_assembled: Cachename | None = None

    # Looking up

    def record(self, name: Cachename) -> Record | None:
        """What the store believes it holds under this name. `has` also checks it."""
        record = self._records.read(name)
        if not record and name.kind == "file" and (size := self._objects.rehash(name)) is not None:
            record = Record(name, name, size, 1)  # It came as part of a tree.
            self.folders.prepare()
            self._records.write(record)
        return record

    def resolve(self, name: Cachename) -> Cachename | None:
        record = self._records.read(name)
        return record.content if record else None

    def has(self, name: Cachename) -> bool:
        if not (record := self.record(name)):
            return False
        if record.content.kind == "file":
            size = info.st_size if (info := self._objects.sealed(record.content)) else None
        else:
            size = self._tree_size(record.content.basis, bytes.fromhex(record.content.hex), {})
        return size is not None and self._adds_up(record, size)

    def _tree_size(self, algorithm: str, digest: bytes, known: dict[bytes, int]) -> int | None:
        if digest not in known:
            if (data := self.listing(algorithm, digest)) is None:
                return None
            total = 0
            for entry in decode(data, algorithm):
                if entry.kind is Kind.DIRECTORY:
                    if (size := self._tree_size(algorithm, entry.value, known)) is None:
                        return None
                    total += size
                elif entry.kind is not Kind.LINK:
                    if not (info := self._objects.sealed(member_name(algorithm, entry))):
                        return None
                    total += info.st_size
            known[digest] = total
        return known[digest]

    def _adds_up(self, record: Record, size: int) -> bool:
        if size != record.size:
            remove(self._records.path(record.name))
            drop_damaged(self._objects, record.content)
        return size == record.size

    def listing(self, algorithm: str, digest: bytes) -> bytes | None:
        return self._objects.listing(algorithm, digest)

    def touch(self, name: Cachename) -> None:
        self._records.touch(name)

    def _used(self, name: Cachename, kind: str | None = None) -> Record:
        record = self.record(name)
        if not record:
            raise Missing(name)
        if kind and record.content.kind != kind:
            raise VinecacheError(f"{name}: not a {'directory' if kind == 'dir' else 'file'}")
        self.touch(name)
        return record

    # Handing out

    def read_bytes(self, name: Cachename) -> bytes:
        content = self._used(name, "file").content
        path = self._objects.path(content)
        with contextlib.suppress(FileNotFoundError, PermissionError), open(path, "rb", 0) as stream:
            data = stream.readall()
            if digest_of(content.basis, data).hex() == content.hex:
                return data
        remove(path)
        raise Missing(name)

    def tree(self, name: Cachename) -> Tree:
        _, content, size, files = self._used(name, "dir")
        listings = {}
        pending = [bytes.fromhex(content.hex)]
        while pending:
            if (digest := pending.pop()) not in listings:
                if (data := self.listing(content.basis, digest)) is None:
                    raise Missing(name)
                listings[digest] = data
                entries = decode(data, content.basis)
                pending += [entry.value for entry in entries if entry.kind is Kind.DIRECTORY]
        return Tree(content, listings, size, files)

    def executables(self, name: Cachename, path: str) -> set[str]:
        """The files that are executable once it is materialised at `path`."""
        content = self._used(name).content
        found = {path} if content.executable else set()
        pending = [(path, bytes.fromhex(content.hex))] if content.kind == "dir" else []
        while pending:
            folder, digest = pending.pop()
            if (data := self.listing(content.basis, digest)) is None:
                raise Missing(name)
            for member, kind, value in decode(data, content.basis):
                if kind is Kind.DIRECTORY:
                    pending.append((f"{folder}/{os.fsdecode(member)}", value))
                elif kind is Kind.EXECUTABLE:
                    found.add(f"{folder}/{os.fsdecode(member)}")
        return found

    def materialise(
        self, name: Cachename, destination: StrPath, private: bool, just_fetched: bool = False
    ) -> None:
        """Create `destination`, whole or not at all. A file there is replaced, a tree is not.

        With `just_fetched`, a tree that this object has just assembled is not walked again.
        """
        if not just_fetched:
            self._just_assembled = None
        record, target = self._used(name), os.path.abspath(destination)
        draft = os.path.join(os.path.dirname(target), f".vinecache-{os.urandom(8).hex()}")
        try:
            if record.content.kind == "file":
                size = self._objects.place(record.content, draft, private)
            else:
                size = self._lay_out(record, draft, private)
            if size is None or not self._adds_up(record, size):
                raise Missing(name)
            os.rename(draft, target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, target) from None
        finally:
            remove(draft)

    def _lay_out(self, record: Record, path: str, private: bool) -> int | None:
        tree = record.content
        lent = not private and self.folders.checkouts.lend(tree, path)
        fresh, self._just_assembled = self._just_assembled == tree, None
        if lent and fresh:
            return record.size
        layout = Layout(self._objects, tree, private=private)
        try:
            layout.fill(path, tree if lent else None)
            if layout.missing:
                return None
            if not lent or layout.size == record.size:
                layout.seal()
                return layout.size
        except OSError as error:
            if not lent or error.errno == errno.ENOSPC:
                raise
        remove(path)  # The checkout was tampered with; the objects may be sound.
        return self._lay_out(record, path, private)

    def take_back(self, name: Cachename, path: str) -> None:
        """Remove what was materialised at `path`. A tree is kept laid out for its next use."""
        record = self._records.read(name)
        is_tree = record and record.content.kind == "dir" and not os.path.islink(path)
        if not (record and is_tree and self.folders.checkouts.put(record.content, path)):
            remove(path)

    # Adding

    def add_bytes(
        self, data: bytes, algorithm: str = "blake3", executable: bool = False
    ) -> Cachename:
        name = Cachename("file", algorithm, digest_of(algorithm, data).hex(), executable)
        self.folders.prepare()
        if not (info := self._objects.sealed(name)) or info.st_size != len(data):
            self.space.make_room(len(data))
            self._objects.add_data(name, data)
        self._records.write(Record(name, name, len(data), 1))
        return name

    def add_path(
        self,
        path: StrPath,
        algorithm: str = "blake3",
        expect: Cachename | None = None,
        move: bool = False,
    ) -> Cachename:
        """With `move`, `path` stays valid, but its files may become read-only links to objects."""
        self.folders.prepare()
        algorithm = expect.basis if expect else algorithm
        return import_path(self.folders, self.space, os.fspath(path), algorithm, expect, move).name

    def alias(self, name: Cachename, content: Cachename) -> None:
        """Remember what a URL or a minitask produced."""
        if is_content(name) and name != content:
            raise VinecacheError(f"{name}: a content name cannot stand for other content")
        self._records.write(self._used(content)._replace(name=name))

    def take(self, name: Cachename, source: "Store") -> bool:
        """Get a name from another store, by hard links where possible. False if it lacks it."""
        if not source.has(name) or not (record := source.record(name)):
            return False
        self.folders.prepare()
        content = record.content
        try:
            if content.kind == "dir":
                with self.assemble(source.tree(name), [source]) as assembly:
                    assembly.finish()
            else:
                self.space.make_room(record.size)
                if not self._objects.take(content, source.folders.objects):
                    return False
                self._records.write(record._replace(name=content))
        except Missing:
            return False
        self._records.write(record)
        return True

    @contextlib.contextmanager
    def exclusive(self, name: Cachename) -> Iterator[None]:
        """Pin the name, and wait for others who are fetching it."""
        self.folders.prepare()
        with self.folders.pinned(name), self.folders.locked(str(name)):
            yield

    @contextlib.contextmanager
    def assemble(self, tree: Tree, sources: Sequence["Store"] = ()) -> Iterator[Assembly]:
        self.folders.prepare()
        others = [source.folders.objects for source in sources if source.usage()]
        with self.folders.pinned(tree.name), self.folders.scratch.path() as path:
            add_listings(self.folders, self.space, tree)
            assembly = Assembly(self.folders, tree, others, path)
            self.space.make_room(assembly.missing_bytes, len(assembly.missing))
            self.space.usage(assembly.taken_bytes)
            yield assembly
            if assembly.finished and not os.path.lexists(path):
                self._just_assembled = tree.name

    @contextlib.contextmanager
    def receive(
        self, name: Cachename, size: int | None, member: bool = False
    ) -> Iterator[Incoming]:
        self.folders.prepare()
        self.folders.sweep_abandoned()
        with contextlib.closing(Incoming(self.folders, name, member)) as incoming:
            if size is not None and incoming.offset > size:
                incoming.restart()
            if not member:
                self.space.make_room(size - incoming.offset if size else 0)
            yield incoming
            if not member and size is None:
                self.space.usage(incoming.offset)

    @contextlib.contextmanager
    def scratch_file(self, size: int | None) -> Iterator[BinaryIO]:
        """A file for bytes whose name is known only at their end. `add_scratch` keeps it."""
        self.folders.prepare()
        self.space.make_room(size or 0)
        with self.folders.scratch.path() as path, open(path, "x+b") as stream:
            yield stream
            if size is None:
                self.space.usage(os.fstat(stream.fileno()).st_size)

    def add_scratch(
        self, stream: BinaryIO, content: Cachename, alias: Cachename | None = None
    ) -> None:
        """The caller has hashed what it wrote."""
        stream.flush()
        seal(stream.fileno(), content.executable)
        self.add_sealed(stream.name, content, alias)

    def add_sealed(self, path: str, content: Cachename, alias: Cachename | None = None) -> None:
        """The caller has hashed and sealed the file, and made room. It is linked if it can be."""
        self._objects.commit(path, content)
        self._records.write(Record(content, content, os.lstat(path).st_size, 1))
        if alias and alias != content:
            self.alias(alias, content)

    # Evicting

    def usage(self) -> int:
        return self.space.usage()

    def collect(self, limit: int) -> Collected:
        return self.space.collect(limit)
