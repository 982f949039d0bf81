"""The top-level statements that make each name of a module.

A worker runs them when it imports the module. So it does not see `helpers.SCALE = 10` in the
manager's script, and the value that the manager holds says nothing of an edit to them.
"""

import ast
import copy
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property

from vinecache.memo.bytecode import Summary, summarise
from vinecache.memo.effects import is_main_block, subject_of

_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef


class Definitions:
    def __init__(self, text: bytes) -> None:
        self._text = text
        self._summary = cache(_summary)

    def of(self, name: str) -> list[Summary]:
        """In their order. They are to be read, never run."""
        with warnings.catch_warnings(action="ignore"):
            try:
                if name not in self._statements:
                    stars = (s for s in self._statements["*"] if isinstance(s, ast.ImportFrom))
                    self._statements[name] = [_for_one(star, name) for star in stars]
                return list(map(self._summary, self._statements[name]))
            except RecursionError:  # Generated code can be too deep for a tree, but not as text.
                return [self._summary(self._text)]

    @cached_property
    def _statements(self) -> dict[str, list[ast.stmt]]:
        statements: dict[str, list[ast.stmt]] = defaultdict(list)
        body = ast.parse(self._text).body
        imported = {name for node in body if _is_import(node) for name in _made_by(node)}
        for statement in _separated(body):
            changed = set(map(subject_of, _top_level(statement))) - imported  # Else it is setup.
            for name in changed.union(_made_by(statement)):
                statements[name].append(statement)
        return statements


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _for_one(statement: ast.Import | ast.ImportFrom, name: str, to: str | None = None) -> ast.stmt:
    single = copy.copy(statement)
    single.names = [ast.alias(name, to)]
    return ast.fix_missing_locations(single)


def _separated(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """One import for each name, and a class's methods in no order."""
    for statement in body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            yield from (_for_one(statement, one.name, one.asname) for one in statement.names)
        elif isinstance(statement, ast.If) and is_main_block(statement):
            yield from _separated(statement.orelse)
        else:
            if isinstance(statement, ast.ClassDef):
                statement.body.sort(key=lambda one: one.name if isinstance(one, _FUNCTIONS) else "")
            yield statement


def _top_level(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from _top_level(child)


def _made_by(statement: ast.stmt) -> Iterator[str]:
    for node in _top_level(statement):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield node.name
            for inner in ast.walk(node):
                yield from inner.names if isinstance(inner, ast.Global) else ()


def _summary(source: ast.stmt | bytes) -> Summary:
    module = source if isinstance(source, bytes) else ast.Module([source], [])
    return summarise(compile(module, "<file>", "exec", dont_inherit=True))
