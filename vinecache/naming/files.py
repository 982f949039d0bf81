"""Hashing one file, which may be huge, and may change meanwhile."""

import os
import resource
import stat
from collections.abc import Callable, Iterator

from vinecache.errors import ChangedError, VinecacheError
from vinecache.naming.algorithms import constructor, parallel_hasher
from vinecache.naming.processes import Helper, can_fork, cores
from vinecache.naming.stamps import READ, UNTRUSTED, is_settled, stamp_fields, stamp_of, storage_of
from vinecache.settings import StrPath

SMALL = 256 << 10  # Up to here, a file is read in one call.
HUGE = 32 << 20  # From here, a file can pay for a helper process.
ATTEMPTS = 4

_WINDOW = 128 << 20
_WORTH_AN_INTERPRETER = 192 << 20

# Digest, size, whether it is executable, and the stamp if that vouches for the digest.
Hashed = tuple[bytes, int, bool, bytes | None]
Advance = Callable[[int], None]  # Is told how many of a file's bytes are done.


def hash_file(path: StrPath | bytes, algorithm: str) -> tuple[bytes, int]:
    """The raw digest and the size, with no index."""
    return examine(os.fsencode(path), algorithm, UNTRUSTED, alone=True)[:2]


def examine(
    path: bytes,
    algorithm: str,
    storage: int,
    flags: int = 0,
    alone: bool = False,
    advance: Advance | None = None,
) -> Hashed:
    """Hash a regular file, again if it changes meanwhile. `alone`: it may use every core."""
    previous = None
    for _ in range(ATTEMPTS):
        descriptor = os.open(path, READ | flags)
        try:
            before = os.fstat(descriptor)
            if not stat.S_ISREG(before.st_mode):
                raise refusal(path, before.st_mode)
            settled = storage != UNTRUSTED and is_settled(
                descriptor, before.st_ctime_ns, storage, _patience(before.st_size)
            )
            found = _mapped(path, descriptor, before, algorithm, advance) if alone else None
            found = found or _read(descriptor, before.st_size, algorithm, advance)
            still = stamp_fields(os.fstat(descriptor)) == stamp_fields(before)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fsdecode(path)) from None
        finally:
            os.close(descriptor)
        if found[1] > before.st_size + HUGE:
            continue
        # Each new hard link moves the ctime, so two readings that agree also count.
        if still or found == previous:
            stamp = stamp_of(before) if still and settled else None
            return *found, bool(before.st_mode & stat.S_IXUSR), stamp
        previous = found
    raise restless(path)


def refusal(path: bytes, mode: int) -> VinecacheError:
    kinds = {stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket", stat.S_IFDIR: "a directory"}
    kind = kinds.get(stat.S_IFMT(mode), "a device")
    return VinecacheError(f"{os.fsdecode(path)}: is {kind}, which cannot be named as a file")


def restless(path: bytes) -> ChangedError:
    return ChangedError(f"{os.fsdecode(path)}: keeps changing while it is read")


def _patience(size: int) -> float:
    """How long to wait for a fresh file to settle, rather than hash it again next time."""
    return 0.0 if size <= SMALL else 0.05 if size < 8 * HUGE else 2.0


def _read(descriptor: int, size: int, algorithm: str, advance: Advance | None) -> tuple[bytes, int]:
    hasher, done = constructor(algorithm)(), 0
    view = memoryview(bytearray(min(max(size, 4096), SMALL)))
    # Files in /proc are longer than they say, but a growing file is not followed for ever.
    while done <= size + HUGE and (count := os.readv(descriptor, [view])):
        hasher.update(view[:count])
        done += count
        if advance:
            advance(done)
    return hasher.digest(), done


def _mapped(
    path: bytes, descriptor: int, info: os.stat_result, algorithm: str, advance: Advance | None
) -> tuple[bytes, int] | None:
    """Hash without copying, in a helper: a mapped file that shrinks kills its reader with SIGBUS.

    None if that does not pay, or did not work.
    """
    size = info.st_size
    if size < HUGE or (size < _WORTH_AN_INTERPRETER and not can_fork()):
        return None
    if info.st_blocks * 1024 < size and storage_of(path) == UNTRUSTED:
        return None  # Sparse, and maybe on tmpfs, where a mapping fills the holes that it reads.
    constructor(algorithm)  # Imported once here, not in every fork.
    try:
        helper = Helper(_hash_windows, (descriptor, size, algorithm), (descriptor,), can_fork())
    except OSError:
        return None
    with helper:
        for item in helper:
            if isinstance(item, bytes):
                return item, size
            if advance:
                advance(item)
    return None


def _hash_windows(descriptor: int, size: int, algorithm: str) -> Iterator[int | bytes]:
    import mmap

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    hasher = parallel_hasher(algorithm, cores())
    for offset in range(0, size, _WINDOW):
        length = min(_WINDOW, size - offset)
        with mmap.mmap(descriptor, length, prot=mmap.PROT_READ, offset=offset) as window:
            hasher.update(memoryview(window))
        yield offset + length
    yield hasher.digest()
