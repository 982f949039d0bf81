"""A worker imports a module's file, which may no longer be what the manager holds."""

import importlib
import sys
from pathlib import Path

import pytest

from tests.support.content import write
from vinecache.memo.functions import Fingerprinter


@pytest.fixture
def module(tmp_path, monkeypatch):
    """`edited.py`, just imported."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (tmp_path / "edited.py").write_text("N = 1\ndef f(): return N\n")
    yield importlib.import_module("edited")
    del sys.modules["edited"]


@pytest.mark.parametrize("fingerprinted_before", [False, True])
@pytest.mark.parametrize("text", ["N = 22\ndef f(): return N", "N = 1\ndef f(): return -N", "def"])
def test_a_module_edited_since_its_import_has_no_fingerprint(module, text, fingerprinted_before):
    fingerprinter = Fingerprinter()
    if fingerprinted_before:
        assert isinstance(fingerprinter.function(module.f), dict)
    Path(module.__file__).write_text(text + "  \n")
    assert "edited.py was edited after it was imported" in fingerprinter.function(module.f).reason


def test_a_comment_is_no_edit_and_a_reload_ends_one(module):
    fingerprinter, path = Fingerprinter(), Path(module.__file__)
    before = fingerprinter.function(module.f)
    path.write_text("# A remark.\n" + path.read_text())
    assert fingerprinter.function(module.f) == before
    assert fingerprinter.edited_source() is None
    path.write_text("N = 333\ndef f(): return N\n")
    assert fingerprinter.edited_source()
    after = fingerprinter.function(importlib.reload(module).f)
    assert isinstance(after, dict)
    assert after != before
    assert fingerprinter.edited_source() is None


# The module's file, in which 41 is then edited, and what the manager's script does to the module.
OVERRIDES = {
    "a constant": ("N = 41\ndef f(): return N", "m.N = 1"),
    "what it is made from": ("A = 41\nN = 2 * A\ndef f(): return N", "m.N = 1"),
    "what a function makes": ("def g(): return 41\nN = g()\ndef f(): return N", "m.N = 1"),
    "a global that is set": ("def g():\n global N\n N = 41\ng()\nf = lambda: N", "m.N = 1"),
    "another module's name": ("from base import A\nN = A\ndef f(): return N", "m.N = 1"),
    "another module's attribute": ("import base\nN = base.A\ndef f(): return N", "m.N = 1"),
    "a name among all": ("from base import *\ndef f(): return A", "m.A = 1"),
    "a fallback import": (
        "try: from ..base import A\nexcept ImportError: from base import A\nf = lambda: A",
        "m.A = 1",
    ),
    "a deep expression": (f"x = 1\nN = 41{' + x' * 1200}\ndef f(): return N", "m.N = 1"),
    "an item": ("T = {}\nfor k in 'a': T[k] = 41\ndef f(): return T", "m.T['a'] = 1"),
    "a function": ("def g(): return 41\ndef f(): return g()", "m.g = lambda: 1"),
    "a default": ("def f(n=41): return n", "m.f.__defaults__ = (1,)"),
    "a class's constant": ("class C: n = 41\ndef f(): return C.n", "m.C.n = 1"),
    "a method": ("class C:\n def m(): return 41\ndef f(): return C.m()", "m.C.m = lambda: 1"),
}


@pytest.mark.parametrize("case", OVERRIDES)
def test_an_edit_counts_though_the_manager_has_overridden_it(tmp_path, monkeypatch, case):
    """A worker imports the file, and knows nothing of the override."""
    text, override = OVERRIDES[case]
    found = []
    for run, number in enumerate(("41", "41", "420")):
        monkeypatch.syspath_prepend(folder := tmp_path / str(run))
        write(folder / "overridden.py", text.replace("41", number))
        write(folder / "base.py", f"A = {number}")
        module = importlib.import_module("overridden")
        try:
            exec(override, {"m": module, "__name__": "__main__"})
            found.append(Fingerprinter().function(module.f))
        finally:
            del sys.modules["overridden"]
            sys.modules.pop("base", None)
    assert found[0] == found[1] != found[2]
