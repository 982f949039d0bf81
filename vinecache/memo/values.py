"""One byte form for a Python value, the same in every process.

Unlike a pickle it does not depend on the order of sets, or on which equal strings are one object.
The order of a dict counts, and so does a mutable object that appears twice: functions can see both.
"""

import builtins
import contextlib
import copyreg
import enum
import marshal
import pickle
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Set
from functools import cached_property
from itertools import repeat
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, ForwardRef

from vinecache.memo.atoms import ATOMS, Atoms, is_large
from vinecache.memo.bytecode import code_form
from vinecache.memo.deferred import value_or_code
from vinecache.memo.packages import versions_of_namespace
from vinecache.naming.algorithms import constructor
from vinecache.naming.names import Unnameable

# Objects that reach each other through sets have exponentially many paths. This bounds the visits
# to mutable objects that are more than two sets deep.
MAX_SET_VISITS = 5_000

Replace = Callable[[object], object]
Mutables = dict[int, tuple[bytes, object]]  # By id: how later values refer to it, and the object.

_LONG = 256  # A longer form is replaced by its digest, so that nesting copies little.
_FEW = 32  # Items. Looking for large ones among more would slow long lists down.
_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())
_FROZEN_DICT, _SENTINEL = (getattr(builtins, name, None) for name in ("frozendict", "sentinel"))
_LOCKS = type(threading.Lock()), type(threading.RLock())
# The instances of these modules' classes do not change, and some are cached at will.
_IMMUTABLE = {"dataclasses", "datetime", "decimal", "fractions", "pathlib", "re", "types", "typing"}
_EXCEPTIONS = {"Context", "SimpleNamespace", "TypeAliasType"}  # They change, or may loop.
_TYPING = "typing", "collections.abc"
_WITH_ATTRIBUTES = enum.Enum, property, cached_property
_ENUM_INTERNALS = {"_name_", "_value_", "_sort_order_", "_inverted_", "__objclass__", "__doc__"}


class Opaque(Exception):
    """Something has no fingerprint. The message says what."""


