"""What was looked at, to tell quickly whether it is all still the same."""

from collections.abc import Callable, Mapping, Sized
from functools import partial
from operator import call, is_
from typing import Any

ABSENT = object()


class Probes:
    def __init__(self) -> None:
        self._probes: list[Callable[[], object]] = []
        self._answers: list[object] = []

    def still_hold(self) -> bool:
        return all(map(is_, map(call, self._probes), self._answers))

    def watch(self, function: Callable[..., Any], *arguments: object) -> Any:
        probe = partial(function, *arguments)
        self._answers.append(probe())
        self._probes.append(probe)
        return self._answers[-1]

    def watch_items(self, mapping: Mapping[str, Any]) -> list[tuple[str, Any]]:
        if mapping:
            self.watch(_has_length, mapping, len(mapping))
        else:
            self.watch(bool, mapping)  # The usual case, and quicker.
        return [(key, self.watch(mapping.get, key, ABSENT)) for key in list(mapping)]


def _has_length(container: Sized, length: int) -> bool:
    return len(container) == length
