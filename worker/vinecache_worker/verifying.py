"""Checking a file that TaskVine brought by push or from a peer. Only then is it sealed."""

import os

from vinecache.errors import ChangedError
from vinecache.naming.files import hash_file
from vinecache.naming.names import Cachename
from vinecache.service.wire import Entry, Level
from vinecache.store.objects import SEAL_NS, SEAL_TIMES, is_sealed
from vinecache.store.store import Store

_CHECKING_NS = SEAL_NS + 2 * 10**9  # Not yet the seal, but any write would move it.


def verify(entry: Entry, path: str, content: Cachename, store: Store) -> None:
    """Seal the file if it holds `content`, and store it if it is to outlast the workflow."""
    if entry.level <= Level.WORKFLOW:  # Only the guard looks at these, one request at a time.
        _seal_if_right(entry, path, content)
        return
    store.folders.prepare()
    with store.folders.locked(f"verify-{entry.name}"):
        if os.lstat(path).st_mtime_ns == SEAL_NS:
            return
        _seal_if_right(entry, path, content)
        if is_sealed(info := os.lstat(path), content.executable):
            store.space.make_room(info.st_size)
            store.add_sealed(path, content, entry.name)
        else:
            store.alias(entry.name, store.add_path(path, expect=content))


def _seal_if_right(entry: Entry, path: str, content: Cachename) -> None:
    os.utime(path, ns=(_CHECKING_NS, _CHECKING_NS))
    digest, _ = hash_file(path, content.basis)
    if digest.hex() != content.hex or os.lstat(path).st_mtime_ns != _CHECKING_NS:
        raise ChangedError(f"{entry.name} holds other bytes than its name says; not kept")
    os.utime(path, ns=SEAL_TIMES)  # The mode stays, for the guard to judge.
