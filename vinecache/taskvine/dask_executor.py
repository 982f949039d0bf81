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
        members["_enqueue_dask_calls"] = rebound(enqueue, **tasks)
    return type("DaskVine", (executor, Manager), members)


def _ours(theirs: Any) -> type:
    # It mounts each argument under a random name, which no later run could match.
    numbers = itertools.count()
    start = rebound(theirs.__init__, uuid4=lambda: f"argument-{next(numbers)}")

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        nonlocal numbers
        numbers = itertools.count()
        start(self, *args, **kwargs)

    return type(theirs.__name__, (recording_subclass(theirs),), {"__init__": initialise})


DaskVine = with_cache(stock.DaskVine)