class Encoder:
    """`refer` turns a function, class or module into a name that its caller accounts for.

    `watch` is given the attributes of what is otherwise constant, such as an enum's member.
    """

    def __init__(
        self,
        algorithm: str,
        refer: Callable[[Any], str],
        replace: Replace | None = None,
        atoms: Atoms | None = None,
        watch: Callable[[Mapping[str, Any]], object] | None = None,
    ) -> None:
        self.volatile = False  # Whether the last value could change in place.
        self._hasher = constructor(algorithm)
        self._refer = refer
        self._atoms = atoms or Atoms(algorithm)
        self._replace = replace
        self._watch = watch
        # These are by id, and hold the object so that its id is not used again.
        self._mutables: Mutables = {}
        self._tuples: dict[int, tuple[bytes, object]] = {}
        self._references: dict[int, tuple[bytes, object]] = {}
        self._label = ""
        self._first = 0
        self._set_depth = 0
        self._set_visits = 0

    @property
    def mutables(self) -> Mutables:
        return self._mutables

    def digest(self, label: str, value: object, token: str = "") -> str:
        """Later values refer to the mutable objects inside this one by `token`, or `label`."""
        self._label, self._first, self.volatile = token or label, len(self._mutables), False
        try:
            return self._hasher(self._form(value)).hexdigest()
        except RecursionError:
            raise Opaque(f"{label} is nested too deeply") from None
        except Exception as error:  # A class's own pickling code may raise anything.
            raise Opaque(f"{label}: {error or type(error).__name__}") from None

    def _form(self, value: Any) -> bytes:
        kind = type(value)
        if kind in ATOMS:
            return self._atoms.form(value)
        if known := self._mutables.get(id(value)) or self._tuples.get(id(value)):
            self.volatile = True
            return known[0]
        if kind is tuple:
            return self._tuple(value)
        if kind is list:
            self._track(value)
            return self._items(b"L", value)
        if kind is dict:
            self._track(value)
            return self._mapping(value)
        if kind is FunctionType or issubclass(kind, (type, ModuleType)):
            if id(value) not in self._references:
                self._references[id(value)] = b"R" + marshal.dumps(self._refer(value), 2), value
            return self._references[id(value)][0]
        if self._replace and (other := self._replace(value)) is not value:
            if isinstance(other, Unnameable):
                raise Opaque(other.reason)
            return b"X" + self._form(other)
        if (parts := _immutable_parts(value, kind)) is not None:
            if self._watch and issubclass(kind, _WITH_ATTRIBUTES) and hasattr(value, "__dict__"):
                self._watch(vars(value))
            return self._items(b"I", (kind, *parts))
        if kind is frozenset:
            return self._set(value)
        if kind is _FROZEN_DICT:
            return b"F" + self._mapping(value)
        if _is_immutable(kind):
            self.volatile |= hasattr(kind, "__dataclass_params__")  # Frozen, but only by custom.
        else:
            self._track(value)
        return self._object(value, kind)

    def _track(self, value: object) -> None:
        self.volatile = True
        place = self._label, len(self._mutables) - self._first
        self._mutables[id(value)] = b"@" + marshal.dumps(place, 2), value

    def _sealed(self, tag: bytes, body: bytes) -> bytes:
        if len(body) > _LONG:
            return b"#" + tag + self._hasher(body).digest()
        return b"%b%d:%b" % (tag, len(body), body)

    def _items(self, tag: bytes, items: list[Any] | tuple[Any, ...]) -> bytes:
        has_large = len(items) <= _FEW and any(map(is_large, items))
        if not has_large and ATOMS.issuperset(map(type, items)):
            return self._sealed(tag, b"=" + marshal.dumps(items, 2))
        return self._sealed(tag, b"".join([self._form(item) for item in items]))

    def _tuple(self, value: tuple[Any, ...]) -> bytes:
        before = len(self._mutables)
        form = self._items(b"P", value)
        if form[:1] == b"#" and len(self._mutables) == before:  # So it will be the same again.
            self._tuples[id(value)] = form, value
        return form

    def _mapping(self, value: Any) -> bytes:
        return b"D" + self._items(b"K", list(value)) + self._items(b"V", list(value.values()))

    def _set(self, members: Set[Any]) -> bytes:
        if ATOMS.issuperset(map(type, members)):
            return self._sealed(b"S", b"".join(sorted(map(marshal.dumps, members, repeat(2)))))
        # Mutable objects are numbered as they are met, so find the order before meeting them.
        outer = self._set_depth
        self._set_depth += 1
        sizes = len(self._mutables), len(self._tuples)
        forms, met = [], False
        for member in members:
            forms.append((self._form(member), member))
            met |= len(self._mutables) > sizes[0]
            self._set_visits += outer > 1 and len(self._mutables) > sizes[0]
            for table, size in zip((self._mutables, self._tuples), sizes, strict=True):
                while len(table) > size:
                    table.popitem()
        self._set_depth = outer
        if self._set_visits > MAX_SET_VISITS:
            raise Opaque("too many objects refer to each other through sets")
        forms.sort(key=lambda pair: pair[0])
        if met and not outer:
            forms = [(self._form(member), member) for _, member in forms]
        return self._sealed(b"S", b"".join([form for form, _ in forms]))

    def _object(self, value: Any, kind: type) -> bytes:
        if kind is set:
            return b"M" + self._set(value)
        if kind is bytearray:
            return b"B" + self._hasher(value).digest()
        if kind is MappingProxyType:
            return b"V" + self._mapping(value)
        if kind in _VIEWS:
            return self._items(b"W", (kind, *value))
        if kind.__name__ == "TypeAliasType":
            return self._items(b"Y", (kind, value.__name__, value_or_code(value, "value")))
        if kind is getattr(sys.modules.get("numpy"), "ndarray", None) and not value.dtype.hasobject:
            return self._array(value)
        reducer = copyreg.dispatch_table.get(kind)
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return self._items(b"G", (kind, *_global_parts(value, reduced)))
        make, arguments, state, items, pairs, setter = (*reduced, None, None, None, None)[:6]
        if isinstance(value, set | frozenset) and make is kind and arguments == (list(value),):
            arguments = frozenset(value)
        contents = (make, arguments, tuple(items or ()), tuple(pairs or ()), setter)
        body = self._items(b"O", contents)
        if type(state) is dict and "__wrapped__" in state:  # functools.update_wrapper was here.
            state = {key: item for key, item in state.items() if key != "__doc__"}
        # The state may be the object's own dict or a copy, so it has no identity of its own.
        return b"O" + body + (self._mapping(state) if type(state) is dict else self._form(state))

    def _array(self, array: Any) -> bytes:
        by_column = array.flags.f_contiguous and not array.flags.c_contiguous
        flat = array.ravel("F" if by_column else "C")
        data = memoryview(flat.view("u1")) if flat.nbytes else b""
        dtype = array.dtype
        simple = dtype.kind != "V" and dtype.metadata is None
        header = self._items(b"A", (dtype.str if simple else dtype, by_column, *array.shape))
        return header + self._hasher(data).digest()


