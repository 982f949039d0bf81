"""When a task may be served from the records, and what is noted when it may not."""

import logging
import random
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress

from vinecache.errors import VinecacheError, one_line
from vinecache.memo.changes import flatten, printable, safe_label
from vinecache.memo.explain import AUDIT, Explainer
from vinecache.memo.functions import Fingerprinter
from vinecache.memo.history import KEY_DIGITS, Failed, History, Journal, Ran
from vinecache.memo.results import Result, Results
from vinecache.naming.documents import TaskDocument
from vinecache.naming.namer import Namer
from vinecache.naming.names import Cachename
from vinecache.naming.tree import Tree
from vinecache.settings import StrPath, forced

_log = logging.getLogger("vinecache")

_RECENT_MISSES = 1000
_EARLIER_WHILE_RUNNING = 50_000  # Documents. The manager waits while they are read.


class Memo:
    """One run. `label` is for people: the task's command, or its function's name."""

    def __init__(self, cache_dir: StrPath | None, namer: Namer, audit: float = 0.0) -> None:
        if not isinstance(audit, int | float) or not 0 <= audit <= 1:
            raise VinecacheError(f"audit is the share of hits to rerun, 0 to 1, not {audit!r}")
        self.results = Results(cache_dir, namer.algorithm)
        self.fingerprinter = Fingerprinter(namer.algorithm)
        self.hits = 0
        self.misses = 0
        self._microseconds_saved = 0  # Whole, so that taking a hit back leaves nothing over.
        self._forced = forced()
        self._audit = audit
        self._dice = random.Random()  # Not the user's generator, which may be seeded.
        self._audited: dict[str, Result] = {}
        self._history = History(self.results.cache_dir)
        self._journal = Journal(self._history)
        self._trees: set[Cachename] = set()
        self._trees_grew = False
        self._recent: deque[Ran] = deque(maxlen=_RECENT_MISSES)
        self._explainer: Explainer | None = None
        self._warned: set[str] = set()
        with suppress(OSError):
            self._history.prune()

    @property
    def seconds_saved(self) -> float:
        return self._microseconds_saved / 1e6

    def reuse(self, key: str) -> Result | None:
        """Counts a hit. A miss is not noted: `find` does that."""
        result = None if self._forced or key in self._audited else self.results.lookup(key)
        if result is None:
            return None
        if self._audit and self._dice.random() < self._audit:
            self._audited[key] = result
            return None
        self.hits += 1
        self._microseconds_saved += round(result.seconds * 1e6)
        self._journal.hit(key)
        return result

    def find(
        self, key: str, document: TaskDocument, label: str, sources: Iterable[tuple[str, str]] = ()
    ) -> Result | None:
        """Counts a hit, or notes why the task runs. `sources` pairs mounts with paths or URLs."""
        if result := self.reuse(key):
            return result
        cause = AUDIT if key in self._audited else self.results.why_missing(key) or ""
        cause = "forced by VINECACHE_FORCE" if self._forced else cause
        places = {printable(f"input {mount}"): printable(source) for mount, source in sources}
        self._note_miss(Ran(key, safe_label(label), cause, flatten(document), places))
        return None

    def retract(self, result: Result, label: str = "", reason: str = "") -> None:
        """A hit could not be used after all. With a reason, its task now runs."""
        self.hits -= 1
        self._microseconds_saved -= round(result.seconds * 1e6)
        self._journal.progress.retracted += 1
        if reason:
            self._note_miss(Ran("", safe_label(label), printable(reason), {}))

    def supersede(self, key: str) -> None:
        """The task that missed under this key has another now, so it is not counted twice."""
        self.misses -= 1
        self._journal.progress.superseded.append(key[:KEY_DIGITS])

    def note_uncached(self, label: str, reason: str) -> None:
        """A task that runs without a key."""
        self._note_miss(Ran("", safe_label(label), f"not cached: {printable(reason)}", {}))

    def note_shared(self, label: str) -> None:
        """A task that is served by an identical one in flight."""
        self.hits += 1
        self._journal.hit("")

    def note_tree(self, tree: Tree) -> None:
        """Keeps its listings, so that an explanation can name the file inside it."""
        if tree.name not in self._trees:
            self._trees.add(tree.name)
            with suppress(OSError):
                self._trees_grew |= self._history.keep_tree(tree)

    def finish(
        self,
        key: str,
        document: TaskDocument,
        label: str,
        stdout: str,
        outputs: Mapping[str, bytes | StrPath],
        seconds: float,
    ) -> Result | None:
        """Records a success, or compares it if it was an audit. None if it could not be kept."""
        label, recorded = safe_label(label), self._audited.pop(key, None)
        if "python" in document.facts and (complaint := self.fingerprinter.edited_source()):
            self._warn_once(complaint)
            return None
        try:
            result = Result(stdout, self.results.keep(outputs), float(seconds), label)
            if recorded is None:
                self.results.save(key, result)
            elif difference := _difference(recorded, result):
                self._distrust(key, label, f"its {difference} differed")
        except (OSError, VinecacheError) as error:
            self._warn_once(one_line(error))
            return None
        self._journal.progress.succeeded.append(key[:KEY_DIGITS])
        self._journal.write()  # So that a killed run can say how far it got.
        return result

    def note_failed(self, key: str, label: str) -> None:
        """The task itself failed. If that was an audit, it does not always succeed."""
        if self._audited.pop(key, None):
            with suppress(OSError):
                self._distrust(key, safe_label(label), "it failed")

    def note_outcome(self, label: str, how: str) -> None:
        """A task has ended without success, whether it ran or not."""
        self._journal.write(Failed(safe_label(label), safe_label(how)))

    def new_misses(self) -> list[tuple[str, str]]:
        """Label and reason for the latest misses since the last call, which reads the history."""
        if not self._recent:
            return []
        if self._explainer is None:
            self._journal.write()
            store, run = self.results.store, self._journal.name
            self._explainer = Explainer(self._history, store, run, _EARLIER_WHILE_RUNNING)
        misses = [(task.label, self._explainer.explain(task).reason) for task in self._recent]
        self._recent.clear()
        return misses

    def close(self) -> None:
        self._journal.close()
        with suppress(OSError):
            self.results.close()
            if self._trees_grew:
                self._history.prune_trees()

    def _note_miss(self, task: Ran) -> None:
        self.misses += 1
        self._journal.write(task)
        self._recent.append(task)

    def _distrust(self, key: str, label: str, finding: str) -> None:
        _log.warning("audit of %s: %s; its results will not be reused", label, finding)
        self._journal.progress.varied.append(key[:KEY_DIGITS])
        self._journal.write()
        self.results.distrust(key, label)

    def _warn_once(self, cause: str) -> None:
        kind = cause.rpartition(": ")[2]  # A full disk fails every task, under another path each.
        if kind not in self._warned:
            self._warned.add(kind)
            _log.warning("a result was not recorded: %s", cause)


def _difference(recorded: Result, fresh: Result) -> str | None:
    for name, output in fresh.outputs.items():
        if name in recorded.outputs and recorded.outputs[name].name != output.name:
            return f"output {name}"
    return "standard output" if recorded.stdout != fresh.stdout else None
