"""Files that must stay as they are.

Linux tells the holder of a lease before anyone may open the file for writing, through whichever
link. So a leased file needs no looking at. One without a lease is compared with what it was.
"""

import contextlib
import fcntl
import functools
import os
import resource
import signal
import threading
from dataclasses import dataclass

from vinecache.errors import VinecacheError
from vinecache.naming.files import hash_file
from vinecache.naming.stamps import READ, has_writer, is_settled, stamp_of, storage_of
from vinecache.service.orders import FINGERPRINT
from vinecache.store.objects import SEAL_NS
from vinecache.store.scratch import remove
from vinecache_worker.guard.events import WRITTEN, events
from vinecache_worker.guard.suspects import Suspects

_BREAK = int(signal.SIGRTMIN)  # Unlike SIGIO, it is queued, and says which lease.
_SPARE_DESCRIPTORS = 512
_MOST_LEASES = 60_000
_leases: dict[int, tuple["Files", str]] = {}  # All of this process's, by descriptor.


def listen() -> None:
    """Call this before the process has threads, since all must block the signal."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Once there are threads, each doubling of the table of descriptors takes milliseconds.
    with open(os.devnull) as anything:
        os.close(fcntl.fcntl(anything, fcntl.F_DUPFD, capacity()))
    signal.pthread_sigmask(signal.SIG_BLOCK, {_BREAK, signal.SIGIO})
    threading.Thread(target=_answer_breaks, daemon=True).start()


@functools.cache
def capacity() -> int:
    """How many leases one process can hold."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return min(max(most - _SPARE_DESCRIPTORS, most // 2), _MOST_LEASES)


def room() -> int:
    return capacity() - len(_leases)


def has_room_to_spare(files: int = 1) -> bool:
    """Half of the room is kept for single files, which leave when they are idle."""
    return room() - files >= capacity() // 2


def _answer_breaks() -> None:
    while True:
        info = signal.sigwaitinfo({_BREAK, signal.SIGIO})
        # si_status lies where si_fd does. SIGIO comes instead when too many signals are queued.
        for descriptor in [info.si_status] if info.si_signo == _BREAK else list(_leases):
            if (lease := _leases.get(descriptor)) and _is_breaking(descriptor):
                threading.Thread(target=lease[0].admit_writer, args=(descriptor,)).start()


def _is_breaking(descriptor: int) -> bool:
    try:
        return fcntl.fcntl(descriptor, fcntl.F_GETLEASE) == fcntl.F_UNLCK
    except OSError:
        return False


def fingerprint_of(path: str) -> str:
    return hash_file(path, FINGERPRINT)[0].hex()


@dataclass
class _Unleased:
    """Each of these misses some change: one undone, one backdated, or one through a mapping."""

    fingerprint: str
    inode_and_mtime: tuple[int, int]
    watch: int | None
    writes: int
    link: str | None = None  # Among the node's suspects.
    stamp: bytes | None = None  # While the file has this, it has that fingerprint.


