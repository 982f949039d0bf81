"""Files that a task has opened for writing, made known to the node's other workers.

A writer can put a seal back, so the seal of such a file proves nothing. It has a hard link in one
folder, named for the fingerprint that it had, until its guard has cleared it.
"""

import contextlib
import os

from vinecache.settings import node_dir
from vinecache.store.scratch import Scratch, is_abandoned, remove


class Suspects:
    def __init__(self) -> None:
        self._links = Scratch(f"{node_dir()}/suspects-v1")

    def add(self, path: str, fingerprint: str) -> str | None:
        """Gives the link. A file that cannot have one is in no store."""
        try:
            os.makedirs(self._links.directory, exist_ok=True)
            os.link(path, link := self._links.new_path(fingerprint))
        except OSError:
            return None
        return link

    def fingerprints(self) -> dict[tuple[int, int], str]:
        """By device and inode."""
        found = {}
        for link, fingerprint in self._links.contents():
            with contextlib.suppress(FileNotFoundError):
                info = os.lstat(link)
                found[info.st_dev, info.st_ino] = fingerprint
        return found

    def condemn_abandoned(self) -> None:
        """Nobody will clear these, so their seals are broken for good."""
        for link, _ in self._links.contents():
            if is_abandoned(link):
                with contextlib.suppress(FileNotFoundError):
                    os.utime(link)
                remove(link)
