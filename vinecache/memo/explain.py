"""Why the tasks of a run ran. Worked out from the journals, and only when someone asks."""

from functools import lru_cache
from typing import NamedTuple

from vinecache.errors import VinecacheError
from vinecache.memo.changes import Change, compare, sentence
from vinecache.memo.history import KEY_DIGITS, Failed, History, Progress, Ran, Started
from vinecache.memo.nearest import Nearest
from vinecache.naming.names import Cachename
from vinecache.naming.tree import Tree
from vinecache.store.store import Store

AUDIT = "audit of a recorded result"
REMAKE = "its temp file is needed"
MAX_EARLIER = 500_000  # Documents to compare with, from the newest runs back.


class Explanation(NamedTuple):
    key: str | None
    label: str
    reason: str
    changes: list[Change]


class Run(NamedTuple):
    started: float
    program: str
    ended: bool  # False if it was killed, or is still going.
    hits: int
    recorded: int  # Results of the tasks that ran.
    tasks: list[Explanation]  # Those that ran.
    failures: list[Failed]  # Those that failed, or could not run.


class Explainer:
    """Compares the tasks of `run` with those of the runs before it."""

    def __init__(self, history: History, store: Store, run: str, most: int = MAX_EARLIER) -> None:
        self._history = history
        self._store = store
        self._find_tree = lru_cache(maxsize=16)(self._tree)
        self._succeeded: set[str] = set()
        tasks: dict[str, Ran] = {}
        order: dict[str, None] = {}  # Keys by their last use, be it a run or a hit.
        for event in (e for name in history.runs() if name < run for e in history.events(name)):
            if isinstance(event, Ran) and event.key:
                if len(tasks) >= most:
                    break
                tasks.setdefault(event.key[:KEY_DIGITS], event)
                order[event.key[:KEY_DIGITS]] = None
            elif isinstance(event, Progress):
                order.update(dict.fromkeys(event.hits))
                self._succeeded.update(event.hits, event.succeeded)
        keys = [key for key in order if key in tasks]
        self._numbers = {key: number for number, key in enumerate(keys)}
        current: list[str] = []
        for event in history.events(run):
            if isinstance(event, Ran):
                current.append(event.key[:KEY_DIGITS])
            elif isinstance(event, Progress):
                current += event.hits
        taken = [self._numbers[key] for key in current if key in self._numbers]
        self._nearest = Nearest([tasks[key] for key in keys], taken)

    def explain(self, task: Ran) -> Explanation:
        changes: list[Change] = []
        if task.cause:
            reason = task.cause
        elif task.key[:KEY_DIGITS] in self._succeeded:
            reason = "its result was forgotten or evicted"
        elif task.key[:KEY_DIGITS] in self._numbers:
            reason = "it did not finish with a result before"
        elif found := self._nearest.find(task):
            earlier, replaces = found
            changes = [
                change._replace(source=task.sources.get(change.field, ""))
                for change in compare(earlier.fields, task.fields, self._find_tree)
            ]
            reason = sentence(changes) or "the hash algorithm changed"
            if not replaces:
                reason = f"new task; against the nearest earlier one: {reason}"
        else:
            reason = "first run"
        return Explanation(task.key or None, task.label, reason, changes)

    def _tree(self, text: str) -> Tree | None:
        try:
            name = Cachename.parse(text)
            return self._history.tree(name) or self._store.tree(name)
        except VinecacheError:
            return None


def last_run(history: History, store: Store) -> Run | None:
    for run in history.runs():
        events = list(history.events(run))
        if events and isinstance(start := events[0], Started):
            break
    else:
        return None
    progress = [event for event in events if isinstance(event, Progress)]
    superseded = {key for event in progress for key in event.superseded}
    succeeded = {key for event in progress for key in event.succeeded}
    superseded -= succeeded
    ran = [e for e in events if isinstance(e, Ran) and e.key[:KEY_DIGITS] not in superseded]
    hits = sum(len(event.hits) - event.retracted for event in progress)
    varied = {key for event in progress for key in event.varied}
    tasks = []
    if ran:
        explainer = Explainer(history, store, run)
        for task in ran:
            if task.cause == AUDIT and task.key[:KEY_DIGITS] in varied:
                task.cause += ", which differed"
            tasks.append(explainer.explain(task))
    failures = [event for event in events if isinstance(event, Failed)]
    ended = any(event.ended for event in progress)
    return Run(start.time, start.program, ended, hits, len(succeeded), tasks, failures)
