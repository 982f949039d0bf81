"""Libraries. Each is given to TaskVine when its first call is, and keeps the inputs it had then."""

from collections.abc import Iterable
from types import CodeType
from typing import TYPE_CHECKING, Any

from vinecache.naming.names import Unnameable
from vinecache.taskvine.delivery import Delivery
from vinecache.taskvine.sources import Source
from vinecache.taskvine.task import Task

if TYPE_CHECKING:
    from vinecache.taskvine.job import Job

GENERATED = ("library_code.py", "library_info.clpk")


class Library:
    def __init__(self, name: str, task: Task, push_only: bool = False) -> None:
        self.name = name
        self.task = task
        self.push_only = push_only
        self.plan = task._plan
        self.sources: tuple[Source, ...] | None = None
        self.deliveries: tuple[Delivery, ...] | None = None  # Set once TaskVine has it.
        self.digest: str | Unnameable | None = None  # Of its command, environment and inputs.
        self.retired = False
        self.blocker: Job | None = None


def reachable(name: str, functions: dict[str, Any]) -> list[str]:
    """The function and the others of its library that it names: they share one namespace."""
    found = [name] if name in functions else list(functions)
    for current in found:
        code = getattr(functions[current], "__code__", None)
        mentioned = set(_names(code)) if code else set(functions)
        found += sorted(mentioned.intersection(functions).difference(found))
    return found


def _names(code: CodeType) -> Iterable[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
        elif isinstance(constant, str):
            yield constant
