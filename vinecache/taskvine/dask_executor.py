"""TaskVine's Dask executor, on our manager and tasks."""

import itertools
import sys
from typing import Any

import ndcctools.taskvine as stock

from vinecache.taskvine.manager import Manager
from vinecache.taskvine.rebinding import rebound
from vinecache.taskvine.task import recording_subclass


def with_cache(executor: Any) -> Any:
    """TaskVine has one executor for each generation of Dask, and without Dask one that raises."""
    members = {"__module__": __name__}
    if enqueue := getattr(executor, "_enqueue_dask_calls", None):
        module = sys.modules[executor.__module__]
        tasks = {
            kind: _ours(getattr(module, kind)) for kind in ("PythonTaskDask", "FunctionCallDask")
        }
        members["_enqueue_dask_calls"] = _without_aliases(rebound(enqueue, **tasks))
    return type("DaskVine", (executor, Manager), members)


def _without_aliases(enqueue: Any) -> Any:
    """TaskVine resolves an alias and also runs it, and then all that follows runs again.

    Which of the two results a task gets depends on timing, so no later run would match.
    """

    def enqueue_others(self: Any, graph: Any, tag: str, ready: Any, *args: Any) -> None:
        if isinstance(ready, dict) and not self.prune_depth:  # Pruning counts on each to run.
            ready = {
                key: vertex
                for key, vertex in ready.items()
                if not (graph.aliasp(vertex) and graph.has_result(key))
            }
        enqueue(self, graph, tag, ready, *args)

    return enqueue_others


class _InOrder:
    """A graph that gives a vertex's arguments in the same order in every process."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.get_result = graph.get_result

    def get_dependencies(self, key: object) -> list[object]:
        return sorted(self.graph.get_dependencies(key), key=repr)

    def get_children(self, key: object) -> list[object]:
        return sorted(self.graph.get_children(key), key=repr)


def _ours(theirs: Any) -> type:
    # It mounts each argument under a random name, which no later run could match.
    numbers = itertools.count()
    start = rebound(
        theirs.__init__,
        uuid4=lambda: f"argument-{next(numbers)}",
        id=lambda in_order: id(in_order.graph),  # It names the graph's library.
    )

    def initialise(self: Any, manager: Any, graph: Any, *args: Any, **kwargs: Any) -> None:
        nonlocal numbers
        numbers = itertools.count()
        start(self, manager, _InOrder(graph), *args, **kwargs)

    return type(theirs.__name__, (recording_subclass(theirs),), {"__init__": initialise})


DaskVine = with_cache(stock.DaskVine)
