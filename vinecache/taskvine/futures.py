"""TaskVine's futures, on our manager and tasks."""

from typing import Any

import ndcctools.taskvine as stock

from vinecache.taskvine.factory import Factory
from vinecache.taskvine.file import File
from vinecache.taskvine.manager import Manager
from vinecache.taskvine.rebinding import rebound
from vinecache.taskvine.task import FunctionCall, PythonTask


def __getattr__(name: str) -> Any:
    """The rest is TaskVine's own, such as `wait` and `as_completed`."""
    return getattr(stock.futures, name)


class FuturePythonTask(stock.FuturePythonTask, PythonTask):
    def add_environment(self, f: File) -> int:
        self._envs.append(f)
        return self.add_execution_context(f)


class FutureFunctionCall(stock.FutureFunctionCall, FunctionCall):
    pass


class FuturesExecutor(stock.FuturesExecutor):
    """Takes TaskVine's arguments, and in `manager_options` those of `Manager`."""

    def __init__(
        self,
        *args: Any,
        memoize: bool = False,
        manager_options: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        def new_manager(port: Any) -> Manager:
            return Manager(port, **{"memoize": memoize, **(manager_options or {})})

        start = rebound(stock.FuturesExecutor.__init__, Manager=new_manager, Factory=Factory)
        start(self, *args, **kwargs)

    future_task = rebound(stock.FuturesExecutor.future_task, FuturePythonTask=FuturePythonTask)
    future_funcall = rebound(
        stock.FuturesExecutor.future_funcall, FutureFunctionCall=FutureFunctionCall
    )
