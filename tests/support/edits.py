"""Edits to a user's Python project that must move a task's key, and edits that must not.

Each case is the files before, and one replacement in them. `main` defines `f`, to be called with
no arguments. Where the edit must move the key, `names` is the part that an explanation names.
"""

import sys
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple


class Edit(NamedTuple):
    main: str
    old: str
    new: str
    names: str | None = None
    helpers: str = ""

    def write(self, folder: Path, edited: bool, helpers: str = "helpers") -> Path:
        """Returns the path of the main module. `helpers` renames the other."""
        texts = [dedent(self.main), dedent(self.helpers)]
        assert sum(text.count(self.old) for text in texts) == 1, self.old
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in zip(("main", helpers), texts, strict=True):
            text = text.replace(self.old, self.new) if edited else text
            (folder / f"{name}.py").write_text(text.replace("helpers", helpers), encoding="utf-8")
        return folder / "main.py"


def number(main: str, names: str | None = None, helpers: str = "") -> Edit:
    """The edit turns 41 into 420."""
    return Edit(main, "41", "420", names, helpers)


G = "def g(): return 41\ndef other(): return 0"
UNUSED = "def g(): return 1\ndef other(): return 41"

# What a module does when a worker imports it.
SETUP = "import helpers\ndef f(): return helpers.g()"
DRAW = "import decimal, random\ndef g(): return random.random() < 2, str(decimal.Decimal(1) / 3)\n"
SETUPS = {
    "a seed": number(SETUP, "setup of module helpers", DRAW + "random.seed(41)"),
    "a named seed": number(SETUP, "helpers.SEED", DRAW + "SEED = 41\nif SEED: random.seed(SEED)"),
    "a setting": number(SETUP, "setup of module helpers", DRAW + "decimal.getcontext().prec = 41"),
    "an imported object": number(
        SETUP, "setup of module helpers", DRAW + "from os import environ\nenviron['N'] = '41'"
    ),
    "a call": number(SETUP, "helpers.start", DRAW + "def start(): random.seed(41)\nstart()"),
    "a script's part": number(SETUP, None, DRAW + "if __name__ == '__main__': random.seed(41)"),
    "logging": number(SETUP, None, DRAW + "import logging\nlogging.getLogger('a').setLevel(41)"),
    "a folder": number(SETUP, None, DRAW + "import os\nos.makedirs('.', 41, exist_ok=True)"),
    "unused data": number(SETUP, None, DRAW + "TABLE = {}\nTABLE['a'] = 41"),
}

