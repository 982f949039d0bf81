"""Naming a directory tree: list what may have changed, check its runs, sum up from the leaves."""

import errno
import os
import stat

from vinecache.errors import VinecacheError
from vinecache.naming import runs
from vinecache.naming.algorithms import constructor
from vinecache.naming.batch import Hashing, hash_files
from vinecache.naming.directory import Directory, read_directory
from vinecache.naming.files import ATTEMPTS, restless
from vinecache.naming.listing import HEADER, Kind, encode_entry, listing_digest
from vinecache.naming.names import Cachename
from vinecache.naming.processes import spread
from vinecache.naming.stamps import NO_STAMP, STAMP, UNTRUSTED, stamp_of
from vinecache.naming.tree import MAX_DEPTH, Tree
from vinecache.settings import StrPath

# What we get when an entry is removed or replaced after its directory was listed.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ESTALE)


def scan_tree(path: StrPath | bytes, algorithm: str) -> Tree:
    """The tree as it is now, with no index."""
    return sweep(os.fsencode(path), Hashing(algorithm))


def sweep(path: bytes, hashing: Hashing) -> Tree:
    scan = Scan(path)
    try:
        scan.update(hashing)
    finally:
        scan.save(hashing)
    return scan.tree(scan.root, hashing.algorithm)


