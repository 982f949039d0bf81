"""What a module does on import besides binding names, such as `np.random.seed(1)`.

A worker that imports the module does the same, and no value that a function reaches shows it.
"""

import ast
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

# What these are told changes no result, and holds paths and open files.
_BYSTANDERS = {"atexit", "logging", "pathlib", "sys", "warnings"}


class Setup(NamedTuple):
    code: CodeType  # To be read, never run.
    subjects: set[str]  # The variables that it calls or stores into.


def setup_of(text: bytes) -> Setup | None:
    """The top-level calls of, and stores into, what is imported or defined, with their conditions.

    Those on the module's own data are left out: that counts by its value, if it is reached.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            body = list(_effects(tree, set(_code_variables(tree))))
            module = ast.fix_missing_locations(ast.Module(body, []))
            code = compile(module, "<setup>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    return Setup(code, set(map(subject_of, ast.walk(module)))) if body else None


def _code_variables(block: ast.AST) -> Iterator[str]:
    for node in ast.iter_child_nodes(block):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                home = getattr(node, "module", None) or alias.name
                if home.partition(".")[0] not in _BYSTANDERS:
                    yield alias.asname or alias.name.partition(".")[0]
        elif isinstance(node, ast.stmt | ast.ExceptHandler):
            yield from _code_variables(node)


def _effects(block: ast.AST, variables: set[str]) -> Iterator[ast.stmt]:
    for node in ast.iter_child_nodes(block):
        match node:
            case ast.If() if is_main_block(node):
                yield from _effects(ast.Module(node.orelse, []), variables)
            case ast.If(test=test):
                if inner := list(_effects(node, variables)):
                    yield ast.If(test, inner, [])
            case ast.For() | ast.While() | ast.With() | ast.Try() | ast.ExceptHandler():
                yield from _effects(node, variables)
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr="makedirs" | "mkdir"))):
                pass  # Often of a folder that is named after the run.
            case ast.stmt() if subject := subject_of(node):
                if subject in variables or "*" in variables:
                    yield node


def is_main_block(node: ast.If) -> bool:
    match node.test:
        case ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()]):
            return True
    return False


def subject_of(node: ast.AST) -> str:
    """The `a` of the statements `a.b(c)` and `a.b[c] = d`. Empty for any other node."""
    match node:
        case (
            ast.Expr(value=ast.Call() as start)
            | ast.Assign(targets=[ast.Attribute() | ast.Subscript() as start])
            | ast.AugAssign(target=ast.Attribute() | ast.Subscript() as start)
        ):
            return _root(start)
    return ""


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
