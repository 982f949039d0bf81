"""A function step, packed for the process that runs it."""

import io
import sys
from functools import cached_property

from vinecache.pipeline.model import PipelineError
from vinecache.pipeline.modules import own_modules
from vinecache.pipeline.plan import Node


class Parcel:
    """Two pickles of one pickler. The user's code goes by value, whatever its files hold later.

    The function is packed at once, as it was fingerprinted: a source may change what it reaches.
    Its arguments may be large, so they wait until the step has work, and so does any error.
    """

    def __init__(self, node: Node) -> None:
        from vinecache.pipeline.pickling import Pickler

        self._node = node
        self._data = io.BytesIO()
        self._pickler = Pickler(self._data)
        self._error: Exception | None = None
        self._add(node.step.task)

    @cached_property
    def sealed(self) -> bytes:
        self._add(self._node.arguments)
        if self._error:
            problem = f"cannot send its function to another process: {self._error}"
            raise PipelineError(f"steps.{self._node.name}: {problem}")
        return self._data.getvalue()

    def _add(self, value: object) -> None:
        import cloudpickle

        names = own_modules().keys() - cloudpickle.list_registry_pickle_by_value()
        for name in names:
            cloudpickle.register_pickle_by_value(sys.modules[name])
        try:
            self._pickler.dump(value)
        except Exception as error:
            self._error = self._error or error
        finally:
            for name in names:
                cloudpickle.unregister_pickle_by_value(sys.modules[name])
