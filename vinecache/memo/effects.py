"""What a module does on import besides binding names, such as `np.random.seed(1)`.

A worker that imports the module does the same, and no value that a function reaches shows it.
"""

import ast
import warnings
from collections.abc import Callable, Iterator
from inspect import isroutine
from types import CodeType, ModuleType

# What these are told changes no result, and holds paths and open files.
_BYSTANDERS = {"atexit", "logging", "pathlib", "sys", "warnings"}


def setup_code(text: bytes, namespace: dict[str, object]) -> CodeType | None:
    """The top-level calls and stores into modules, with their conditions. It is never run.

    Those on the module's own data are left out: that counts by its value, if it is reached.
    """

    def counts(variable: str) -> bool:
        value = namespace.get(variable)
        if not isinstance(value, ModuleType | type) and not isroutine(value):
            return False
        home = value.__name__ if isinstance(value, ModuleType) else value.__module__
        return str(home).partition(".")[0] not in _BYSTANDERS

    try:
        with warnings.catch_warnings(action="ignore"):
            body = list(_effects(ast.parse(text), counts))
            module = ast.fix_missing_locations(ast.Module(body, []))
            return compile(module, "<setup>", "exec", dont_inherit=True) if body else None
    except (SyntaxError, ValueError):
        return None


def _effects(block: ast.AST, counts: Callable[[str], bool]) -> Iterator[ast.stmt]:
    for node in ast.iter_child_nodes(block):
        match node:
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()])):
                yield from _effects(ast.Module(node.orelse, []), counts)
            case ast.If(test=test):
                if inner := list(_effects(node, counts)):
                    yield ast.If(test, inner, [])
            case ast.For() | ast.While() | ast.With() | ast.Try() | ast.ExceptHandler():
                yield from _effects(node, counts)
            case (
                ast.Expr(value=ast.Call() as target)
                | ast.Assign(targets=[ast.Attribute() | ast.Subscript() as target])
                | ast.AugAssign(target=ast.Attribute() | ast.Subscript() as target)
            ) if counts(_subject(target)):
                yield node


def _subject(node: ast.expr) -> str:
    """The variable at the start of `a.b(c)[d]`."""
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
