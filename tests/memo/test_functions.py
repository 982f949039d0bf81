"""A function's fingerprint moves with what it does, and with nothing else."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.edits import MOVES, SETUPS, STAYS
from vinecache.memo.changes import compare
from vinecache.memo.functions import Fingerprinter
from vinecache.naming.names import Unnameable

EDITS = MOVES | STAYS | SETUPS

SURVEY = """
import importlib, json, pickle, sys
from vinecache.memo.functions import Fingerprinter

found = {}
for folder in sys.argv[1:]:
    sys.path.insert(0, folder)
    f = importlib.import_module("main").f
    fingerprinter = Fingerprinter()
    parts = fingerprinter.function(f)
    assert isinstance(parts, dict), (folder, parts)
    assert fingerprinter.function(f) == parts == Fingerprinter().function(f), folder
    found[folder] = parts, sorted(fingerprinter.anonymous(f).values())
    del sys.path[0], sys.modules["main"]
    sys.modules.pop("helpers", None)
print(json.dumps(list(found.values())))
"""


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def said_to_differ(before, after):
    return {change.field for change in compare(before, after, lambda name: None)}


@pytest.fixture(scope="module")
def surveys(tmp_path_factory):
    """Before and after each edit, in other folders and processes, under other hash seeds."""
    sides = []
    for edited in (False, True):
        root = tmp_path_factory.mktemp("project")
        folders = [e.write(root / str(n), edited).parent for n, e in enumerate(EDITS.values())]
        sides.append(python(SURVEY, *folders, PYTHONHASHSEED=str(1 + edited)))
    return dict(zip(EDITS, zip(*sides, strict=True), strict=True))


@pytest.mark.parametrize("case", MOVES)
def test_an_edit_to_what_a_function_does_moves_the_part_that_was_edited(surveys, case):
    (before, anonymous_before), (after, anonymous_after) = surveys[case]
    moved = said_to_differ(before, after)
    assert any(MOVES[case].names in part for part in moved), moved
    assert len(moved) <= 3, moved
    assert anonymous_before != anonymous_after


@pytest.mark.parametrize("case", STAYS)
def test_other_edits_move_nothing(surveys, case):
    before, after = surveys[case]
    assert before == after


@pytest.mark.parametrize("case", SETUPS)
def test_what_a_module_sets_up_on_import_counts_if_it_can_change_a_result(surveys, case):
    (before, _), (after, _) = surveys[case]
    moved, names = said_to_differ(before, after), SETUPS[case].names
    assert [names in part for part in moved] == [True] if names else not moved


def test_a_function_sent_by_value_counts_the_setup_of_what_it_imports_itself(tmp_path):
    main = "def f():\n    import helpers\n    return helpers.g()\n"
    for seed in "12":
        (tmp_path / seed).mkdir()
        (tmp_path / seed / "main.py").write_text(main)
        helpers = f"import random\nrandom.seed({seed})\ndef g():\n    return random.random()\n"
        (tmp_path / seed / "helpers.py").write_text(helpers)
    (_, one), (_, other) = python(SURVEY, tmp_path / "1", tmp_path / "2")
    assert one != other


def defined(source, module="__main__"):
    namespace = {"__name__": module}
    exec(source, namespace)
    return namespace


@pytest.mark.parametrize(
    "change",
    [
        "N = 2",
        "N = 1.0",
        "del N",
        "TABLE['a'].append(2)",
        "TABLE['a'] = [g]",
        "g = lambda: 2",
        "g.__code__ = (lambda x=1, *, y=1: 2).__code__",
        "g.__defaults__ = (2,)",
        "g.__kwdefaults__['y'] = 2",
        "g.extra = 1",
        "bump()",
        "C.n = 2",
        "C.added = 2",
        "C.items.append(1)",
        "C.m = lambda self: 2",
        "instance.x = 2",
        "array[1] = 2",
        "len = print",
        "module.N = 2",
    ],
)
def test_a_fingerprint_is_current_after_a_change_in_the_same_process(change):
    namespace = defined("""if True:
        import numpy, types
        N, TABLE, array = 1, {"a": [1]}, numpy.zeros(3)
        module = types.ModuleType("made")
        module.N = 1
        def g(x=1, *, y=1): return 1
        class C:
            n, items = 1, []
            def m(self): return 1
        def make(n=0):
            def bump():
                nonlocal n
                n += 1
            return bump
        instance, bump = C(), make()
        def f(): return N, TABLE, g(), bump, instance, len(array), module.N
    """)
    fingerprinter = Fingerprinter()
    before = fingerprinter.function(namespace["f"])
    exec(change, namespace)
    after = fingerprinter.function(namespace["f"])
    assert isinstance(after, dict)
    assert before != after == Fingerprinter().function(namespace["f"])


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("def g(x: int): pass", "g.__annotations__['x'] = float"),
        ("def g(x: int): pass", "g.__annotations__ = {}"),
        ("def g(x): pass", "g.__annotations__['x'] = int"),
        ("def g(x: []): pass", "g.__annotations__['x'].append(1)"),
        ("def g(x: Callable[[int], 'A']): pass", "g.__annotations__['x'] = Callable[[], 'A']"),
        ("def g(x: Callable[[int], 'A']): pass", "g.__annotations__['x'] = Callable[[int], 'B']"),
        ("def g(): return g.__doc__", "g.__doc__ = 'other'"),
        ("def g(): pass", "g.__name__ = 'other'"),
        ("def g(): pass", "g.__qualname__ = 'other'"),
        ("def g(): pass", "g.__module__ = 'other'"),
        ("class g: pass", "g.__name__ = 'other'"),
        ("class g: pass", "g.__qualname__ = 'other'"),
        ("class g: x: int", "g.__annotations__['x'] = float"),
        ("g = Enum('g', 'A B'); g.A.weight = 1", "g.A.weight = 2"),
        ("g = Enum('g', 'A B')", "g.B.weight = 2"),
        ("g = Enum('g', 'A B').A; g.items = []", "g.items.append(1)"),
    ],
)
def test_a_fingerprint_is_current_after_a_change_to_what_seldom_changes(source, change):
    imports = "from enum import Enum\nfrom typing import Callable"
    namespace = defined(f"{imports}\n{source}\ndef f(): return g")
    fingerprinter = Fingerprinter()
    before = fingerprinter.function(namespace["f"])
    exec(change, namespace)
    after = fingerprinter.function(namespace["f"])
    assert before != after == Fingerprinter().function(namespace["f"])


def test_using_a_class_does_not_move_it():
    namespace = defined("""if True:
        import abc, copy, dataclasses, enum, functools
        class Colour(enum.Flag): RED = 1; BLUE = 2
        class Shape(abc.ABC): pass
        @dataclasses.dataclass(slots=True)
        class Box(Shape): side: int = 1
        @functools.singledispatch
        def area(shape): return 0
        @functools.cache
        def double(x): return 2 * x
        def f():
            Shape.__annotations__, copy.copy(Box()), isinstance(1, Shape), repr(Box())
            return ~Colour.RED | Colour.RED, area(Box()), double(2)
    """)
    before = Fingerprinter().function(namespace["f"])
    namespace["f"]()
    assert isinstance(before, dict)
    assert Fingerprinter().function(namespace["f"]) == before


def test_each_function_of_a_cycle_has_its_own_fingerprint():
    namespace = defined("def odd(n): return n and even(n - 1)\ndef even(n): return not odd(n)")
    assert Fingerprinter().function(namespace["odd"]) != Fingerprinter().function(namespace["even"])


def test_a_long_chain_of_helpers_needs_no_deep_stack():
    namespace = defined("\n".join(f"def f{n}(): return f{n + 1}()" for n in range(1200)))
    assert "function __main__.f1199" in Fingerprinter().function(namespace["f0"])


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("def f(x): return eval(x)", "uses eval"),
        ("run = exec\ndef f(x): run(x)", "uses exec"),
        ("import importlib\ndef f(x): return importlib.import_module(x)", "import_module"),
        ("def f(x):\n from importlib import import_module as i\n return i(x)", "import_module"),
        ("import sys\ndef f(x): return sys.modules[x]", "sys.modules"),
        ("def f(x): return x.__subclasses__()", "__subclasses__"),
        ("def f():\n import absent_here", "imports absent_here, which fails here"),
        ("G = (n for n in 'ab')\ndef f(): return next(G)", "constant __main__.G: cannot pickle"),
        ("class C:\n def __reduce__(s): raise KeyError('no')\nc = C()\nf = lambda: c", "'no'"),
        (
            "import types\nm = types.ModuleType('m')\n"
            "m.__getattr__ = lambda name: 1 / 0\ndef f(): return m.x",
            "division by zero",
        ),
    ],
)
def test_what_cannot_be_fingerprinted_says_why(source, reason):
    found = Fingerprinter().function(defined(source)["f"])
    assert isinstance(found, Unnameable)
    assert reason in found.reason


def test_arguments_count_by_parameter_and_collected_keywords_in_order():
    def named(a, b=0, *, c=0):
        return a, b, c

    def collecting(a, /, *rest, **more):
        return list(more)

    call = Fingerprinter().call
    plain = call(named, (1, 2), {"c": 3})
    assert plain == call(named, (), {"c": 3, "b": 2, "a": 1})
    assert {part for part, _ in plain.items() ^ call(named, (1, 5), {"c": 3}).items()} == {
        "argument b"
    }
    calls = [
        (named, (1,), {"b": 2}),
        (named, (1,), {"c": 2}),
        (named, (1,), {"a": 1}),
        (named, (1,), {}),
        (collecting, (1,), {"x": 1, "y": 2}),
        (collecting, (1,), {"y": 2, "x": 1}),
        (collecting, (), {"a": 1}),
        (collecting, (1,), {}),
        (collecting, (1, 2), {}),
        (max, (1, 2), {}),
        (min, (1, 2), {}),
    ]
    assert len({json.dumps(call(*arguments), sort_keys=True) for arguments in calls}) == len(calls)


def test_a_function_that_reads_docstrings_counts_those_of_its_arguments():
    made = [defined(f"class C: '{n}'\ndef f(c): return c.__doc__") for n in (1, 2)]
    one, other = (Fingerprinter().call(each["f"], (each["C"](),), {}) for each in made)
    assert one["docstrings of the arguments"] != other["docstrings of the arguments"]


def test_a_function_among_the_arguments_is_named_and_two_of_one_name_stay_apart():
    call = Fingerprinter().call
    one, two = (defined(f"def g(): return {n}")["g"] for n in (1, 2))
    moved = call(map, (one,), {}).items() ^ call(map, (two,), {}).items()
    assert {part for part, _ in moved} == {"function __main__.g"}
    orders = [(one, one), (one, two), (two, one), (two, two)]
    assert len({json.dumps(call(map, order, {}), sort_keys=True) for order in orders}) == 4


SHARING = """
import json
from vinecache.memo.functions import Fingerprinter

