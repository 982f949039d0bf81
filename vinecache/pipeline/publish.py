"""The results folder: the user's own copies, and the list of what we put there.

The list is written before what it lists, so a killed run leaves nothing that we cannot account
for. What is not on the list is never deleted or overwritten.
"""

import contextlib
import fcntl
import itertools
import json
import logging
import os
import shutil
from collections.abc import Iterator
from typing import IO

from vinecache.memo.results import Results
from vinecache.naming.namer import Namer
from vinecache.naming.names import Cachename
from vinecache.pipeline.layout import PARTIAL, Layout, replacing
from vinecache.pipeline.ledger import Ledger
from vinecache.pipeline.owners import Owners
from vinecache.pipeline.plan import Plan
from vinecache.pipeline.records import State, chunks, label
from vinecache.pipeline.stored import copy_member, copy_out
from vinecache.pipeline.survey import FOLDER, LINK, contents, survey

log = logging.getLogger("vinecache")

Placed = dict[str, str]  # Path below the results folder -> content name, FOLDER or LINK + text.


class Publisher:
    def __init__(self, layout: Layout, namer: Namer, results: Results) -> None:
        self._layout = layout
        self._root = layout.results
        self._lists = f"{layout.state}/placed"
        self._namer = namer
        self._results = results
        self._real_folders: set[str] = {""}

    def publish(self, plan: Plan, stream: IO[bytes]) -> None:
        """Make the results folder match the ledger in `stream`, then publish the ledger."""
        ledger = Ledger(stream)
        os.makedirs(self._lists, exist_ok=True)
        os.makedirs(self._root, exist_ok=True)
        with open(f"{self._layout.state}/lock", "ab") as lock:
            # Where locks do not work, runs may mix in the results folder until the next repairs it.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            owners = Owners(self._layout, plan)
            for folder in (self._root, self._layout.state):
                for name in os.listdir(folder):
                    if name.startswith(PARTIAL):
                        os.unlink(f"{folder}/{name}")
            for step in owners.abandoned():
                self._remove(self._read_list(step))
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(f"{self._lists}/{step}")
            owners.save()
            for step in ledger.hashes:
                self._publish_step(step, ledger)
            stream.seek(0)
            with self._layout.rewriting(self._layout.ledger) as copy:
                shutil.copyfileobj(stream, copy, 1 << 20)

    def _publish_step(self, step: str, ledger: Ledger) -> None:
        placed = self._read_list(step)
        wanted: Placed = {}
        held = set()
        for record in ledger.records(step):
            path = label(step, record.entity)
            if record.state is State.HELD:
                held.add(path)
            elif record.output.startswith("dir-"):
                tree = self._results.store.tree(Cachename.parse(record.output))
                wanted[path] = FOLDER
                wanted.update(contents(tree, f"{path}/"))
            elif record.output:
                wanted[path] = record.output
        unwanted = {path: placed[path] for path in placed.keys() - wanted.keys()}
        kept = {path: what for path, what in unwanted.items() if held & {path, *_parents(path)}}
        self._remove({path: what for path, what in unwanted.items() if path not in kept})
        unsure = dict(wanted)
        if self._look_at(step) == FOLDER:
            for path, what in survey(self._namer, f"{self._root}/{step}", f"{step}/"):
                if unsure.get(path) == what:
                    del unsure[path]
        wrong = sorted(self._differing(unsure))
        for path in wrong:
            self._clear_way(path, wanted[path], placed)
        listed = wanted | kept if kept else wanted
        if listed != placed:
            with self._layout.rewriting(f"{self._lists}/{step}") as stream:
                stream.write(json.dumps(listed).encode())
        self._place(step, ledger, {path: wanted[path] for path in wrong})

    def _read_list(self, step: str) -> Placed:
        try:
            with open(f"{self._lists}/{step}", "rb") as stream:
                return dict(json.load(stream))
        except (FileNotFoundError, ValueError, TypeError):
            return {}

    def _differing(self, expected: Placed) -> Iterator[str]:
        files = []
        for path, what in expected.items():
            if what.startswith("file-"):
                files.append(path)
            elif self._look_at(path) != what:
                yield path
        for chunk in chunks(files):
            names = self._namer.paths([f"{self._root}/{path}" for path in chunk])
            for path, name in zip(chunk, names, strict=True):
                if str(name) != expected[path]:
                    yield path

    def _look_at(self, path: str) -> str:
        path = f"{self._root}/{path}"
        if os.path.islink(path):
            return LINK + os.readlink(path)
        return FOLDER if os.path.isdir(path) else "file" if os.path.exists(path) else ""

    def _remove(self, unwanted: Placed) -> None:
        """A file that no longer holds what we put there is the user's, and stays."""
        altered = set(self._differing(unwanted))
        folders = {folder for path in unwanted for folder in _parents(path)}
        foreign = {folder for folder in folders if self._look_at(folder) != FOLDER}
        for path, what in unwanted.items():
            if foreign.intersection(_parents(path)):
                continue
            if what == FOLDER:
                folders.add(path)
            elif path not in altered:
                os.unlink(f"{self._root}/{path}")
            elif self._look_at(path):
                log.warning("%s/%s: no longer a result, but kept: it was edited", self._root, path)
        for folder in sorted(folders - foreign, reverse=True):
            with contextlib.suppress(OSError):
                os.rmdir(f"{self._root}/{folder}")

    def _clear_way(self, path: str, what: str, placed: Placed) -> None:
        if path.rpartition("/")[0] not in self._real_folders:
            for folder in _parents(path):
                if folder not in self._real_folders and self._look_at(folder) != FOLDER:
                    self._set_aside(folder)
                    os.mkdir(f"{self._root}/{folder}")
                self._real_folders.add(folder)
        found = self._look_at(path)
        if what == FOLDER:
            if found != FOLDER:
                if found and placed.get(path, FOLDER) != FOLDER:
                    os.unlink(f"{self._root}/{path}")
                self._set_aside(path)
                os.mkdir(f"{self._root}/{path}")
        elif found == FOLDER:
            try:
                os.rmdir(f"{self._root}/{path}")
            except OSError:
                self._set_aside(path)
        elif found and placed.get(path, FOLDER) == FOLDER:
            self._set_aside(path)

    def _set_aside(self, path: str) -> None:
        path = f"{self._root}/{path}"
        if os.path.lexists(path):
            backups = (f"{path}.~{number}~" for number in itertools.count(1))
            backup = next(name for name in backups if not os.path.lexists(name))
            os.rename(path, backup)
            log.warning("%s: was in the way of a result, and is now %s", path, backup)

    def _place(self, step: str, ledger: Ledger, missing: Placed) -> None:
        if not missing:
            return
        entities = sorted(path[len(step) + 1 :] for path in missing)
        for chunk in chunks(entities):
            for entity, record in ledger.find(step, chunk).items():
                path = label(step, entity)
                if record.output.startswith("file-"):
                    with replacing(f"{self._root}/{path}", self._root) as partial:
                        copy_out(self._results, {partial: record})
                    del missing[path]
        for path, what in missing.items():  # What lies inside trees.
            if what != FOLDER:
                with replacing(f"{self._root}/{path}", self._root) as partial:
                    if what.startswith(LINK):
                        os.symlink(what.removeprefix(LINK), partial)
                    else:
                        copy_member(self._results, Cachename.parse(what), partial)


def _parents(path: str) -> list[str]:
    """Outermost first."""
    return list(itertools.accumulate(path.split("/")[:-1], "{}/{}".format))
