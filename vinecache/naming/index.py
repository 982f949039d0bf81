"""The stat index on disk: rows that spare us reading unchanged files.

It is disposable. Whatever goes wrong here is a miss, and each row carries a checksum, so even a
database that two hosts wrote without working locks costs only time.
"""

from __future__ import annotations

import errno
import fcntl
import marshal
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress

from xxhash import xxh3_64_digest, xxh3_64_intdigest, xxh3_128_digest

from vinecache.errors import VinecacheError
from vinecache.naming.stamps import LOCAL
from vinecache.settings import private_dir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LIMIT = 512 << 20  # Bytes: some three million files.

_LOCK_WAIT = 1.0  # Seconds, as are the next three.
_REST = 10.0  # How long a database that failed is left alone.
_WRITE_BEHIND = 1.0
_RENEWAL = 7 * 86400  # A row that is read at this age is written again, to outlive unused ones.
_BATCH = 500
_HOST = os.fsencode(os.uname().nodename)

# One for all databases, and held across a fork. SQLite notes a process's file locks in its memory,
# so the child of a fork made in mid-transaction would find the database locked for ever.
_lock = threading.RLock()


class Index:
    """Plain data by key. For many threads and processes at once."""

    def __init__(self, cache_dir: str, limit: int = LIMIT) -> None:
        self._database = _Database(cache_dir, limit)
        weakref.finalize(self, self._database.close)  # Also at exit.

    @staticmethod
    def key(algorithm: str, path: bytes, info: os.stat_result, storage: int) -> bytes:
        """Local inodes keep their rows when renamed. Network paths share theirs among hosts."""
        if storage == LOCAL:
            place = b"%b %d %d" % (_HOST, info.st_dev, info.st_ino)
        else:
            place = os.path.abspath(path)
        return xxh3_128_digest(b"%b %o %b" % (algorithm.encode(), info.st_mode >> 12, place))

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Any]:
        return self._database.get(keys) if keys else {}

    def put(self, key: bytes, value: Any) -> None:
        """Other processes see the row after `flush`, `close` or exit."""
        data = marshal.dumps(value, 4)
        self._database.put(key, xxh3_64_digest(data, xxh3_64_intdigest(key)) + data)

    def flush(self, only_if_due: bool = False) -> None:
        self._database.flush(only_if_due)

    def close(self) -> None:
        self._database.close()