MOVES = {
    "a constant in the code": number("def f(): return 41", "function main.f"),
    "1 to 1.0": Edit("def f(): return 1", "1", "1.0", "function main.f"),
    "1 to True": Edit("def f(): return (1, 2)", "1", "True", "function main.f"),
    "0.0 to -0.0": Edit("def f(): return 0.0", "0.0", "-0.0", "function main.f"),
    "an operator": Edit("def f(x=3): return x + x", "+", "*", "function main.f"),
    "a method's name": Edit("def f(): return 'aB'.upper()", "upper", "lower", "function main.f"),
    "a string that is also the docstring": Edit(
        "def f():\n 'a'\n return 'a' ", "'a' ", "'b'", "function main.f"
    ),
    "a member of a set literal": number("def f(x=420): return x in {'a', 41}", "function main.f"),
    "a nested function": number("def f(): return (lambda: [41 for _ in 'a'])()", "function main.f"),
    "what a try covers": Edit(
        "def f():\n try:\n  int('1')\n  int('x')\n except ValueError: return 1",
        "try:\n  int('1')\n",
        "int('1')\n try:\n",
        "function main.f",
    ),
    "a default": number("def f(x=41): return x", "defaults of main.f"),
    "a keyword default": number("def f(*, x=41): return x", "defaults of main.f"),
    "a closure": number("f = (lambda n: lambda: n)(41)", "variable n of"),
    "a function's attribute": number("def f(): return f.n\nf.n = 41", "attributes of main.f"),
    "a global": number("N = 41\ndef f(): return N", "constant main.N"),
    "a global's item": number("D = {'a': [41]}\ndef f(): return D['a']", "constant main.D"),
    "a global's order": Edit(
        "D = dict(a=1, b=2)\ndef f(): return list(D)", "a=1, b=2", "b=2, a=1", "constant main.D"
    ),
    "two globals become one list": Edit(
        "A = []\nB = list()\ndef f(): A.append(1); return len(B)", "list()", "A", "constant main.B"
    ),
    "a global that hides a builtin": Edit(
        "pass\ndef f(): return len('ab')", "pass", "len = str", "function main.f"
    ),
    "two helpers swap names": Edit(
        "def p(): return 1\ndef q(): return 2\na, b = p, q\ndef f(): return a(), b()",
        "= p, q",
        "= q, p",
        "function main.f",
    ),
    "which function of an installed module": Edit(
        "from math import sin as g\ndef f(): return g(1)", "sin", "cos", "constant main.g"
    ),
    "a helper": number(f"{G}\ndef f(): return g()", "function main.g"),
    "a helper's helper": number(f"{G}\ndef h(): return g()\ndef f(): return h()", "main.g"),
    "a helper in a table": number(f"{G}\nT = {{'g': g}}\ndef f(): return T['g']()", "main.g"),
    "the second of two lambdas": number(
        "T = [lambda: 1, lambda: 41]\ndef f(): return T[1]()", "function main.<lambda> #2"
    ),
    "a cycle of helpers": number(
        "def g(n): return f(n - 1) + 41\ndef f(n=1): return n and g(n)", "function main.g"
    ),
    "a module's attribute": number("import helpers\ndef f(): return helpers.g()", "helpers.g", G),
    "a name from a module": number("from helpers import g\ndef f(): return g()", "helpers.g", G),
    "a module's constant": number(
        "import helpers\ndef f(): return helpers.N", "constant helpers.N", "N = 41"
    ),
    "an import inside": number("def f():\n import helpers\n return helpers.g()", "helpers.g", G),
    "a from-import inside": number(
        "def f():\n from helpers import other, g as h\n return (lambda: h())()", "helpers.g", G
    ),
    "a module used whole": number(
        "import helpers\ndef f(): return getattr(helpers, 'g' + '')()", "function helpers.g", G
    ),
    "a module in a closure": number(
        "def make():\n import helpers\n return lambda: helpers.g()\nf = make()", "helpers.g", G
    ),
    "a global found by name": number(
        "import helpers\ndef f(): return helpers.h()",
        "function helpers.g",
        f"{G}\ndef h(): return globals()['g']()",
    ),
    "a decorator": number(
        """
        import functools
        def plus(function):
            @functools.wraps(function)
            def wrapper(): return function() + 41
            return wrapper
        @plus
        def f(): return 1
        """,
        "function main.f",
    ),
    "under lru_cache": number(
        "import helpers\ndef f(): return helpers.g()",
        "function helpers.g",
        f"import functools\n@functools.lru_cache\n{G}",
    ),
    "under contextmanager": number(
        """
        import contextlib
        @contextlib.contextmanager
        def g(): yield 41
        def f():
            with g() as n: return n
        """,
        "function main.g",
    ),
    "a singledispatch case": number(
        "import helpers\ndef f(): return helpers.g(1)",
        "function helpers._",
        """
        import functools
        @functools.singledispatch
        def g(x): return 0
        @g.register
        def _(x: int): return 41
        """,
    ),
    "a partial's argument": number("import functools\nf = functools.partial(str, 41)", "callable"),
    "a partial's function": number(f"import functools\n{G}\nf = functools.partial(g)", "main.g"),
    "a method": number("class C:\n def m(self): return 41\ndef f(): return C().m()", "main.C.m"),
    "a static method": number(
        "class C:\n @staticmethod\n def m(): return 41\ndef f(): return C.m()", "main.C.m"
    ),
    "a class method": number(
        "class C:\n @classmethod\n def m(cls): return 41\nf = C.m", "function main.C.m"
    ),
    "a property": number(
        "class C:\n @property\n def p(self): return 41\ndef f(): return C().p", "main.C.p"
    ),
    "a cached property": number(
        "import helpers\ndef f(): return helpers.C().p",
        "function helpers.C.p",
        "import functools\nclass C:\n @functools.cached_property\n def p(self): return 41",
    ),
    "a class's constant": number("class C: n = 41\ndef f(): return C.n", "constant main.C.n"),
    "a base class": number(
        "from helpers import B\nclass C(B): pass\ndef f(): return C().m()",
        "function helpers.B.m",
        "class B:\n def m(self): return 41",
    ),
    "a metaclass": number(
        "class M(type):\n def m(cls): return 41\nclass C(metaclass=M): pass\ndef f(): return C.m()",
        "function main.M.m",
    ),
    "a callable object's state": number(
        "class C:\n def __call__(self): return self.n\nf = C()\nf.n = 41", "callable"
    ),
    "a bound method's object": number(
        "class C:\n def m(self): return self.n\nc = C()\nc.n = 41\nf = c.m", "callable"
    ),
    "a dataclass's factory": number(
        """
        from dataclasses import dataclass, field
        @dataclass
        class C:
            n: list[int] = field(default_factory=lambda: [41])
        def f(): return C().n
        """,
        "function main.C.<lambda>",
    ),
    "an enum's value": number(
        "import enum\nclass E(enum.Enum): A = 41\ndef f(): return E.A.value", "constant main.E.A"
    ),
    "a named tuple's default": number(
        "import typing\nclass P(typing.NamedTuple): x: int = 41\ndef f(): return P().x", "main.P"
    ),
    "a regular expression": number(
        "import re\nR = re.compile('41')\ndef f(): return R.pattern", "constant main.R"
    ),
    "a docstring that is read": number("def g(): '41'\ndef f(): return g.__doc__", "docstrings"),
    "a constant slice": number("def f(text='abc'): return text[1:41]", "function main.f"),
    "a module passed beside another variable": number(
        "def get(m, n): return getattr(m, n)()\n"
        "def f(n='g'):\n import helpers\n helpers.other()\n return get(helpers, n)",
        "function helpers.g",
        G,
    ),
    "a base's docstring that is read": number(
        "class A: '41'\nclass B(A):\n def m(s): return super().__doc__\ndef f(): return B().m()",
        "docstrings",
    ),
    "the docstring of a module used whole": number(
        "import helpers\ndef f(): return [helpers][0].__doc__", "docstrings", "'41'"
    ),
    "an annotation of a module used whole": number(
        "import helpers, typing\ndef f(): return str(typing.get_type_hints(helpers))",
        "helpers.__annotat",
        "import typing\nx: typing.Literal[41]",
    ),
    "a class's annotation": Edit(
        "class C: x: int\ndef f(): return C.__annotations__['x'].__name__", "int", "str", "main.C"
    ),
}

