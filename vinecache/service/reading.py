"""Reading declared files where they lie. All of this blocks, so it runs on threads.

A file that was touched after its offer, or is reached through a directory that was, may now be
anything. Its bytes leave only if they still match the name. Links inside a tree are not followed.
"""

import errno
import os
import stat
import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple

from vinecache.errors import ChangedError, TransientError
from vinecache.naming.algorithms import constructor
from vinecache.naming.files import hash_file
from vinecache.service.catalog import Catalog, Location, Offer, Place
from vinecache.service.protocol import FRAME, LARGE, NotOffered, Tag, frame

_OPEN = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY  # A FIFO in a file's place must not block.
_OPEN_INSIDE = _OPEN | os.O_NOFOLLOW
_GONE = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.ENXIO, errno.ESTALE}
_COPY_BELOW = 128 << 10  # Smaller files are cheaper to copy than to send one by one.
_PIECE = 512 << 10
_TURN_SECONDS = 0.01
_REMEMBERED_DIGESTS = 1024


class Span(NamedTuple):
    """A range of an open file. The descriptor is valid until the next piece is asked for."""

    descriptor: int
    start: int
    end: int


Piece = bytes | bytearray | Span
Pieces = Generator[Piece, None, None]

_digests: dict[tuple[str, int, int, int, int], bytes] = {}
_hashing = threading.Lock()
_reading = threading.Lock()


def _digest_of_open(descriptor: int, info: os.stat_result, algorithm: str) -> bytes:
    if info.st_size < LARGE:
        return constructor(algorithm)(os.pread(descriptor, info.st_size, 0)).digest()
    key = (algorithm, info.st_dev, info.st_ino, info.st_size, info.st_ctime_ns)
    with _hashing:  # Many nodes may ask at once.
        if key not in _digests:
            if len(_digests) >= _REMEMBERED_DIGESTS:
                _digests.clear()
            _digests[key] = hash_file(f"/proc/self/fd/{descriptor}", algorithm)[0]
        return _digests[key]


class Reader:
    """Opens the files of one offer for one request. With `verify`, all are hashed first."""

    def __init__(self, catalog: Catalog, offer: Offer, verify: bool) -> None:
        self._catalog = catalog
        self._offer = offer
        self._verify = verify
        self._entered: tuple[Place, tuple[bytes, ...]] | None = None
        self._directory = -1
        self._doubt = False

    def open(self, digest: bytes) -> tuple[int, int]:
        """The descriptor and size of a file that holds these bytes, from any declared place."""
        offer = self._offer
        if digest not in offer.files and (offer.tree or digest.hex() != offer.name.hex):
            raise NotOffered(f"{offer.name} has no file {digest.hex()}")
        causes = []
        for location in self._catalog.locations(offer, digest):
            try:
                if opened := self._open_at(location, digest):
                    return opened
                causes.append(f"{location}: changed since it was named")
            except OSError as error:
                if error.errno not in _GONE:
                    raise TransientError(f"{location}: {error.strerror}") from None
                causes.append(f"{location}: changed since it was named ({error.strerror})")
        if not causes:
            raise NotOffered(f"{offer.name} is not offered from any path")
        raise ChangedError(causes[0])

    def batch(self, digests: list[bytes]) -> Pieces:
        """One frame for each digest."""
        left = iter(digests)
        with closing(self):
            while True:
                pending = bytearray()
                awkward = self._read_small(left, pending)
                if awkward is None and not pending:
                    return
                if awkward is None:
                    yield pending
                    continue
                try:
                    descriptor, size = self.open(awkward)
                except ChangedError as error:
                    yield pending + frame(Tag.CHANGED, str(error).encode())
                    return
                try:
                    if size >= LARGE:
                        yield pending + frame(Tag.LARGE, b"")
                    else:
                        yield pending + FRAME.pack(Tag.DATA, size)
                        yield Span(descriptor, 0, size)
                finally:
                    os.close(descriptor)

    def _read_small(self, digests: Iterator[bytes], pending: bytearray) -> bytes | None:
        """The hot loop. Stops when a piece is full, or gives a digest that needs more care."""
        files, place = self._offer.files, self._offer.newest
        if place is None:
            return next(digests, None)
        pack, data_tag, hasher = FRAME.pack, int(Tag.DATA), constructor(self._offer.name.basis)
        entered = None
        # Threads that make short system calls at once spend their time passing the GIL around.
        # So they take turns, unless the one whose turn it is waits for a slow disk.
        my_turn = _reading.acquire(timeout=_TURN_SECONDS)
        try:
            for digest in digests:
                directory, name = files[digest][0]
                try:
                    if directory is not entered:
                        self._enter(place, directory)
                        entered, parent = directory, self._directory
                        since = 0 if self._doubt or self._verify else place.since_ns
                    descriptor = os.open(name, _OPEN_INSIDE, dir_fd=parent)
                    try:
                        info = os.fstat(descriptor)
                        if info.st_size >= _COPY_BELOW or not stat.S_ISREG(info.st_mode):
                            return digest
                        data = os.read(descriptor, info.st_size)
                    finally:
                        os.close(descriptor)
                except OSError:
                    return digest
                if info.st_ctime_ns >= since and hasher(data).digest() != digest:
                    return digest
                pending += pack(data_tag, len(data))
                pending += data
                if len(pending) >= _PIECE:
                    break
            return None
        finally:
            if my_turn:
                _reading.release()

    def close(self) -> None:
        if self._entered is not None:
            self._entered = None
            os.close(self._directory)

    def _open_at(self, location: Location, digest: bytes) -> tuple[int, int] | None:
        place, directory, name = location
        if name:
            self._enter(place, directory)
            descriptor = os.open(name, _OPEN_INSIDE, dir_fd=self._directory)
        else:
            descriptor = os.open(place.path, _OPEN)
        opened = None
        try:
            info = os.fstat(descriptor)
            moved = self._doubt if name else (info.st_dev, info.st_ino) != place.inode
            doubt = moved or self._verify or info.st_ctime_ns >= place.since_ns
            if stat.S_ISREG(info.st_mode) and (
                not doubt or _digest_of_open(descriptor, info, self._offer.name.basis) == digest
            ):
                opened = descriptor, info.st_size
            return opened
        finally:
            if opened is None:
                os.close(descriptor)

    def _enter(self, place: Place, directory: tuple[bytes, ...]) -> None:
        """A directory below the one that is open is reached from there, not from the top."""
        was_in, at = self._entered or (None, ())
        if was_in != place or directory[: len(at)] != at:
            self.close()
            self._directory = os.open(place.path, _OPEN | os.O_DIRECTORY)
            self._entered, self._doubt = (place, at := ()), True
            info = os.fstat(self._directory)
            moved = (info.st_dev, info.st_ino) != place.inode
            self._doubt = moved or info.st_ctime_ns >= place.since_ns
        try:
            for name in directory[len(at) :]:
                inner = os.open(name, _OPEN_INSIDE | os.O_DIRECTORY, dir_fd=self._directory)
                os.close(self._directory)
                self._directory = inner
                self._doubt = self._doubt or os.fstat(inner).st_ctime_ns >= place.since_ns
        except BaseException:
            self.close()
            raise
        self._entered = place, directory