class _Database:
    def __init__(self, cache_dir: str, limit: int) -> None:
        self._folder = os.path.join(cache_dir, "index-1")
        self._path = os.path.join(self._folder, "stat.sqlite")
        self._limit = limit
        self._connection: sqlite3.Connection | None = None
        self._rests_until = 0.0
        self._inode = 0
        self._vfs = "unix"
        self.start_afresh()
        _databases.add(self)

    def start_afresh(self) -> None:
        """Also in a forked child, which must neither use nor close its parent's connection."""
        if self._connection:
            _inherited.append(self._connection)
        self._connection = None
        self._unwritten: dict[bytes, bytes] = {}
        self._due = 0.0

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Any]:
        with _lock:
            rows = {key: self._unwritten[key] for key in keys if key in self._unwritten}
            wanted = [key for key in keys if key not in rows]

            def read(connection: sqlite3.Connection) -> None:
                old = time.time() - _RENEWAL
                for start in range(0, len(wanted), _BATCH):
                    batch = wanted[start : start + _BATCH]
                    query = f"SELECT * FROM rows WHERE key IN (?{',?' * (len(batch) - 1)})"
                    for key, written, row in connection.execute(query, batch).fetchall():
                        if type(key) is type(row) is bytes and type(written) is int:
                            rows[key] = row
                            if written < old:
                                self.put(key, row)

            if wanted:
                self._attempt(read)
        found = {}
        for key, row in rows.items():
            data = memoryview(row)[8:]
            if row[:8] == xxh3_64_digest(data, xxh3_64_intdigest(key)):
                found[key] = marshal.loads(data)
        return found

    def put(self, key: bytes, row: bytes) -> None:
        with _lock:
            self._unwritten[key] = row

    def flush(self, only_if_due: bool) -> None:
        with _lock:
            if not self._unwritten:
                return
            now = time.monotonic()
            if only_if_due and now < self._due:
                return
            self._due = now + _WRITE_BEHIND
            # Rows that cannot be written still serve this process, within the same limit.
            if self._attempt(self._write) or sum(map(len, self._unwritten.values())) > self._limit:
                self._unwritten.clear()

    def close(self) -> None:
        with _lock:
            if os.path.isdir(self._folder):  # Or we would bring back a folder that was removed.
                self.flush(only_if_due=False)
            self._disconnect()

    def _write(self, connection: sqlite3.Connection) -> None:
        now = int(time.time())
        connection.execute("BEGIN IMMEDIATE")
        connection.executemany(
            "REPLACE INTO rows VALUES (?, ?, ?)",
            [(key, now, row) for key, row in self._unwritten.items()],
        )
        while _bytes_used(connection) > self._limit:
            oldest = "SELECT rowid FROM rows ORDER BY 1 LIMIT (SELECT count(*) / 4 + 1 FROM rows)"
            if not connection.execute(f"DELETE FROM rows WHERE rowid IN ({oldest})").rowcount:
                break
        connection.execute("COMMIT")

    def _attempt(self, work: Callable[[sqlite3.Connection], None]) -> bool:
        if time.monotonic() < self._rests_until:
            return False
        for _ in range(2):
            try:
                work(self._connection or self._connect())
                return True
            except (sqlite3.Error, OSError, VinecacheError, UnicodeError, MemoryError) as error:
                import logging

                logging.getLogger("vinecache").debug("%s: not used: %s", self._path, error)
                self._disconnect()
                if not self._recover(error):
                    break
            except BaseException:
                self._disconnect()  # Ctrl-C must not leave a transaction open.
                raise
        self._rests_until = time.monotonic() + _REST
        return False

    def _recover(self, error: Exception) -> bool:
        """Remove a damaged database. Whether another try may succeed."""
        code = getattr(error, "sqlite_errorcode", 0)
        if code == sqlite3.SQLITE_READONLY_DBMOVED:  # Somebody else removed it.
            return True
        refused = code & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_IOERR)
        if refused and self._vfs == "unix" and _lacks_locks(self._folder):
            self._vfs = "unix-none"  # Or nothing would ever be remembered here.
            return True
        damage = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
        if isinstance(error, OSError | VinecacheError) or (code and code & 0xFF not in damage):
            return False
        with suppress(OSError):
            if os.stat(self._path).st_ino == self._inode:
                os.unlink(self._path)
                os.unlink(f"{self._path}-journal")
        return True

    def _connect(self) -> sqlite3.Connection:
        private_dir(os.path.dirname(self._folder))
        private_dir(self._folder)
        address = f"file:{''.join(f'%{byte:02x}' for byte in os.fsencode(self._path))}"
        self._connection = sqlite3.connect(
            f"{address}?vfs={self._vfs}",
            timeout=_LOCK_WAIT,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        self._inode = os.stat(self._path).st_ino
        # A rollback journal, since WAL needs memory that hosts cannot share.
        self._connection.executescript(
            "PRAGMA synchronous = OFF; PRAGMA page_size = 16384; PRAGMA journal_mode = TRUNCATE;"
            "CREATE TABLE IF NOT EXISTS rows (key BLOB UNIQUE, written INTEGER, row BLOB)"
        )
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
            self._connection = None


def _lacks_locks(folder: str) -> bool:
    """As Lustre without `flock` and NFS without its lock daemon do. SQLite does not say."""
    # On a file of its own, since closing the database's would drop all our locks on it.
    with suppress(OSError), open(os.path.join(folder, "lock-probe"), "a+b") as probe:
        try:
            fcntl.lockf(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in (errno.EAGAIN, errno.EACCES)
    return False


def _bytes_used(connection: sqlite3.Connection) -> int:
    pages, free, size = (
        int(connection.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


_databases: weakref.WeakSet[_Database] = weakref.WeakSet()
_inherited: list[sqlite3.Connection] = []


def _before_fork() -> None:
    _lock.acquire(timeout=_REST)  # A hung mount must not hang the caller's forks.


def _after_fork_in_parent() -> None:
    with suppress(RuntimeError):
        _lock.release()


def _after_fork_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    for database in _databases:
        database.start_afresh()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
