"""Delivery over TaskVine's own connection, to any worker.

A lasting name goes only to bytes that cannot have changed, or that the worker has checked.
"""

import io
import os
import weakref
from collections.abc import Callable, Hashable
from functools import partial
from typing import BinaryIO

from ndcctools.taskvine import cvine

from vinecache.errors import ChangedError
from vinecache.naming.algorithms import digest_of
from vinecache.naming.namer import Namer
from vinecache.naming.names import Cachename, one_off_name
from vinecache.service.orders import Fingerprint
from vinecache.service.wire import Level
from vinecache.taskvine import scripts
from vinecache.taskvine.delivery import Delivery, Mounted, by_minitask, peer_flags, wire_name
from vinecache.taskvine.file import Unlinker, signature_at
from vinecache.taskvine.native import NativeFile
from vinecache.taskvine.sources import Source

SMALL_BYTES = 64 * 1024  # Up to this size, a private copy is pushed, whatever the route.
_BUFFER = 1 << 16  # Given a size, `open` makes fewer system calls.


def unnamed(source: Source) -> Delivery:
    """An uncached file or buffer for one task, as stock TaskVine would send it."""
    kind = cvine.VINE_FILE if source.data is None else cvine.VINE_BUFFER
    native = NativeFile(
        kind, source.path, one_off_name(), Level.TASK, size=source.size, data=source.data
    )
    return Delivery(native, Level.TASK)


def unpacked(source: Source, pack: Delivery) -> Delivery:
    body = scripts.UNPACK if source.level else scripts.writable(scripts.UNPACK)
    return by_minitask(source, body, [Mounted(pack, scripts.RAW)], doubtful=True)


class Pusher:
    def __init__(self, namer: Namer, staging: str) -> None:
        self._namer = namer
        self._staging = staging
        self._staged: weakref.WeakValueDictionary[Hashable, Unlinker]
        self._staged = weakref.WeakValueDictionary()
        self._sha256: Namer | None = None

    @property
    def bytes_hashed(self) -> int:
        return self._sha256.bytes_hashed if self._sha256 else 0

    def new_path(self) -> str:
        return f"{self._staging}/{one_off_name()}"

    def _stage(self, content: Hashable, mode: int, write: Callable[[BinaryIO], object]) -> Unlinker:
        """One private file for each content, for as long as a delivery needs it."""
        staged = self._staged.get((content, mode))
        if staged is None:
            staged = Unlinker(self.new_path())
            with open(staged.path, "xb", buffering=_BUFFER) as stream:
                os.fchmod(stream.fileno(), mode)
                write(stream)
            self._staged[content, mode] = staged
        return staged

    def private(self, data: bytes, name: str) -> Delivery:
        """A secret for the workflow's workers, which never passes between them."""
        staged = self._stage(name, 0o400, lambda stream: stream.write(data))
        return _pushed(staged, name, Level.WORKFLOW, cvine.VINE_PEER_NOSHARE, len(data))

    def stage(self, source: Source) -> Unlinker:
        """A private copy, which cannot change. Pushed as a file, it keeps its mode."""
        mode = (0o500 if source.executable else 0o400) if source.level else 0o644
        mode |= 0o111 if source.executable and not source.level else 0
        return self._stage(source.name, mode, lambda stream: stream.write(_bytes_of(source)))

    def copy(self, source: Source) -> Delivery:
        """What is small never comes from a peer, so a stock worker need not check it."""
        is_large = source.size > SMALL_BYTES
        flags = peer_flags(source) if is_large else cvine.VINE_PEER_NOSHARE
        delivery = _pushed(self.stage(source), wire_name(source), source.level, flags, source.size)
        if source.level and (is_large or source.production):
            delivery.fingerprint = Fingerprint.of(
                io.BytesIO(_bytes_of(source)), bool(source.executable)
            )
        return delivery

    def file(self, source: Source) -> Delivery:
        assert isinstance(source.name, Cachename)
        self._sha256 = self._sha256 or Namer(self._namer.cache_dir, "sha256")
        digest = self._sha256.path(source.path).hex
        unchanged = self._namer.path(source.path).hex == source.name.hex
        if not unchanged or signature_at(source.path) != source.signature:
            raise _changed(source)
        level = min(source.level, Level.WORKFLOW)
        flags = peer_flags(source)
        raw = NativeFile(
            cvine.VINE_FILE, source.path, one_off_name(), level, size=source.size, flags=flags
        )
        body = scripts.check(digest)
        part = Mounted(Delivery(raw, level), scripts.RAW)
        delivery = by_minitask(source, body if level else scripts.writable(body), [part])
        delivery.read_from = source.path, source.signature
        return delivery

    def pack(self, source: Source) -> Unlinker:
        from vinecache.store.pack import write_pack

        assert source.tree is not None
        return self._stage(source.name, 0o400, partial(write_pack, source.tree, source.path))

    def tree(self, source: Source) -> Delivery:
        level = min(source.level, Level.WORKFLOW)
        pack = _pushed(self.pack(source), one_off_name(), level, peer_flags(source), source.size)
        return unpacked(source, pack)

    def placeholder(self, source: Source) -> Delivery:
        """For content that every worker has: nothing is packed unless a new one lacks it.

        TaskVine then finds the part missing, and returns the task before anything is sent.
        """
        absent = NativeFile(cvine.VINE_FILE, self.new_path(), one_off_name(), Level.TASK)
        delivery = by_minitask(source, "false", [Mounted(Delivery(absent, Level.TASK), "absent")])
        delivery.placeholder = True
        return delivery

    def url(self, source: Source) -> Delivery:
        from vinecache.naming.origins.origin import redacted
        from vinecache.naming.origins.script import fetch_script

        assert source.origin is not None
        script = fetch_script(source.origin, scripts.PRODUCT)
        urls = (source.origin.url, source.origin.location or "")
        if all(redacted(url) == url for url in urls):
            return by_minitask(source, os.fsdecode(script), [], doubtful=True)
        # A command would show the credentials in logs and process lists.
        part = Mounted(self.private(script, one_off_name()), scripts.RAW)
        return by_minitask(source, f". ./{scripts.RAW}", [part], doubtful=True)


def _pushed(staged: Unlinker, name: str, level: Level, flags: int, size: int) -> Delivery:
    native = NativeFile(cvine.VINE_FILE, staged.path, name, level, size=size, flags=flags)
    delivery = Delivery(native, level)
    delivery.anchor = staged
    return delivery


def _bytes_of(source: Source) -> bytes:
    if source.data is not None:
        return source.data
    with open(source.path, "rb", buffering=0) as stream:
        data = stream.read(source.size + 1)
    assert isinstance(source.name, Cachename)
    if digest_of(source.name.basis, data).hex() != source.name.hex:
        raise _changed(source)
    return data


def _changed(source: Source) -> ChangedError:
    return ChangedError(f"{source.file.label}: changed after it was named")