class Scan:
    """What is known of a tree, and what must still be looked at. It survives a failed update."""

    patience = 0.05  # Seconds that a run may wait for a file written in this very clock tick.

    def __init__(self, path: bytes) -> None:
        # Without trailing slashes, so that the parent of a path is all before its last slash.
        self.root = path.rstrip(b"/") or (b"/." if path else path)
        self.directories = {self.root: Directory(self.root, 0)}
        self.unlisted = {self.root}
        self.unchecked: dict[bytes, set[int]] = {}  # Directory -> places of runs.
        self._unsummed: set[bytes] = set()
        self._unsaved: set[bytes] = set()

    @property
    def is_idle(self) -> bool:
        return not (self.unlisted or self.unchecked or self._unsaved)

    def before_listing(self, directory: Directory) -> None:
        """For a watcher, as are the next two."""

    def after_listing(self, directory: Directory) -> None:
        """Its files have not been looked at yet."""

    def after_forgetting(self, directory: Directory) -> None:
        """It has left the tree."""

    def forget(self, path: bytes) -> None:
        """Drop a subtree. Listing its parent finds it again, if it is still there."""
        paths = [path]
        while paths:
            if directory := self.directories.pop(paths.pop(), None):
                paths += directory.children()
                self.unchecked.pop(directory.path, None)
                for waiting in (self.unlisted, self._unsummed, self._unsaved):
                    waiting.discard(directory.path)
                self.after_forgetting(directory)
        self.unlisted.add(path.rpartition(b"/")[0])

    def update(self, hashing: Hashing) -> None:
        constructor(hashing.algorithm)  # Imported once here, not in every fork.
        for _ in range(ATTEMPTS):
            self._list_all(hashing)
            self._check(hashing)
            if not self.unlisted:
                self._sum(hashing.algorithm)
                return
        raise restless(min(self.unlisted))

    def tree(self, path: bytes, algorithm: str) -> Tree:
        top = self.directories[path]
        listings, paths = {}, [path]
        while paths:
            directory = self.directories[paths.pop()]
            listings[directory.digest] = directory.listing
            paths += directory.children()
        return Tree(Cachename("dir", algorithm, top.digest.hex()), listings, top.size, top.files)

    def _list_all(self, hashing: Hashing) -> None:
        level = sorted(self.unlisted)
        while level:
            level = self._list([self.directories[path] for path in level], hashing)
            level = [path for path in level if path in self.directories]

    def _list(self, level: list[Directory], hashing: Hashing) -> list[bytes]:
        """Learn the names in these directories. Returns the subdirectories that are new."""
        infos: dict[Directory, os.stat_result] = {}
        failures: dict[Directory, Exception] = {}
        for directory in level:
            path = directory.path
            self.before_listing(directory)
            try:
                info = os.lstat(path) if directory.depth else os.stat(path)
                if not stat.S_ISDIR(info.st_mode):
                    raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
            except OSError as error:
                failures[directory] = error
                continue
            infos[directory] = info
            directory.storage = hashing.storage(path, info)
            if hashing.index and directory.storage != UNTRUSTED:
                directory.key = hashing.index.key(hashing.algorithm, path, info, directory.storage)
        if hashing.index:
            new = [directory for directory in infos if directory.key and not directory.parts]
            rows = hashing.index.get([directory.key or b"" for directory in new])
            for directory in new:
                directory.stamp, directory.parts = rows.get(directory.key or b"", (NO_STAMP, []))

        stale = [each for each, info in infos.items() if each.stamp != stamp_of(info)]
        answers = spread(
            read_directory,
            [(directory.path, directory.storage) for directory in stale],
            [8e-6 + infos[directory].st_size * 3e-9 for directory in stale],
        )
        for directory, answer in zip(stale, answers, strict=True):
            if isinstance(answer, Exception):
                failures[directory] = answer
            elif directory.path in self.directories:
                before = directory.children()
                directory.take(*answer)
                self.unchecked.pop(directory.path, None)
                self._unsaved.add(directory.path)
                for path in set(before).difference(directory.children()):
                    self.forget(path)

        found = []
        for directory in level:
            if directory not in failures and directory.path in self.directories:
                found += self._listed(directory)
        for directory, failure in failures.items():
            self._retry(directory, failure)
        return found

    def _listed(self, directory: Directory) -> list[bytes]:
        new = [path for path in directory.children() if path not in self.directories]
        if new and directory.depth >= MAX_DEPTH:
            root = os.fsdecode(self.root)
            raise VinecacheError(f"{root}: has directories nested more than {MAX_DEPTH} deep")
        self.after_listing(directory)
        self.unchecked[directory.path] = {place for place, _ in directory.runs()}
        self._unsummed.add(directory.path)
        for path in new:
            self.directories[path] = Directory(path, directory.depth + 1)
        self.unlisted.update(new)
        self.unlisted.discard(directory.path)
        return new

    def _retry(self, directory: Directory, error: Exception) -> None:
        """Look again if the error only means that the tree has changed meanwhile."""
        if self.directories.get(directory.path) is not directory:
            return
        if not isinstance(error, OSError):
            raise error
        if error.errno not in _GONE or not (directory.depth or os.path.isdir(self.root)):
            raise OSError(error.errno, error.strerror, os.fsdecode(error.filename or self.root))
        directory.stamp = NO_STAMP
        self.unlisted.add(directory.path)
        if directory.depth:
            self.unlisted.add(directory.path.rpartition(b"/")[0])

    def _check(self, hashing: Hashing) -> None:
        work = [
            (directory, place, run)
            for path, places in self.unchecked.items()
            if path not in self.unlisted
            for directory in [self.directories[path]]
            for place in sorted(places)
            if isinstance(run := directory.parts[place], tuple)
        ]
        counts = [len(run[1]) // STAMP.size or run[0].count(b"/") + 1 for _, _, run in work]
        answers = spread(
            runs.check,
            [
                (each.path, run, hashing.algorithm, each.storage, self.patience)
                for each, _, run in work
            ],
            [
                count * (1.5e-6 if job[2][1] else 8e-6)
                for count, job in zip(counts, work, strict=True)
            ],
            hashing.reporter(counts, "files"),
        )
        incomplete = []
        failures = []
        for (directory, place, _), answer in zip(work, answers, strict=True):
            if isinstance(answer, Exception):
                failures.append((directory, answer))
            elif answer:
                run, large, hashed = answer
                hashing.bytes_hashed += hashed
                if large:
                    incomplete.append((directory, place, run, large))
                else:
                    self._replace(directory, place, run)
        for directory, error in failures:
            self._retry(directory, error)
        self._complete(incomplete, hashing)
        self.unchecked.clear()

    def _complete(
        self, incomplete: list[tuple[Directory, int, runs.Run, list[bytes]]], hashing: Hashing
    ) -> None:
        """Hash the large files that runs were left without."""
        files = []
        for directory, _, _, large in incomplete:
            for name in large:
                path = directory.path + b"/" + name
                try:
                    files.append((path, os.lstat(path)))
                except OSError as error:
                    self._retry(directory, error)
        hashed = hash_files(files, hashing, os.O_NOFOLLOW)
        outcomes = {path: outcome for (path, _), outcome in zip(files, hashed, strict=True)}
        for directory, place, run, large in incomplete:
            found, total = {}, 0
            for name in large:
                outcome = outcomes.get(directory.path + b"/" + name)
                if isinstance(outcome, Exception):
                    self._retry(directory, outcome)
                elif outcome:
                    digest, size, executable, stamp = outcome
                    kind = Kind.EXECUTABLE if executable else Kind.FILE
                    found[name] = (stamp or NO_STAMP, encode_entry(name, kind, digest))
                    total += size
            self._replace(directory, place, runs.complete(run, found, total))

    def _replace(self, directory: Directory, place: int, run: runs.Run) -> None:
        if run != directory.parts[place]:
            directory.parts[place] = run
            self._unsummed.add(directory.path)
            self._unsaved.add(directory.path)

    def _sum(self, algorithm: str) -> None:
        for path in list(self._unsummed):
            while path != self.root and (path := path.rpartition(b"/")[0]) not in self._unsummed:
                self._unsummed.add(path)
        for path in sorted(self._unsummed, key=len, reverse=True):
            directory = self.directories[path]
            pieces, size, files = [HEADER], 0, 0
            for part in directory.parts:
                if isinstance(part, bytes):
                    child = self.directories[path + b"/" + part]
                    pieces.append(encode_entry(part, Kind.DIRECTORY, child.digest))
                    size += child.size
                    files += child.files
                else:
                    pieces.append(part[2])
                    size += part[3]
                    files += part[4]
            directory.listing = b"".join(pieces)
            directory.digest = listing_digest(algorithm, directory.listing)
            directory.size, directory.files = size, files
        self._unsummed.clear()

    def save(self, hashing: Hashing) -> None:
        if hashing.index:
            for path in self._unsaved:
                directory = self.directories[path]
                if directory.key:
                    hashing.index.put(directory.key, (directory.stamp, directory.parts))
            hashing.index.flush()
        self._unsaved.clear()