def _is_immutable(kind: type) -> bool:
    if parameters := getattr(kind, "__dataclass_params__", None):
        return bool(parameters.frozen)
    top = str(kind.__module__).partition(".")[0]
    if top == "numpy":
        numpy = sys.modules["numpy"]
        return issubclass(kind, (numpy.number, numpy.bool_, numpy.dtype, numpy.ufunc))
    if issubclass(kind, tuple):
        return not kind.__dictoffset__
    return kind in (range, slice) or (top in _IMMUTABLE and kind.__name__ not in _EXCEPTIONS)


def _immutable_parts(value: Any, kind: type) -> tuple[object, ...] | None:
    """What stands for the objects that pickle refuses, or knows only by name."""
    if kind is BuiltinFunctionType:
        owner = value.__self__
        if owner is None or isinstance(owner, ModuleType):
            return sys.modules.get(value.__module__, owner), value.__qualname__
        return owner, value.__name__
    if kind is MethodType:
        return value.__self__, value.__func__
    if kind in (staticmethod, classmethod):
        return (value.__func__,)
    if issubclass(kind, property):
        return value.fget, value.fset, value.fdel, *_attributes(value, {"__doc__"})
    if issubclass(kind, cached_property):
        return _attributes(value, {"__doc__", "lock"})
    if kind in (MemberDescriptorType, GetSetDescriptorType):
        return value.__objclass__, value.__name__
    if issubclass(kind, enum.Enum):
        return value._name_, value._value_, *_attributes(value, _ENUM_INTERNALS)
    if kind is CodeType:
        return (code_form(value),)
    if kind is weakref.ref:
        return (value(),)
    if kind in _LOCKS:
        return ()
    if kind.__module__ == "typing" and kind.__name__ in ("TypeVar", "ParamSpec", "TypeVarTuple"):
        return repr(value), *(value_or_code(value, n) for n in ("bound", "constraints", "default"))
    # These two reduce to mutable objects, so annotations would be hashed again for each task.
    if kind is ForwardRef:
        return (value.__forward_arg__,)
    if kind.__name__ == "_CallableGenericAlias" and kind.__module__ in _TYPING:
        return value.__origin__, value.__args__
    if (kind.__module__, kind.__name__) == ("pydantic._internal._decorators", "Decorator"):
        return value.cls_var_name, value.func, value.info  # The rest is its class's address.
    if kind is struct.Struct:
        return (value.format,)
    for stream in ("stdin", "stdout", "stderr"):
        if value is getattr(sys, stream):
            return (stream,)
    return None


def _attributes(value: object, ignored: set[str]) -> tuple[object, ...]:
    return tuple(pair for pair in getattr(value, "__dict__", {}).items() if pair[0] not in ignored)


def _global_parts(value: Any, name: str) -> tuple[object, ...]:
    """For an object that pickles as its name, which says nothing of the user's code inside it."""
    with contextlib.suppress(pickle.PicklingError):  # It is in no module.
        home = sys.modules.get(pickle.whichmodule(value, name))  # type: ignore[attr-defined]
        if (
            home
            and versions_of_namespace(vars(home)) is not None
            and is_found_in(home, name, value)
        ):
            return home, name
    if type(value) is _SENTINEL:
        return name, repr(value)
    if hasattr(value, "cache_parameters"):  # functools.lru_cache
        return name, value.__wrapped__, value.cache_parameters()["typed"]
    if hasattr(value, "__dict__"):
        return name, *_attributes(value, {"__doc__"})
    raise Opaque(f"{name}, a {type(value).__name__}, is known only by its name")


def is_found_in(module: ModuleType, qualified_name: str, value: object) -> bool:
    found: object = module
    for part in qualified_name.split("."):
        found = getattr(found, part, None)
    return getattr(found, "__func__", found) is value or found is value
