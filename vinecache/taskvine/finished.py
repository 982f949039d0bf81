"""Tasks that have ended, until `wait` hands them out."""

from collections import Counter, OrderedDict

from vinecache.taskvine.task import Task


class Finished:
    def __init__(self) -> None:
        self._by_id: OrderedDict[int, tuple[Task, str | None]] = OrderedDict()
        self._by_tag: dict[str, OrderedDict[int, None]] = {}
        self.results: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._by_id)

    def add(self, task: Task) -> None:
        tag = task.tag
        self._by_id[task._number] = task, tag
        if tag is not None:
            self._by_tag.setdefault(tag, OrderedDict())[task._number] = None
        self.results["success" if task.cached else task.result] += 1

    def __contains__(self, number: int) -> bool:
        return number in self._by_id

    def take(self, tag: str | None, number: int | None) -> Task | None:
        """The oldest with this tag or number; with neither, the oldest."""
        if number is None:
            number = next(iter(self._by_id if tag is None else self._by_tag.get(tag, ())), 0)
        if number not in self._by_id:
            return None
        task, tag = self._by_id.pop(number)
        if tag is not None:
            del self._by_tag[tag][number]
            if not self._by_tag[tag]:
                del self._by_tag[tag]
        return task
