"""What a code object does and which names it reads, without its docstrings, lines or path."""

import dis
import marshal
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

Chain = tuple[str, ...]  # The attributes read in a row from a variable; () if it is used whole.

_PADDING = {"NOP", "EXTENDED_ARG", "CACHE"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_LOAD_GLOBAL = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_LOAD_LOCAL = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_LOAD_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD"}
_STORE_LOCAL = {"STORE_FAST", "STORE_DEREF"}
_LOAD_LITERAL = {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}
# Since Python 3.13 two instructions are joined if they are on one line.
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
# What the compiler writes into a class body. The last one is in the order of a set.
CLASS_REMARKS = frozenset({"__doc__", "__firstlineno__", "__static_attributes__"})
_NESTED, _HAS_DOCSTRING = 0x10, 0x4000000


class Import(NamedTuple):
    module: str
    level: int
    fromlist: tuple[str, ...]
    path: Chain  # From what `__import__` returns to what is bound.
    variable: str | None  # None if it is bound where we cannot follow its uses.


class Summary(NamedTuple):
    """A code object, together with those nested in it."""

    form: bytes
    globals: dict[str, list[Chain]]
    locals: dict[str, list[Chain]]  # Closure variables too.
    imports: list[Import]
    attributes: frozenset[str]


class _Step(NamedTuple):
    operation: str
    operand: Any
    instruction: dis.Instruction


@lru_cache(maxsize=4096)
def summarise(code: CodeType) -> Summary:
    reads: dict[bool, dict[str, set[Chain]]] = {True: defaultdict(set), False: defaultdict(set)}
    imports: list[Import] = []
    attributes: set[str] = set()
    for nested in nested_code(code):
        steps = _steps(nested)
        for position, (operation, operand, _) in enumerate(steps):
            if operation in _LOAD_GLOBAL or operation.startswith(_LOAD_LOCAL):
                reads[operation in _LOAD_GLOBAL][operand].add(_chain(steps, position + 1))
            elif operation in _LOAD_ATTRIBUTE or operation == "LOAD_SUPER_ATTR":
                attributes.add(operand)
            elif operation == "IMPORT_NAME":
                imports += _imports(steps, position)
    outer, inner = ({n: sorted(c) for n, c in reads[side].items()} for side in (True, False))
    return Summary(code_form(code), outer, inner, imports, frozenset(attributes))


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def code_form(code: CodeType) -> bytes:
    """Constants stand by value and jumps by step, since a docstring shifts both."""
    steps = _steps(code)
    offsets = [step.instruction.offset for step in steps]
    body = []
    for operation, operand, instruction in steps:
        if instruction.opcode in _JUMPS:
            operand = bisect_left(offsets, operand)
        elif instruction.opcode in dis.hasconst:
            operand = _constant(operand)
        elif instruction.opcode in dis.hasname:
            operand = instruction.argrepr  # The name, and the flags that share its operand.
        elif not isinstance(operand, str):
            operand = instruction.arg
        body.append((operation, operand))
    handlers = [
        (*(bisect_left(offsets, at) for at in (e.start, e.end, e.target)), e.depth, e.lasti)
        for e in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    variables = code.co_varnames, code.co_cellvars, code.co_freevars
    flags = code.co_flags & ~(_NESTED | _HAS_DOCSTRING)
    return marshal.dumps((signature, variables, flags, body, handlers), 2)


def _constant(value: Any) -> Any:
    if isinstance(value, CodeType):
        return ["code", code_form(value)]
    if isinstance(value, frozenset):
        return ["set", sorted(marshal.dumps(_constant(item), 2) for item in value)]
    if isinstance(value, slice):
        return ["slice", *map(_constant, (value.start, value.stop, value.step))]
    return tuple(map(_constant, value)) if isinstance(value, tuple) else value


def _steps(code: CodeType) -> list[_Step]:
    steps: list[_Step] = []
    for instruction in dis.get_instructions(code):
        operation, operand = instruction.opname, instruction.argval
        operation = operation.replace("_BORROW", "")  # That depends on which were joined.
        if instruction.opcode in dis.hasconst and instruction.arg is not None:
            operand = code.co_consts[instruction.arg]
        if operation in _PAIRS:
            steps += map(_Step, _PAIRS[operation], operand, [instruction] * 2)
        elif operation == "STORE_NAME" and operand in CLASS_REMARKS and _is_literal(steps):
            steps.pop()
        elif operation not in _PADDING:
            steps.append(_Step(operation, operand, instruction))
    return steps


def _is_literal(steps: list[_Step]) -> bool:
    return steps[-1].operation in _LOAD_LITERAL


def _chain(steps: list[_Step], start: int) -> Chain:
    end = start
    while steps[end].operation in _LOAD_ATTRIBUTE:
        end += 1
    return tuple(step.operand for step in steps[start:end])


def _imports(steps: list[_Step], position: int) -> Iterator[Import]:
    """One for each name that the import statement at `position` binds."""
    level, fromlist, module = (step.operand for step in steps[position - 2 : position + 1])
    remaining = len(fromlist or [module])
    path: Chain = ()
    while remaining and (position := position + 1) < len(steps):
        operation, operand, _ = steps[position]
        if operation == "IMPORT_FROM":
            path += (operand,)
        elif operation.startswith("STORE_"):
            variable = operand if operation in _STORE_LOCAL else None
            yield Import(module, level, fromlist or (), path, variable)
            path, remaining = (), remaining - 1
