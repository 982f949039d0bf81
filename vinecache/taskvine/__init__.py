"""`import vinecache.taskvine as vine`, in place of `import ndcctools.taskvine as vine`."""

from typing import Any

from vinecache.taskvine import native  # isort: skip  # noqa: F401  It explains a missing TaskVine.

import ndcctools.taskvine as _stock

from vinecache.taskvine.dask_executor import DaskVine
from vinecache.taskvine.factory import Factory
from vinecache.taskvine.file import File
from vinecache.taskvine.futures import FutureFunctionCall, FuturePythonTask, FuturesExecutor
from vinecache.taskvine.manager import Manager
from vinecache.taskvine.reporting import CacheStats
from vinecache.taskvine.task import FunctionCall, LibraryTask, PythonTask, Task

DaskVineDag = _stock.DaskVineDag
PythonTaskNoResult = _stock.PythonTaskNoResult
VineFuture = _stock.VineFuture

__all__ = [
    "CacheStats",
    "DaskVine",
    "DaskVineDag",
    "Factory",
    "File",
    "FunctionCall",
    "FutureFunctionCall",
    "FuturePythonTask",
    "FuturesExecutor",
    "LibraryTask",
    "Manager",
    "PythonTask",
    "PythonTaskNoResult",
    "Task",
    "VineFuture",
]


def __getattr__(name: str) -> Any:
    """The rest is TaskVine's own, such as `cvine` and `__version__`."""
    return getattr(_stock, name)
