"""A module that was edited since its import is not what a worker would import."""

import importlib
import sys
from pathlib import Path

import pytest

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
