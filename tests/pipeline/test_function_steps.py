"""Ordinary Python runs as a step, and what runs is what was fingerprinted."""

import functools
import subprocess
import sys
from textwrap import dedent

import pytest

from tests.support.project import Inventory
from vinecache.pipeline import load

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
    "a cached helper in the script": (
        "import functools\n@functools.cache\ndef g(n): return g(n - 1) if n else NUMBER\n"
        "def f(): return g(2)",
        {},
    ),
    "a cached helper that reads what the script has set": (
        "import helpers\nhelpers.N = NUMBER\ndef f(): return helpers.g()",
        {"helpers.py": "import functools\nN = 1\n@functools.cache\ndef g(): return N"},
    ),
    "a module that is imported afresh, whatever the script has set": (
        "import helpers\nhelpers.N = 1\ndef f():\n import helpers\n return helpers.N",
        {"helpers.py": "N = NUMBER"},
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
        type Table = Frame | list[Json]
        type Json = dict[str, Json] | int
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
    PROGRAMS["a class's annotations, beside one with no value"] = (
        """
        import annotationlib as a, typing
        class Row:
            n: typing.Literal[NUMBER]
            frame: Frame
        def f(): return a.get_annotations(Row, format=a.Format.FORWARDREF)["n"].__args__[0]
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


def test_a_step_sees_what_it_reaches_as_it_was_before_any_source_ran(project):
    seen = []
    source = Inventory({"a": b"1"})
    source.after_load = lambda: seen.append(1)
    pipeline = project.pipeline()
    pipeline.source("rows", source)
    pipeline.step("count", lambda row: len(seen), each={"row": "rows"})
    assert pipeline.run().ok
    assert seen
    assert project.results()["count/a"] == "0"


def test_imports_and_caches_last_for_one_step(project, monkeypatch):
    @functools.cache
    def loaded():
        return []

    def tally(text):
        import tallied

        tallied.SEEN.append(1)
        loaded().append(1)
        return len(tallied.SEEN), len(loaded())

    project.write({"tallied.py": "SEEN = []"})
    monkeypatch.syspath_prepend(project.root)
    pipeline = project.pipeline()
    pipeline.step("one", tally, each={"text": "books"})
    pipeline.step("two", tally, each={"text": "one"})
    pipeline.run(jobs=1)
    del sys.modules["tallied"]
    assert sorted(project.results().values()) == ["[1, 1]", "[1, 1]", "[2, 2]", "[2, 2]"]


def test_loading_a_file_again_imports_afresh_what_its_functions_import(project, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    script, modules = PROGRAMS["a table that an import inside fills"]
    files = {"mine.py": script, "p.toml": "[steps.f]\nfunction = 'mine:f'", **modules}
    for number in ("41", "42"):
        project.write({name: text.replace("NUMBER", number) for name, text in files.items()})
        pipeline = load(project.root / "p.toml")
        assert pipeline.run().ok
        assert project.results()["f"] == number
        assert str(project.root / "plugin.py") in pipeline.files


def test_a_resource_never_mistakes_a_lazy_import_for_its_value(project):
    lazy = "lazy " * (sys.version_info >= (3, 15))
    script = f"""
        {lazy}from flags import STRICT
        from vinecache.pipeline import Pipeline
        class Client:
            def mode(self): return "strict" if STRICT else "lenient"
        pipeline = Pipeline("p")
        pipeline.resource("db", value=Client(), identity="1")
        pipeline.step("f", lambda db: db.mode(), resources=["db"])
        print(pipeline.run().failures)
    """
    project.write({"script.py": dedent(script), "flags.py": "STRICT = False"})
    said = subprocess.check_output([sys.executable, "script.py"], cwd=project.root, text=True)
    assert "does_not_reach" in said if lazy else project.results()["f"] == "lenient"
