"""Ids for the classes that cloudpickle sends by value, the same in every process.

It knows such a class again by its id, which it would draw at random. A recorded result would then
hold objects of a look-alike, which equal none of this process's.
"""

import contextlib
import functools
import itertools
import os
import weakref
from collections.abc import Callable
from typing import Any

import cloudpickle
from cloudpickle.cloudpickle import (
    _DYNAMIC_CLASS_TRACKER_BY_CLASS,
    _class_setstate,
    _lookup_class_or_track,
    _should_pickle_by_reference,
)

_named: weakref.WeakSet[type] = weakref.WeakSet()


@functools.wraps(_class_setstate)  # So pickles name cloudpickle's, and workers need no vinecache.
def _set_state_of_others(cls: type, state: object) -> object:
    """A result must not put the docstring and globals of its day in place of the script's own."""
    return cls if cls in _named else _class_setstate(cls, state)


def id_of(cls: type, digest: Callable[[type], str]) -> str | None:
    """None if it is sent by name. One that was pickled before keeps its id: objects bear it."""
    if _should_pickle_by_reference(cls):
        return None
    if cls not in _DYNAMIC_CLASS_TRACKER_BY_CLASS:
        # On a worker, loading an old pickle overwrites the class of its id. So edits move the id.
        stem = digest(cls)
        for twin in itertools.count():
            if _lookup_class_or_track(f"{stem} {twin}", cls) is cls:
                break
        _named.add(cls)
        cloudpickle.cloudpickle._class_setstate = _set_state_of_others
    return str(_DYNAMIC_CLASS_TRACKER_BY_CLASS[cls])


def visit_all_in(value: object, visit: Callable[[type], object]) -> None:
    """Each class that pickling the value would meet, before it is given an id."""

    class Rehearsal(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            if isinstance(thing, type) and not _should_pickle_by_reference(thing):
                visit(thing)
            return super().reducer_override(thing)

    with contextlib.suppress(Exception), open(os.devnull, "wb") as nowhere:
        Rehearsal(nowhere).dump(value)  # The real pickling reports what fails.


def is_registered(module: str) -> bool:
    """Whether it travels by value, through `cloudpickle.register_pickle_by_value`."""
    return any(f"{module}.".startswith(f"{one}.") for one in registered())


registered: Callable[[], set[str]] = cloudpickle.list_registry_pickle_by_value
