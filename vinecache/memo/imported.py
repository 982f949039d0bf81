"""What a worker's own import gives a function: the definitions behind the names that it reads."""

import importlib.util
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from vinecache.memo.bytecode import Summary
from vinecache.memo.packages import versions_of_namespace
from vinecache.memo.sources import source_of

Variable = tuple[dict[str, Any], str]  # A module's namespace, and a name in it.


def definitions_behind(variables: Iterable[Variable]) -> list[tuple[str, str, tuple[bytes, ...]]]:
    """Each module and name, with the forms of its statements. What those read is followed too."""
    found: dict[tuple[str, str], tuple[bytes, ...]] = {}
    pending = list(variables)
    while pending:
        namespace, name = pending.pop()
        source = versions_of_namespace(namespace) is None and source_of(namespace)
        if source and (source.spec.name, name) not in found:
            summaries = source.definitions.of(name)
            found[source.spec.name, name] = tuple([summary.form for summary in summaries])
            pending += [read for one in summaries for read in _read_by(one, namespace)]
    return [(*place, forms) for place, forms in sorted(found.items()) if forms]


def _read_by(summary: Summary, namespace: dict[str, Any]) -> Iterator[Variable]:
    for variable, chains in summary.globals.items():
        yield namespace, variable
        for chain in chains:
            value = namespace.get(variable)
            for attribute in chain:
                if isinstance(value, ModuleType):
                    yield vars(value), attribute
                    value = vars(value).get(attribute)
    for statement in summary.imports:
        try:
            relative = "." * statement.level + statement.module
            home = sys.modules.get(importlib.util.resolve_name(relative, namespace["__package__"]))
        except ImportError:  # It fails for the module too, which has a fallback.
            continue
        for member in statement.fromlist if isinstance(home, ModuleType) else ():
            yield vars(home), member
