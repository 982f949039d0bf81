"""cloudpickle, for the ordinary code that it cannot send by itself."""

import os
import sys
import typing
import weakref
from functools import lru_cache, partial
from types import FunctionType
from typing import IO, Any

import cloudpickle

from vinecache.memo.by_value import is_registered
from vinecache.memo.deferred import LazyImport, value_or_code

if sys.version_info >= (3, 14):
    from annotationlib import Format, call_evaluate_function, get_annotations

_CACHED = type(lru_cache(len))
_caches: dict[tuple[bytes, int], Any] = {}


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream)
        self._name = os.urandom(16)

    def reducer_override(self, thing: Any) -> Any:
        kind: Any = type(thing)
        if kind is LazyImport:  # Those that the function reaches were resolved for its fingerprint.
            return _failing_import, ()
        if kind is weakref.WeakKeyDictionary:  # `singledispatch` has one.
            return kind, (dict(thing),)
        if kind is _CACHED and (thing.__module__ == "__main__" or is_registered(thing.__module__)):
            return _cached, (self._name, id(thing), thing.__wrapped__, thing.cache_parameters())
        if sys.version_info >= (3, 14):
            if kind is typing.ForwardRef:  # It holds on to its class's body and its globals.
                where = {"module": thing.__forward_module__, "is_class": thing.__forward_is_class__}
                return partial(kind, **where), (thing.__forward_arg__,)
            if kind is typing.TypeAliasType and thing.__module__ == "__main__":
                loops = thing.__name__ in thing.evaluate_value.__code__.co_names
                form = Format.STRING if loops else Format.FORWARDREF
                value = call_evaluate_function(thing.evaluate_value, form)
                return partial(kind, type_params=thing.__type_params__), (thing.__name__, value)
            if kind is typing.TypeVar and type(value_or_code(thing, "bound")) is FunctionType:
                return kind, (thing.__name__,)  # Its bound is for type checkers alone.
            if isinstance(thing, type) and vars(thing).get("__annotate_func__"):
                reduced = super().reducer_override(thing)
                if reduced is not NotImplemented:  # cloudpickle sends only evaluated annotations.
                    members, _ = reduced[2]
                    members["__annotations__"] = get_annotations(thing, format=Format.FORWARDREF)
                return reduced
            try:
                return super().reducer_override(thing)
            except (NameError, ImportError):
                if kind is not FunctionType:
                    raise
                thing = _annotated(thing, get_annotations(thing, format=Format.FORWARDREF))
        return super().reducer_override(thing)


def _failing_import() -> object:
    """Any use of it raises, even `is None`. Only a statement can make one."""
    made: dict[str, object] = {}
    exec("lazy import lazy_import_that_the_step_itself_does_not_reach as it", made)
    return made["it"]


def _cached(pickler: bytes, number: int, function: Any, parameters: dict[str, Any]) -> Any:
    """One for all of a step's jobs in this process, so that a model is loaded once."""
    return _caches.setdefault((pickler, number), lru_cache(**parameters)(function))


def _annotated(function: FunctionType, annotations: dict[str, Any]) -> FunctionType:
    """A twin, since the user's own function must stay as it is."""
    code, closure = function.__code__, function.__closure__
    twin = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    for name in ("__module__", "__name__", "__qualname__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(twin, name, getattr(function, name))
    twin.__annotations__ = annotations
    return twin
