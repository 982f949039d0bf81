"""One thread at a time in a manager. TaskVine's own gets that from the GIL, which we give up."""

import functools
import threading
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Turns:
    """A reentrant lock that a thread looping in `wait` cannot keep from the others."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.queue = threading.Lock()

    def give_way(self) -> None:
        with self.queue:
            pass


def locked(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def in_turn(manager: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        lock = manager._turns.lock
        if not lock.acquire(False):
            with manager._turns.queue:
                lock.acquire()
        try:
            return method(manager, *args, **kwargs)
        finally:
            lock.release()

    return in_turn
