"""What Python puts off until its first use: lazy imports, annotations, and the values of types."""

import functools
import sys
import types
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any, ParamSpec, TypeVar

from vinecache.naming.names import Unnameable

_P = ParamSpec("_P")
_R = TypeVar("_R")

LazyImport: Any = getattr(types, "LazyImportType", ())  # Since Python 3.15.


def until_nothing_is_imported(take: Callable[_P, _R]) -> Callable[_P, _R]:
    """Taking fingerprints may import a module, which may add to a table that was hashed before."""

    @functools.wraps(take)
    def settled(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        while True:
            modules = len(sys.modules)
            taken = take(*args, **kwargs)
            if len(sys.modules) == modules or isinstance(taken, Unnameable):
                return taken

    return settled


def resolve(namespace: dict[str, Any], *names: str) -> None:
    """As their first use would."""
    for name in names:
        if isinstance(namespace.get(name), LazyImport):
            namespace[name] = namespace[name].resolve()


def load_submodules(package: ModuleType, along: tuple[str, ...] | None = None) -> None:
    """Those that `lazy import a.b` has promised, and that are not yet among the package's names.

    With `along`, only the ones that reading these attributes in a row would load.
    """
    prefix = f"{package.__name__}."
    for name in sorted(getattr(sys, "lazy_modules", ())):
        if name.startswith(prefix):
            path, found = tuple(name.removeprefix(prefix).split(".")), package
            for attribute in path if along is None or along[: len(path)] == path else ():
                found = getattr(found, attribute, found)


def annotations_of(owner: object) -> dict[str, Any] | None:
    """None if they cannot be evaluated, as Python 3.14 allows. Then their code counts."""
    try:
        return owner.__annotations__
    except (Exception, SystemExit):
        return None


def is_deferred(code: CodeType) -> bool:
    """Whether the compiler made it, to evaluate annotations or a type. It takes their format."""
    return code.co_name == "__annotate__" or code.co_varnames[:1] == (".format",)


def value_or_code(owner: object, name: str) -> object:
    """The "value" of a `type` statement, or a type variable's "bound", "constraints", "default"."""
    try:
        return getattr(owner, f"__{name}__", None)
    except (Exception, SystemExit):
        if not hasattr(owner, f"evaluate_{name}"):
            raise
        return getattr(owner, f"evaluate_{name}")
