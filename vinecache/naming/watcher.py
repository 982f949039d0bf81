"""The daemon's local side: threads that keep watched trees named, and answer for them."""

import logging
import os
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from vinecache.errors import VinecacheError, one_line
from vinecache.naming.algorithms import checked
from vinecache.naming.batch import Hashing
from vinecache.naming.channel import Channel
from vinecache.naming.index import Index
from vinecache.naming.local import SOCKET, is_own, runtime_dir, view_of
from vinecache.naming.scan import sweep
from vinecache.naming.watched import WatchedScan

log = logging.getLogger("vinecache")

_QUIET = 0.2  # Seconds without an edit, after which edits are hashed in the background.
_BUSY = 0.5  # How long a request waits for the background before its client is left to sweep.
_RETRY = 5.0


def _share_of_watches() -> int:
    """The limit is for all of a user's programs together, so we leave them a quarter."""
    try:
        with open("/proc/sys/fs/inotify/max_user_watches") as stream:
            return int(stream.read()) * 3 // 4
    except OSError:
        return 0


class _Stopped(Exception):
    pass


class Watch:
    """One tree and its thread. The scan is None while it is being built, or cannot be."""

    def __init__(
        self, path: bytes, algorithm: str, index: Index, spare_watches: Callable[[], int]
    ) -> None:
        self.path = path
        self.algorithm = algorithm
        self.newest: WatchedScan | None = None  # Also while it is being built.
        self.problem = ""
        self.tried = threading.Event()
        self._index = index
        self._spare_watches = spare_watches
        self._scan: WatchedScan | None = None
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="vinecache-watch", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.ident:
            self._thread.join(_RETRY)

    def answer(self, path: bytes, listings: bool) -> tuple[Any, ...] | None:
        if not self._lock.acquire(timeout=_BUSY):
            return None
        try:
            scan = self._scan
            if scan is None or scan.is_slower_than_a_sweep:
                return None
            scan.catch_up(self._hashing())
            directory = scan.directories.get(path)
            if scan.lost or directory is None:
                return None
            below = scan.tree(path, self.algorithm).listings if listings else {}
            return directory.digest.hex(), below, directory.size, directory.files
        finally:
            self._lock.release()

    def describe(self) -> dict[str, Any]:
        scan = self._scan
        return {
            "path": os.fsdecode(self.path),
            "algorithm": self.algorithm,
            "directories": len(scan.directories) if scan else 0,
            "swept": len(scan.swept) if scan else 0,
            "problem": self.problem,
        }

    def _hashing(self) -> Hashing:
        return Hashing(self.algorithm, self._index, self._end_if_stopped)

    def _end_if_stopped(self, *_: object) -> None:
        if self._stopped.is_set():
            raise _Stopped

    def _run(self) -> None:
        while not self._stopped.is_set():
            start, pause = time.monotonic(), _QUIET
            try:
                self._follow(self._build())
            except _Stopped:
                return
            except (OSError, VinecacheError) as error:
                if self.problem != one_line(error):
                    log.warning("not watching %s: %s", os.fsdecode(self.path), one_line(error))
                self.problem = one_line(error)
                pause = max(_RETRY, 10 * (time.monotonic() - start))
            finally:
                with self._lock:
                    scan, self.newest, self._scan = self.newest, None, None
                if scan:
                    scan.close()
                self.tried.set()
            self._stopped.wait(pause)

    def _build(self) -> WatchedScan:
        sweep(self.path, self._hashing())  # First, or our own reading would flood the queue.
        scan = self.newest = WatchedScan(self.path, self._spare_watches)
        scan.update(self._hashing())
        scan.catch_up(self._hashing())
        scan.save(self._hashing())
        self._scan, self.problem = scan, ""
        self.tried.set()
        return scan

    def _follow(self, scan: WatchedScan) -> None:
        """Keep the queue short, and hash edits once they pause, in a tenth of the time at most."""
        poll = select.poll()
        poll.register(scan.events, select.POLLIN)
        due = 0.0
        while not scan.lost:
            if poll.poll(_QUIET * 1000):
                self._stopped.wait(0.01)  # Lets events gather, and a request go first.
            self._end_if_stopped()
            with self._lock:
                start = time.monotonic()
                if scan.read_events():
                    due = max(due, start + _QUIET)
                elif start >= due and not scan.lost and not scan.is_idle:
                    try:
                        scan.work_ahead(self._hashing())
                        scan.save(self._hashing())
                        self.problem, pause = "", 0.0
                    except (OSError, VinecacheError) as error:
                        self.problem, pause = one_line(error), _RETRY
                    due = start + pause + 10 * (time.monotonic() - start)


class LocalNaming:
    """Serves the owner's Unix socket. The caller makes sure that it is the only one."""

    def __init__(self, cache_dir: str, most_watches: int | None = None) -> None:
        self._cache_dir = cache_dir
        self._most_watches = _share_of_watches() if most_watches is None else most_watches
        self._index = Index(cache_dir)
        self._watches: dict[bytes, Watch] = {}
        self._lock = threading.Lock()

    def start(self) -> None:
        self._path = os.path.join(runtime_dir(self._cache_dir), SOCKET)
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self._path)
        self._listener.listen(socket.SOMAXCONN)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._accept, name="vinecache-local", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        for path in list(self._watches):
            self._unwatch(path)
        self._index.close()

    def _accept(self) -> None:
        while not self._stopped.is_set():
            try:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()
            except (OSError, RuntimeError):  # Stopped, or out of descriptors or threads.
                self._stopped.wait(_QUIET)

    def _serve(self, connection: socket.socket) -> None:
        with closing(Channel(connection)) as channel, suppress(OSError, _Stopped):
            connection.settimeout(10)
            if not is_own(connection):
                return
            try:
                reply = ("", self._answer(channel.receive()))
            except (OSError, VinecacheError) as error:
                reply = (one_line(error), None)
            channel.send(*reply)

    def _answer(self, request: object) -> object:
        match request:
            case ("name", bytes(path), view, str(algorithm), bool(listings)):
                for watch in list(self._watches.values()):
                    inside = (path + b"/").startswith(watch.path + b"/")
                    if inside and watch.algorithm == algorithm and view_of(path) == view:
                        return watch.answer(path, listings)
                return None
            case ("watch", bytes(path), str(algorithm)):
                return self._watch(path, algorithm)
            case ("unwatch", bytes(path)):
                return self._unwatch(path)
            case ("list",):
                return [watch.describe() for watch in list(self._watches.values())]
        raise VinecacheError("the daemon does not know this request; restart it")

    def _watch(self, path: bytes, algorithm: str) -> dict[str, Any]:
        checked(algorithm)
        if (os.fsencode(os.path.realpath(self._cache_dir)) + b"/").startswith(
            path.rstrip(b"/") + b"/"
        ):
            raise VinecacheError(f"{os.fsdecode(path)}: holds the cache folder, so it never rests")
        with self._lock:
            watch = self._watches.get(path)
            if watch is None or watch.algorithm != algorithm or watch.problem:
                self._unwatch(path)
                watch = Watch(path, algorithm, self._index, self._spare_watches)
                self._watches[path] = watch
                watch.start()
        watch.tried.wait()
        if watch.problem:
            self._unwatch(path)
            raise VinecacheError(watch.problem)
        return watch.describe()

    def _unwatch(self, path: bytes) -> bool:
        if watch := self._watches.pop(path, None):
            watch.stop()
        return watch is not None

    def _spare_watches(self) -> int:
        scans = [watch.newest for watch in list(self._watches.values())]
        return self._most_watches - sum(scan.watches for scan in scans if scan)
