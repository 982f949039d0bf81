"""The summary of a code object agrees with its source."""

import ast
import importlib
from pathlib import Path

import pytest

from vinecache.memo.bytecode import summarise


@pytest.mark.parametrize("module", ["argparse", "asyncio.base_events", "dataclasses", "tarfile"])
def test_every_read_of_a_variable_in_real_code_is_found(module):
    source = Path(importlib.import_module(module).__file__).read_text()
    summary = summarise(compile(source, module, "exec"))
    names = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
    read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    assert read - summary.globals.keys() - summary.locals.keys() == set()
    assert {type(name) for name in summary.locals} == {str}
