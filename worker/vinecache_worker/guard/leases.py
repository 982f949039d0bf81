"""Files that must stay as they are.

Linux tells the holder of a lease before anyone may open the file for writing, through whichever
link. So the bytes of a leased file need no looking at.
"""

import contextlib
import fcntl
import functools
import os
import resource
import signal
import stat
import threading
from collections.abc import Container

from vinecache.errors import VinecacheError
from vinecache.naming.stamps import READ
from vinecache.settings import trusts_tasks
from vinecache.store.objects import SEAL_NS
from vinecache_worker.guard.modes import RIGHTS, Modes, rights
from vinecache_worker.guard.suspects import Suspects
from vinecache_worker.guard.unleased import Unleased, fingerprint_of
from vinecache_worker.guard.vouchers import Voucher

_BREAK = int(signal.SIGRTMIN)  # Unlike SIGIO, it is queued, and says which lease.
_SPARE_DESCRIPTORS = 512
_MOST_LEASES = 60_000
_leases: dict[int, tuple["Files", str]] = {}  # All of this process's, by descriptor.

Original = tuple[int, str]  # A file's mode, and its fingerprint if it has no lease.
Verdict = tuple[bool, int]  # Whether files are sound, and `Modes.stirs`.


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


class Files:
    def __init__(self, paths: list[str], executables: Container[str] | None, sealed: bool) -> None:
        """`executables` is None for files that no task or peer has had yet.

        With `sealed`, they are sound only if they have their seals now. Otherwise tasks may write
        to them, and a lease would fail those that will not wait, such as `truncate`.
        """
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._descriptors: dict[str, int] = {}
        self._unleased: dict[str, Unleased] = {}
        self._opened: set[str] = set()  # Those that had a lease, and can have one again.
        self._sound = True
        self._voucher = Voucher()
        self._modes = Modes((), self._voucher.revoke)
        with self._lock:
            try:
                for path in paths:
                    if not (sealed and self._lease(path)):
                        self._unleased[path] = Unleased(path)
                self._sound = self._begin_sound(paths, executables, sealed)
            except (OSError, VinecacheError):
                self._sound = False

    def _begin_sound(
        self, paths: list[str], executables: Container[str] | None, sealed: bool
    ) -> bool:
        files = [self._descriptors.get(path, path) for path in paths]
        self._modes = Modes(files, self._voucher.revoke)
        # In this order: a guard that finds damage breaks the seal, and then withdraws its link.
        suspects = Suspects().fingerprints() if sealed else {}
        for path, file in zip(paths, files, strict=True):
            info = os.stat(file)
            self._modes.add(path, info)
            fingerprint = suspects and suspects.get((info.st_dev, info.st_ino))
            if (
                (sealed and info.st_mtime_ns > SEAL_NS)
                or (fingerprint and fingerprint_of(path) != fingerprint)
                or (executables is not None and rights(info.st_mode) != RIGHTS[path in executables])
            ):
                return False
        return True

    def unwatched(self) -> dict[int, Original]:
        """All of them by inode, if a change to one could be put back unseen."""
        if self._modes.watched and all(file.watched for file in self._unleased.values()):
            return {}
        fingerprints = {path: file.fingerprint for path, file in self._unleased.items()}
        return {
            inode: (mode, fingerprints.get(path, ""))
            for path, (inode, mode, _) in self._modes.found.items()
        }

    def fingerprints(self) -> list[str]:
        """Of those that have no lease."""
        return [file.fingerprint for file in self._unleased.values()]

    def _lease(self, path: str) -> bool:
        if room() <= 0:
            return False
        descriptor = os.open(path, READ | os.O_NOFOLLOW)
        _leases[descriptor] = self, path
        self._descriptors[path] = descriptor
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
            if self._sound and self._descriptors and not self._unleased:
                [(path, descriptor)] = self._descriptors.items()
                _, mode, _ = self._modes.found[path]
                self._voucher.issue(voucher + "x" * bool(mode & stat.S_IXUSR), descriptor)
        return self._voucher.name is not None

    def _release(self, descriptor: int) -> None:
        self._voucher.withdraw()
        del self._descriptors[_leases.pop(descriptor)[1]]
        os.close(descriptor)

    def admit_writer(self, descriptor: int) -> None:
        """The writer waits for this. It may well write nothing, as SQLite does for a query."""
        with self._lock:
            holder, path = _leases.get(descriptor, (None, ""))
            if holder is not self or not _is_breaking(descriptor):
                return
            try:
                self._voucher.withdraw()
                file = self._unleased[path] = Unleased(path)
                self._opened.add(path)
                file.denounce()
                self._sound &= os.path.samestat(file.status, os.fstat(descriptor))
                self._sound &= file.watched or trusts_tasks()  # A copy may be under way.
                # This fails if we took so long that the kernel has let the writer in.
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            except (OSError, VinecacheError):
                self._sound = False
            self._release(descriptor)

    def look(self, thorough: bool) -> Verdict:
        with self._lock:
            for path, file in list(self._unleased.items()):
                if not file.unchanged():
                    self._sound = False
                    with contextlib.suppress(OSError):
                        os.utime(path)  # No store may hand it out again.
                elif path in self._opened and not file.is_open:
                    self._lease_again(file)
            stirs = self._modes.stirs(self._descriptors, thorough)
            self._sound &= not self._modes.changed
            return self._sound, stirs

    def _lease_again(self, file: Unleased) -> None:
        with contextlib.suppress(OSError):
            if self._lease(file.path):
                self._sound &= file.unchanged()  # A writer may have come and gone meanwhile.
                self._unleased.pop(file.path).close()

    def close(self) -> None:
        with self._lock:
            while self._unleased:
                self._unleased.popitem()[1].close()
            self._modes.close(self._descriptors)
            for descriptor in list(self._descriptors.values()):
                self._release(descriptor)
