"""Progress bars on a terminal, and what steps print. Both go to standard error."""

import sys
from typing import Any

from vinecache.memo.changes import printable
from vinecache.pipeline.work import Stale


class Progress:
    def __init__(self) -> None:
        self._bars: Any = None
        self._tasks: dict[str, Any] = {}
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            self._bars = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeRemainingColumn(),
                console=Console(stderr=True),
                redirect_stdout=False,
                transient=True,
            )
            self._bars.start()

    def start(self, stale: Stale) -> None:
        if self._bars:
            name = stale.node.name
            if name not in self._tasks:
                self._tasks[name] = self._bars.add_task(name)
            self._bars.update(self._tasks[name], total=stale.among)

    def finish(self, stale: Stale) -> None:
        if self._bars:
            self._bars.advance(self._tasks[stale.node.name])

    def show(self, label: str, text: str) -> None:
        label = printable(label)
        print(
            "\n".join(f"[{label}] {line}" for line in text.strip("\n").split("\n")), file=sys.stderr
        )

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
