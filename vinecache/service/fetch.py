"""Getting a name into a store, moving only what is missing."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import NamedTuple

from vinecache.errors import TransientError, VinecacheError
from vinecache.naming.algorithms import digest_of
from vinecache.naming.names import Cachename
from vinecache.naming.tree import Tree
from vinecache.service.batches import Batches
from vinecache.service.client import Description, Remote
from vinecache.service.listings import Descent
from vinecache.service.protocol import LARGE
from vinecache.service.receiving import persist, receive_file
from vinecache.store.store import Missing, Store


class Fetched(NamedTuple):
    reused: int
    downloaded: int = 0
    lacked: str = ""  # For people. Empty if the node had it all.


def fetch(name: Cachename, remote: Remote, store: Store, sources: Sequence[Store] = ()) -> None:
    """Afterwards the store has the name. `sources` are other stores on this node."""
    with store.exclusive(name), ExitStack() as admission:
        fetcher = _Fetcher(name, remote, store, sources, admission)
        fetched = fetcher.from_this_node()
        if fetched is None:
            try:
                fetched = fetcher.from_elsewhere()
            except Missing:  # Damage came to light at the last moment, and has been removed.
                admission.close()
                fetched = fetcher.from_elsewhere()
        with suppress(VinecacheError):  # The bytes are here and right, whatever the service does.
            if name.kind in ("url", "task") and (content := store.resolve(name)):
                remote.report_digest(name, content)
            remote.report_delivery(name, *fetched, store=fetcher.store_id)


class _Fetcher:
    def __init__(
        self,
        name: Cachename,
        remote: Remote,
        store: Store,
        sources: Sequence[Store],
        admission: ExitStack,
    ) -> None:
        self._name, self._remote, self._store, self._sources = name, remote, store, sources
        self._admission = admission
        self.store_id = digest_of("blake3", os.fsencode(store.root)).hex()[:16]

    def from_this_node(self) -> Fetched | None:
        name, store = self._name, self._store
        here = store.has(name) or any(store.take(name, source) for source in self._sources)
        record = store.record(name) if here or self._copy_twin() else None
        return Fetched(record.size) if record else None

    def from_elsewhere(self) -> Fetched:
        description = persist(lambda: self._remote.describe(self._name))
        fetched = self._as_described(description)
        self._store.folders.records.note_source(self._name, description.source)
        return fetched

    def _as_described(self, description: Description) -> Fetched:
        if self._name.kind == "dir":
            return self._tree(description)
        if description.origin and self._name.kind == "file":
            with suppress(VinecacheError):  # A file:// URL, which may mean nothing on this node.
                return self._download(description)
        size = description.size
        if description.fan_out and (size or 0) >= LARGE:
            self._be_admitted()
        if self._name.kind != "file":
            return self._download(description)
        moved = receive_file(self._name, size, self._remote, self._store)
        resumed = max((size or 0) - moved, 0)
        return Fetched(resumed, lacked="the end of the file" if resumed else "the file")

    def _copy_twin(self) -> bool:
        """The same bytes with the other executable bit need no network."""
        if self._name.kind == "dir":
            return False
        twin = self._name.with_executable(not self._name.executable)
        for source in (self._store, *self._sources):
            if record := source.record(twin):
                content = record.content.with_executable(self._name.executable)
                with suppress(VinecacheError, FileNotFoundError):
                    path = source.folders.objects.path(record.content)
                    self._store.add_path(path, expect=content)
                    self._store.alias(self._name, content)
                    return True
        return False

    def _be_admitted(self) -> None:
        self._admission.enter_context(self._remote.admitted(self._name, self.store_id))

    def _download(self, description: Description) -> Fetched:
        from vinecache.naming.origins.download import download
        from vinecache.naming.origins.origin import Origin, local_path

        name = self._name
        origin = Origin.from_dict(description.origin or {})._replace(name=name)
        if (path := local_path(origin.url)) is not None and not (
            os.path.isfile(path) and origin.size in (None, os.path.getsize(path))
        ):
            raise TransientError(f"{path}: is not on this node")
        with self._store.scratch_file(description.size) as stream:
            content = download(origin, stream, name.basis if name.kind == "file" else "blake3")
            self._store.add_scratch(stream, content.with_executable(name.executable), alias=name)
            return Fetched(0, stream.tell(), "the URL's content")

    def _tree(self, description: Description) -> Fetched:
        name, remote, store = self._name, self._remote, self._store
        size = description.size or 0
        with ExitStack() as stack:
            listings = Descent(name, remote, [store, *self._sources]).listings()
            tree = Tree(name, listings, size, description.files)
            with self._one_tree_at_a_time():
                assembly = stack.enter_context(store.assemble(tree, self._sources))
                lacked, lacked_bytes = len(assembly.missing), assembly.missing_bytes
                if description.fan_out and lacked_bytes > max(LARGE, size // 2):
                    self._be_admitted()
                large = Batches(name, assembly, remote).receive()
            for member in large:
                with store.exclusive(member):
                    if not store.folders.objects.sealed(member):
                        receive_file(member, None, remote, store, name)
            assembly.finish()
        note = f"{lacked:,} of the tree's {tree.files:,} files" if lacked else ""
        return Fetched(size - lacked_bytes, lacked=note)

    def _one_tree_at_a_time(self) -> AbstractContextManager[None]:
        """Trees may share small files, and a lock for each would cost more than the file."""
        service = digest_of("blake3", self._remote.ticket.session.encode()).hex()[:16]
        return self._store.folders.locked(f"trees-{service}")