READS_ANNOTATIONS = (
    "import annotationlib as a, helpers\n"
    "def f(): return str(a.get_annotations(helpers.g, format=a.Format.FORWARDREF)['x'])"
)
if sys.version_info >= (3, 14):
    MOVES |= {
        f"an annotation of {owner}, beside one with no value": number(
            READS_ANNOTATIONS, "helpers.", helpers
        )
        for owner, helpers in {
            "a function": "N = 41\ndef g(x: N, y: Unknown): pass",
            "a class": "N = 41\nclass g:\n x: N\n y: Unknown",
            "a method": "class C:\n N = 41\n def m(x: N, y: Unknown): pass\ng = C.m",
        }.items()
    }
    CALLS_G = "import helpers\ndef f(): return helpers.g()"
    MOVES |= {
        "a template string": number("T = t'{41}'\ndef f(): return T.values", "constant main.T"),
        "a type parameter's default": number(
            CALLS_G,
            "helpers.A.n",
            "class A: n = 41\ndef g[T = A](): return g.__type_params__[0].__default__.n",
        ),
        "a type beside one with no value": number(
            CALLS_G, "helpers.T", "type T = Unknown[41]\ndef g[U: Unknown](x: T = 1): return x"
        ),
        "the spelling of an annotation": number(
            READS_ANNOTATIONS.replace("FORWARDREF", "STRING"),
            "annotations of helpers.g",
            "globals()['A4' + '1'] = globals()['A4' + '20'] = int\ndef g(x: A41): pass",
        ),
    }
