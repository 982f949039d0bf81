"""Removing the folders of finished jobs, beside the work: each `rmdir` may wait for the disk."""

import queue
import threading

from vinecache.pipeline import sandbox

_BACKLOG = 4  # Folders may be large.


class Remover:
    def __init__(self) -> None:
        self._folders: queue.Queue[str] = queue.Queue(_BACKLOG)
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def remove(self, folder: str) -> None:
        self._folders.put(folder)

    def close(self) -> None:
        self._folders.put("")
        self._thread.join()

    def _work(self) -> None:
        while folder := self._folders.get():
            sandbox.remove(folder)
