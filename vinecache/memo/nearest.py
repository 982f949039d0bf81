"""The earlier document that is most like a given one, in a time that does not grow with history."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from vinecache.memo.changes import Fields
from vinecache.memo.history import Ran

_CANDIDATES = 4  # From each of the rarest values.
_RAREST = 3
_MAX_PROJECTIONS = 8
_OF_OUTPUTS = "output ", "kind of output "  # Unrelated tasks often write to the same name.

_Queue = list[int]  # The most preferred is last.


class Nearest:
    """`earlier` is in order of preference. `taken` numbers those that are still in use."""

    def __init__(self, earlier: Sequence[Ran], taken: Collection[int]) -> None:
        self._earlier = earlier
        self._taken = set(taken)
        self._holders: dict[tuple[str, str], _Queue] = defaultdict(list)
        self._projections: dict[tuple[str, ...], dict[tuple[str | None, ...], _Queue]] = {}
        for number, task in reversed(list(enumerate(earlier))):
            self._holders["", task.label].append(number)
            for pair in task.fields.items():
                self._holders[pair].append(number)

    def find(self, task: Ran) -> tuple[Ran, bool] | None:
        """The nearest, and whether `task` takes its place rather than joining it."""
        known = {pair: self._holders[pair] for pair in task.fields.items() if pair in self._holders}
        queues = sorted([*known.values(), self._holders.get(("", task.label), [])], key=len)
        queues = [queue for queue in queues if queue][:_RAREST]
        if queues and len(queues[0]) > _CANDIDATES:  # As in a sweep: only the combination is rare.
            queues.append(self._agreeing(dict(known.keys())))
        ranked = [
            (len(task.fields.items() ^ other.fields.items()), number in self._taken, number)
            for number in {number for queue in queues for number in self._first_of(queue)}
            if _related(task, other := self._earlier[number])
        ]
        if not ranked:
            return None
        _, was_taken, number = min(ranked)
        self._taken.add(number)
        return self._earlier[number], not was_taken

    def _first_of(self, queue: _Queue) -> list[int]:
        while len(queue) > _CANDIDATES and queue[-1] in self._taken:
            queue.pop()
        return queue[-_CANDIDATES:]

    def _agreeing(self, known: Fields) -> _Queue:
        """Those that have all of these values."""
        fields = tuple(sorted(known))
        if fields not in self._projections and len(self._projections) < _MAX_PROJECTIONS:
            projection = self._projections[fields] = defaultdict(list)
            for number, task in reversed(list(enumerate(self._earlier))):
                projection[tuple(map(task.fields.get, fields))].append(number)
        return self._projections.get(fields, {}).get(tuple(map(known.get, fields)), [])


def _related(task: Ran, other: Ran) -> bool:
    """Under another label, only a task whose command was edited."""
    if task.label == other.label:
        return True
    shared = task.fields.items() & other.fields.items()
    if not shared or task.fields.get("command") == other.fields.get("command"):
        return False
    others = max(len(task.fields), len(other.fields)) - 1
    if all(field.startswith(_OF_OUTPUTS) for field, _ in shared):
        return len(shared) == others
    return 2 * len(shared) >= others
