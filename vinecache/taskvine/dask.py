"""TaskVine's Dask executor, on our manager and tasks."""

import itertools
import sys
from typing import Any

import ndcctools.taskvine as stock

from vinecache.taskvine.manager import Manager
from vinecache.taskvine.rebinding import rebound
from vinecache.taskvine.tasks import recording_subclass

# Which executor TaskVine offers depends on the version of Dask; without Dask, one that raises.
_executor = sys.modules[stock.DaskVine.__module__]


def _ours(name: str) -> type:
    theirs = getattr(_executor, name)
    # It mounts each argument under a random name, which no later run could match.
    numbers = itertools.count()
    start = rebound(theirs.__init__, uuid4=lambda: f"argument-{next(numbers)}")

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        nonlocal numbers
        numbers = itertools.count()
        start(self, *args, **kwargs)

    return type(name, (recording_subclass(theirs),), {"__init__": initialise})


class DaskVine(stock.DaskVine, Manager):
    if hasattr(stock.DaskVine, "_enqueue_dask_calls"):
        _enqueue_dask_calls = rebound(
            stock.DaskVine._enqueue_dask_calls,
            PythonTaskDask=_ours("PythonTaskDask"),
            FunctionCallDask=_ours("FunctionCallDask"),
        )
