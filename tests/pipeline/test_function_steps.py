"""Ordinary Python runs as a step, and what runs is what was fingerprinted."""

import subprocess
import sys
from textwrap import dedent

import pytest

from tests.support.project import Inventory
from vinecache.pipeline import PipelineError

RUN = """
from vinecache.pipeline import Pipeline
pipeline = Pipeline("p")
for step in ("f", "later"):
    if step in globals():
        pipeline.step(step, globals()[step])
assert pipeline.run(jobs=1).ok
"""
PLUGIN = {
    "registry.py": "TABLE = {}\ndef register(g): TABLE[g.__name__] = g",
    "plugin.py": "from registry import register\nNAME = 'n'\n@register\ndef n(): return NUMBER",
}

# The script, in which `f` returns NUMBER, and the modules beside it.
PROGRAMS = {
    "a table that an import inside fills": (
        "from registry import TABLE\ndef f():\n from plugin import NAME\n return TABLE[NAME]()",
        PLUGIN,
    ),
    "a table that a later step's import fills": (
        "from registry import TABLE\ndef f(): return TABLE['n']()\n"
        "def later():\n from plugin import NAME\n return NAME",
        PLUGIN,
    ),
    "singledispatch": (
        """
        import functools
        @functools.singledispatch
        def g(x): return g(1)
        g.register(int, lambda x: NUMBER)
        def f(): return g('a')
        """,
        {},
    ),
}
if sys.version_info >= (3, 14):
    PROGRAMS["names for type checkers alone"] = (
        """
        import dataclasses
        type Table = Frame | list
        @dataclasses.dataclass(slots=True)
        class Node:
            n: int = NUMBER
            following: Node | None = None
            frame: Frame = None
        def first[T: Frame](node: T, *, table: Table = None) -> T: return node
        def get(node: Frame, depth=1): return get(node, 0) if depth else first(node).n
        def f(): return get(Node())
        """,
        {},
    )
if sys.version_info >= (3, 15):
    PROGRAMS |= {
        "a table that a lazy import fills": (
            "from registry import TABLE\nlazy import plugin\n"
            "def f(): return TABLE[name()]()\ndef name(): return plugin.NAME",
            PLUGIN,
        ),
        "a lazy submodule of a package used whole": (
            "lazy import models.cubic\ndef f(): return getattr(models, 'cu' + 'bic').N",
            {"models/__init__.py": "", "models/cubic.py": "N = NUMBER"},
        ),
        "a lazy submodule that is installed": (
            "lazy import xml.etree.ElementTree\n"
            "def f(): return xml.etree.ElementTree.fromstring('<a>NUMBER</a>').text",
            {},
        ),
        "lazy imports that are not used": (
            "import helpers\ndef f(): return helpers.g()",
            {"helpers.py": "lazy import absent\ndef g(x: absent.Frame = None): return NUMBER"},
        ),
    }


@pytest.mark.parametrize("case", PROGRAMS)
def test_it_runs_and_runs_again_after_an_edit(project, case):
    script, modules = PROGRAMS[case]
    for number in ("41", "420"):
        files = {"script.py": dedent(script) + RUN, **modules}
        project.write({name: text.replace("NUMBER", number) for name, text in files.items()})
        subprocess.run([sys.executable, "script.py"], cwd=project.root, check=True, timeout=90)
        assert project.results()["f"] == number


def test_a_change_by_a_source_to_what_a_step_reaches_stops_the_run(project):
    seen = []
    source = Inventory({"a": b"1"})
    source.after_load = lambda: seen.append(1)
    pipeline = project.pipeline()
    pipeline.source("rows", source)
    pipeline.step("count", lambda row: len(seen), each={"row": "rows"})
    with pytest.raises(PipelineError, match=r"steps\.count: variable seen of .* changed after"):
        pipeline.run()
    assert not (project.root / "results" / "count").exists()
