"""The means by which code reaches things that it does not name. Such code has no fingerprint."""

import sys
from collections.abc import Set

from vinecache.memo.probes import ABSENT
from vinecache.memo.values import Opaque

MEANS = {
    "builtins": {"eval", "exec", "__import__", "__lazy_import__"},
    "importlib": {"import_module", "reload"},
    "pkgutil": {"resolve_name"},
    "runpy": {"run_module", "run_path"},
    "sys": {"modules", "_getframe"},
}
_ATTRIBUTES = {"__globals__", "f_globals", "__subclasses__", "exec_module"}


def refuse_attributes(user: str, attributes: Set[str]) -> None:
    if used := attributes & _ATTRIBUTES:
        raise _unknown_reach(user, min(used))


def refuse_member(user: str, module: str, attribute: str) -> None:
    if attribute in MEANS.get(module, ()):
        raise _unknown_reach(user, f"{module}.{attribute}")


def refuse_value(user: str, value: object) -> None:
    for home, names in MEANS.items():
        for name in names:
            if value is getattr(sys.modules.get(home), name, ABSENT):
                raise _unknown_reach(user, name)


def is_plain_builtin(value: object, name: str) -> bool:
    """Not so if the user put it among the builtins."""
    home = getattr(value, "__module__", type(value).__module__)
    is_python = home in ("builtins", "io", "_io", "_sitebuiltins")
    is_data = type(value).__module__ == "builtins" and not callable(value)
    is_data &= value is not NotImplemented and value is not Ellipsis
    return is_python and not is_data and name not in MEANS["builtins"]


def _unknown_reach(user: str, means: str) -> Opaque:
    return Opaque(f"{user} uses {means}, so what it reaches is not known")