class Files:
    def __init__(self, paths: list[str], sealed: bool) -> None:
        """With `sealed`, they are sound only if they have their seals now."""
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._descriptors: set[int] = set()
        self._unleased: dict[str, _Unleased] = {}
        self._sound = True
        self._voucher: str | None = None
        with self._lock:
            try:
                self._take(paths, sealed)
            except (OSError, VinecacheError):
                self._sound = False

    def _take(self, paths: list[str], sealed: bool) -> None:
        for path in paths:
            if not self._lease(path):
                self._remember(path)
        # In this order: a guard that finds damage breaks the seal, and then withdraws its link.
        suspects = Suspects().fingerprints()
        for path, info in self._statuses():
            if sealed and info.st_mtime_ns > SEAL_NS:
                self._sound = False
            elif suspects and (fingerprint := suspects.get((info.st_dev, info.st_ino))):
                self._sound &= fingerprint_of(path) == fingerprint

    def _statuses(self) -> list[tuple[str, os.stat_result]]:
        leased = [(_leases[number][1], os.fstat(number)) for number in self._descriptors]
        return leased + [(path, os.lstat(path)) for path in self._unleased]

    def _lease(self, path: str) -> bool:
        if room() <= 0:
            return False
        descriptor = os.open(path, READ | os.O_NOFOLLOW)
        _leases[descriptor] = self, path
        self._descriptors.add(descriptor)
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETOWN, self._process)  # Else nobody hears a thread's.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, _BREAK)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:  # Someone has it open for writing, or the file system gives no leases.
            self._release(descriptor)
            return False
        return True

    def vouch(self, voucher: str) -> bool:
        """For one sound file with its lease: keep this link to it for as long as that holds."""
        with self._lock, contextlib.suppress(OSError):
            if self._sound and self._descriptors and not (self._unleased or self._voucher):
                (descriptor,) = self._descriptors
                os.symlink(f"/proc/{self._process}/fd/{descriptor}", voucher)
                self._voucher = voucher
        return self._voucher is not None

    def _withdraw_voucher(self) -> None:
        if self._voucher:
            remove(self._voucher)
            self._voucher = None

    def _release(self, descriptor: int) -> None:
        self._withdraw_voucher()
        self._descriptors.remove(descriptor)
        del _leases[descriptor]
        os.close(descriptor)

    def _remember(self, path: str) -> _Unleased:
        watch, info = events().watch(path, WRITTEN), os.lstat(path)
        writes = 0 if watch is None else events().count(watch)
        known = _Unleased(fingerprint_of(path), (info.st_ino, info.st_mtime_ns), watch, writes)
        self._unleased[path] = known
        return known

    def admit_writer(self, descriptor: int) -> None:
        """The writer waits for this. It may well write nothing, as SQLite does for a query."""
        with self._lock:
            if descriptor not in self._descriptors or not _is_breaking(descriptor):
                return
            path = _leases[descriptor][1]
            try:
                self._withdraw_voucher()
                known = self._remember(path)
                known.link = Suspects().add(path, known.fingerprint)
                self._sound &= known.inode_and_mtime[0] == os.fstat(descriptor).st_ino
                # This fails if we took so long that the kernel has let the writer in.
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            except (OSError, VinecacheError):
                self._sound = False
            self._release(descriptor)

    def intact(self) -> bool:
        """Whether they have been as they should be all along."""
        with self._lock:
            for path, known in list(self._unleased.items()):
                if not self._unchanged(path, known):
                    self._sound, known.watch, known.fingerprint = False, None, ""
                    with contextlib.suppress(OSError):
                        os.utime(known.link or path)  # No store may hand it out again.
            return self._sound

    def _unchanged(self, path: str, known: _Unleased) -> bool:
        try:
            with open(path, "rb", buffering=0) as stream:
                descriptor = stream.fileno()
                info = os.fstat(descriptor)
                if (
                    info.st_ino,
                    info.st_mtime_ns,
                ) != known.inode_and_mtime or not known.fingerprint:
                    return False
                if stamp_of(info) == known.stamp:
                    return True
                storage = storage_of(os.fsencode(path))
                settled = is_settled(descriptor, info.st_ctime_ns, storage, patience=0)
                leased = has_writer(descriptor) is False and self._lease(path)
            written = known.watch is not None and events().count(known.watch) != known.writes
            if written or fingerprint_of(path) != known.fingerprint:
                return False
        except (OSError, VinecacheError):
            return False
        known.stamp = stamp_of(info) if settled else None
        if leased:
            del self._unleased[path]
            if known.link:
                remove(known.link)
        return True

    def close(self) -> None:
        self.intact()
        with self._lock:
            for descriptor in list(self._descriptors):
                self._release(descriptor)
            for known in self._unleased.values():
                if known.link:
                    remove(known.link)
            self._unleased.clear()