def counter(n=0):
    def bump():
        nonlocal n
        n += 1
    return bump, lambda: n
def holding(thing):
    return lambda: thing
def switch(chosen=len):
    def choose(other):
        nonlocal chosen
        chosen = other
    return choose, lambda: chosen
def factory():
    class Made: pass
    return Made
def f(*arguments): pass
def g(x): return K, TABLE

(a, read_a), (b, read_b) = counter(), counter()
(choose, chosen), (_, unchosen) = switch(), switch()
K, L, x, y = factory(), factory(), [], []
TABLE = [x]
calls = [
    (f, a, a), (f, a, b), (f, a, b, a), (f, a, b, b), (f, a, read_a), (f, a, read_b),
    (f, K, K), (f, K, L), (f, K(), K()), (f, K(), L()), (g, K), (g, L), (g, x), (g, y),
    (f, holding(x), x), (f, holding(x), y),
    (f, holding(x), holding(x)), (f, holding(x), holding(y)),
    (f, holding(a), a), (f, holding(a), b),
    (holding((choose, chosen)),), (holding((choose, unchosen)),),
    (f, {a, read_a, K, f, g}), (f, {a, read_b, K, f, g}), (f, {a, b}), (f, {a}),
]
kept = Fingerprinter()
def parts(fingerprinter, function, *arguments):
    return sorted(fingerprinter.call(function, arguments, {}).items())
