"""When `stat` can vouch for a file's bytes.

A stamp is a file's mode, inode, size, mtime and ctime. The invariant: a digest is kept with a stamp
only if every later change to the bytes must change the stamp. That holds if, before the first byte
was read, the file system's clock had passed the ctime and nobody had the file open for writing.
"""

import ctypes
import errno
import fcntl
import os
import signal
import struct
import time
from operator import attrgetter

# What a file system's stamps are worth.
UNTRUSTED, NETWORK, LOCAL = range(3)

_OVERLAY = 0x794C7630

# By statfs type. Left out on purpose: tmpfs, where a write through a mapping moves no time, and FAT
# and FUSE, which may have no true ctime.
_STORAGE = {
    0xEF53: LOCAL,  # ext2, ext3, ext4
    0x58465342: LOCAL,  # XFS
    0x9123683E: LOCAL,  # Btrfs
    0x2FC12FC1: LOCAL,  # ZFS
    0xF2F52010: LOCAL,  # F2FS
    0xCA451A4E: LOCAL,  # bcachefs
    _OVERLAY: LOCAL,
    0x6969: NETWORK,  # NFS
    0x0BD00BD0: NETWORK,  # Lustre
    0x47504653: NETWORK,  # GPFS
    0x00C36400: NETWORK,  # CephFS
    0x19830326: NETWORK,  # BeeGFS
    0xAAD7AAEA: NETWORK,  # PanFS
}

STAMP = struct.Struct("<IQqdq")  # mtime as a float: users can set one that overflows nanoseconds.
stamp_fields = attrgetter("st_mode", "st_ino", "st_size", "st_mtime", "st_ctime_ns")
NO_STAMP = bytes(STAMP.size)  # Matches no file.

READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY  # Does not hang if a FIFO took a file's place.

SECOND = 1_000_000_000
_CLOCK_REALTIME_COARSE = 5  # The clock that Linux stamps files with.
_TICK = SECOND // 50  # Longer than that of any clock that gives fractions of a second.
_SKEW = 300 * SECOND  # How far a file server's clock may be behind ours.
# A write through a mapping moves the ctime only if the page was clean. Linux cleans pages after
# some 35 s, so later writes to a file that has been still for this long do show.
WRITEBACK = 60 * SECOND

_SIGURG = int(signal.SIGURG)
_libc = ctypes.CDLL(None)
_Statfs = ctypes.c_long * 32


def storage_of(path: bytes) -> int:
    kind = _file_system(path)
    if kind == _OVERLAY and _fits_in_memory(path):
        return UNTRUSTED
    return _STORAGE.get(kind, UNTRUSTED)


def _fits_in_memory(path: bytes) -> bool:
    """An overlay's size is all that it tells of its upper layer, which may be a tmpfs."""
    try:
        info = os.statvfs(path)
    except OSError:
        return True
    return info.f_blocks * info.f_frsize <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")


def _file_system(file: bytes | int) -> int:
    answer = _Statfs()
    ask = _libc.fstatfs if isinstance(file, int) else _libc.statfs
    return 0 if ask(file, answer) else int(answer[0] & 0xFFFFFFFF)


def stamp_of(info: os.stat_result) -> bytes:
    return STAMP.pack(*stamp_fields(info))


def revalidated(path: bytes, directory: int | None = None, flags: int = 0) -> os.stat_result:
    """NFS may answer `stat` from a cache a minute old, but asks the server at each `open`."""
    descriptor = os.open(path, READ | flags, dir_fd=directory)
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def clock() -> int:
    return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)


def has_passed(ctime: int, now: int, storage: int) -> bool:
    """Whether any change made after `now` must get a later ctime."""
    if storage == LOCAL:
        return now > ctime if ctime % SECOND else now >= ctime + SECOND
    return storage == NETWORK and now > ctime + _SKEW


def wait_out(ctime: int, storage: int, patience: float) -> bool:
    """Let the tick of a ctime that was just seen go by, unless that takes over `patience` seconds.

    This needs no agreement between clocks: whichever gave the ctime had already reached it.
    """
    longest = (_TICK if ctime % SECOND else SECOND + _TICK) / SECOND
    if storage == UNTRUSTED or longest > patience:
        return False
    deadline = time.monotonic() + longest
    while not has_passed(ctime, clock(), storage):
        if time.monotonic() > deadline:
            return storage == NETWORK or has_passed(ctime, clock(), storage)
        time.sleep(0.0005)
    return True


def has_writer(descriptor: int) -> bool | None:
    """Whether a local file is open or mapped for writing. None if we cannot tell.

    Linux refuses a read lease on such a file. We give the lease back at once. Only its owner may
    ask, and on overlayfs a mapping holds the file underneath, which the lease does not see.
    """
    try:
        # A writer that comes in between signals us, by default with the fatal SIGIO.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, _SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    return None if _file_system(descriptor) == _OVERLAY else False


def is_settled(descriptor: int, ctime: int, storage: int, patience: float) -> bool:
    """Whether what is read from now on may be kept with the stamp that has this ctime."""
    now = clock()
    if not (has_passed(ctime, now, storage) or wait_out(ctime, storage, patience)):
        return False
    if storage == NETWORK:  # The server stamps each write when it arrives.
        return True
    writer = has_writer(descriptor)
    return now > ctime + WRITEBACK if writer is None else not writer