if sys.version_info >= (3, 15):
    MOVES |= {
        "a lazy import": number("lazy import helpers\ndef f(): return helpers.g()", "helpers.g", G),
        "a lazy name": number("lazy from helpers import g\ndef f(): return g()", "helpers.g", G),
        "a frozendict": number("D = frozendict(a=41)\ndef f(): return D['a']", "constant main.D"),
        "a sentinel": number(
            "import helpers\ndef f(): return str(helpers.S)", "helpers.S", "S = sentinel('S41')"
        ),
    }

STAYS = {
    "a comment": number("def f():\n # 41\n return 1"),
    "line numbers": Edit("pass\ndef f():\n x = 1\n return x", " x = 1\n", "\n\n x = 1\n\n\n"),
    "line breaks": Edit("def f(a=1, b=2): return max(a, b)", "(a, b)", "(\na,\nb,\n)"),
    "lines above": Edit(
        "pass\ndef f():\n class C:\n  def m(s): s.a = s.b = s.c = 1\n return 1", "pass", "\n\n\n"
    ),
    "a docstring's text": number("def f():\n '41'\n return 1"),
    "a new docstring": Edit("def f():\n x = 'a', None\n return x, 2", " x = ", " 'a'\n x = "),
    "a docstring before 256 constants": Edit(
        "def f(x=0):\n pass\n if x == 0:\n" + "".join(f"  x += {n}\n" for n in range(1, 300)),
        "pass",
        "'Sums.'",
    ),
    "a nested docstring": Edit(
        "def f():\n def g():\n  pass\n  return 1\n return g()", "pass", "'One.'"
    ),
    "a nested class's docstring": Edit(
        "def f():\n class C:\n  pass\n  n = 1\n return C.n", "pass", "'One.'"
    ),
    "a class's docstring": number("class C:\n '41'\ndef f(): return C.__name__"),
    "a dataclass's docstring": Edit(
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n pass\n n: int = 1\n"
        "def f(): return C().n",
        "pass",
        "'One.'",
    ),
    "a property's docstring": number(
        "class C:\n @property\n def p(self):\n  '41'\n  return 1\ndef f(): return C().p"
    ),
    "a cached helper's docstring": number(
        "import helpers\ndef f(): return helpers.g()",
        helpers="import functools\n@functools.cache\ndef g():\n '41'\n return 1",
    ),
    "the order of methods": Edit(
        "class C:\n def a(s): return 1\n def b(s): return 2\ndef f(): return C().a()",
        " def a(s): return 1\n def b(s): return 2\n",
        " def b(s): return 2\n def a(s): return 1\n",
    ),
    "the order of a set": Edit(
        "S = {'a', 'b', 'c', 'd', ('e', 1)}\ndef f(): return len(S), 'a' in {'x', 'y', 'z'}",
        "'a', 'b'",
        "'b', 'a'",
    ),
    "an unused function": number(f"{UNUSED}\ndef f(): return g()"),
    "an unused global": number("N = 41\ndef f(N=1): return N"),
    "a global named like an attribute": number("real = 41\ndef f(x=1): return x.real"),
    "the rest of a module": number("import helpers\ndef f(): return helpers.g()", helpers=UNUSED),
    "the rest of a module imported inside": number(
        "def f():\n import helpers\n return helpers.g()", helpers=UNUSED
    ),
    "a logger and a lock": number(
        "import helpers\ndef f(): return helpers.g()",
        helpers="""
        import logging, threading
        log, lock = logging.getLogger('a'), threading.Lock()  # 41
        def g():
            with lock: log.debug('g')
        """,
    ),
}