found = [parts(kept, *call) for call in calls]
assert found == [parts(kept, *call) for call in calls]
assert found == [parts(Fingerprinter(), *call) for call in calls]
assert parts(kept, f, a, b) == parts(kept, f, b, a)
with_x, with_y = parts(kept, g, x), parts(kept, g, y)
TABLE[0] = y
assert (parts(kept, g, y), parts(kept, g, x)) == (with_x, with_y)
print(json.dumps([*found, kept.value((a, a)), kept.value((a, b))]))
"""


def test_one_object_in_two_places_differs_from_two_alike_in_every_process():
    first, *others = (python(SHARING, PYTHONHASHSEED=seed) for seed in "123")
    assert [number for number, parts in enumerate(first) if first.count(parts) > 1] == []
    assert others == [first, first]


def test_code_that_the_arguments_share_with_the_function_adds_no_part():
    made = defined("T = []\nclass C:\n    def m(self): return T\ndef f(c): return C, T")
    call = Fingerprinter().call
    assert call(made["f"], (made["C"](),), {}).keys() == call(made["f"], (1,), {}).keys()


def test_an_anonymous_fingerprint_ignores_the_names_of_the_function_and_its_module():
    source = "A, B = {}\nclass C: n = [1]\ndef g(): return C\ndef {}(x=[]): return g(), A - B"

    def values(module, name, constants="1, 2"):
        function = defined(source.format(constants, name), module)[name]
        return sorted(Fingerprinter().anonymous(function).values())

    assert values("__main__", "f") == values("background", "renamed")
    assert values("__main__", "f") != values("__main__", "f", "2, 1")


def test_relative_imports_and_submodules_are_followed(tmp_path):
    package = tmp_path / "project" / "inner"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("def g():\n from ..base import N\n return N")
    (package.parent / "base.py").write_text("N = 1\nUNUSED = 2")
    code = """if True:
        import json
        from vinecache.memo.functions import Fingerprinter
        def f():
            import project.inner as inner
            return inner.g()
        print(json.dumps(Fingerprinter().function(f)))
    """
    parts = python(code, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert set(parts) == {
        *("python", "callable", "function __main__.f"),
        *("function project.inner.g", "constant project.base.N"),
        "definitions behind function __main__.f",
    }
