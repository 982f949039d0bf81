"""Values that a function could tell apart differ. Others hash alike, in every process."""

import copy
import json
import os
import pickle
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vinecache.memo.functions import Fingerprinter
from vinecache.memo.stencil import Stencil
from vinecache.naming.documents import TaskDocument
from vinecache.naming.names import Unnameable

PRELUDE = """
import argparse, collections, dataclasses, datetime, decimal, enum, fractions, functools
import operator, pathlib, re, struct, types, typing, uuid
import numpy as np

@dataclasses.dataclass
class Point:
    x: object

@dataclasses.dataclass(frozen=True)
class Frozen:
    x: object

class Slots:
    __slots__ = ("x",)
    def __init__(self, x): self.x = x

class Tags(set): pass
class Colour(enum.IntEnum): RED = 1; BLUE = 2
Pair = collections.namedtuple("Pair", "a b")
shared, grid = [1], np.arange(6).reshape(2, 3)
loop = [1]
loop.append(loop)
"""

DISTINCT = """
None; 0; 1; 1.0; True; 1 + 0j; '1'; b'1'; bytearray(b'1'); 0.0; -0.0; float('nan'); 2**200; ...
''; b''; (); []; {}; set(); frozenset(); ((),); ([],); 'é'; 'e\\u0301'; '\\udce9'
(1,); [1]; {1}; {1.0}; {True}; frozenset({1}); {1: None}; ('a', 'b'); ('ab',); (('a',), 'b')
{'a': 1, 'b': 2}; {'b': 2, 'a': 1}; {'a': 2, 'b': 1}; collections.OrderedDict(a=1, b=2)
collections.defaultdict(list); collections.defaultdict(set); collections.Counter('ab')
collections.deque([1]); collections.deque([1], 5); types.MappingProxyType({'a': 1, 'b': 2})
[shared, shared]; [[1], [1]]; loop; [1, [1]]; range(3); range(4); slice(3); [0, 1, 2]
set('abcdefgh'); Tags('abcdefgh'); {frozenset('abc'), frozenset('def'), ('g', frozenset('hi'))}
{Slots(c) for c in 'abcdef'}; {Frozen(c) for c in 'abcdef'}; Point(set('abcdefgh'))
Point(1); Point(1.0); Frozen(1); Slots(1); Slots(2); Pair(1, 2); (1, 2); Point; Frozen; int; float
Colour.RED; Colour.BLUE; types.SimpleNamespace(x=1); argparse.Namespace(x=1); ValueError('a')
{1: 2}.keys(); {1: 2}.values(); {1: 2}.items(); struct.Struct('i'); struct.Struct('q')
pathlib.Path('a'); pathlib.PurePosixPath('a'); pathlib.Path('b'); 'a'; uuid.UUID(int=1)
decimal.Decimal('1'); decimal.Decimal('1.0'); fractions.Fraction(1); datetime.date(2020, 1, 1)
datetime.datetime(2020, 1, 1); datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
re.compile('a'); re.compile('a', re.I); operator.itemgetter(1); operator.itemgetter(2)
len; abs; str.upper; str.lower; 'a'.upper; 'b'.upper; dict.fromkeys; int.__add__; (1).__add__
lambda: 1; lambda: 2; functools.partial(int, base=2); functools.partial(int, base=8); re; np
list[int]; list[str]; int | None; typing.Optional[str]; typing.Literal['a']; typing.TypeVar('T')
grid; grid.T; grid.reshape(3, 2); np.asfortranarray(grid); grid.astype('i4'); grid.view('u8')
grid.view('f8'); grid.astype('>i8'); grid[:, ::2]; grid[:, :2]; np.zeros(0); np.zeros((0, 2))
np.array(1); np.int64(1); np.int32(1); np.float64(1); np.bool_(True); np.array([1]); np.str_('1')
np.array(['a']); np.array(['a'], object); np.array([set('abcdefgh')]); np.array([1], 'M8[s]')
np.array([1], 'M8[ms]'); np.zeros(1, [('a', 'i4')]); np.zeros(1, [('b', 'i4')]); np.dtype('i4')
np.ma.array([1], mask=[0]); np.ma.array([1], mask=[1]); np.arange(9999); np.arange(9999).clip(1)
np.sin; np.cos; np.mean; np.add.reduce; np.random.default_rng(1); np.random.default_rng(2)
""".strip()
EXPRESSIONS = DISTINCT.replace("\n", "; ").split("; ")

SURVEY = f"""{PRELUDE}
import json, sys
from vinecache.memo.functions import Fingerprinter
fingerprinter = Fingerprinter()
order = json.loads(sys.argv[1])
print(json.dumps({{text: fingerprinter.value(eval(text)) for text in order}}, default=repr))
"""


def test_distinct_values_differ_and_each_hashes_alike_in_every_process():
    first, second = (
        json.loads(
            subprocess.check_output(
                [sys.executable, "-c", SURVEY, json.dumps(EXPRESSIONS[::step])],
                env=os.environ | {"PYTHONHASHSEED": str(2 + step)},
            )
        )
        for step in (1, -1)
    )
    assert {text: found for text, found in first.items() if len(found) != 64} == {}
    assert first == second
    by_digest = {digest: text for text, digest in first.items()}
    assert [(text, by_digest[d]) for text, d in first.items() if by_digest[d] != text] == []


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("['ab' * 200] * 2", "['ab' * 200, ''.join(['ab'] * 200)]"),
        ("[tuple(range(99))] * 2", "[tuple(range(99)), tuple(range(99))]"),
        ("[pathlib.Path('a')] * 2", "[pathlib.Path('a'), pathlib.Path('a')]"),
        ("[Frozen(1)] * 2", "[Frozen(1), Frozen(1)]"),
        ("{0, 8, 16}", "{16, 8, 0}"),
        ("grid[:, ::2]", "np.array([[0, 2], [3, 5]])"),
    ],
)
def test_how_an_equal_value_was_built_does_not_count(one, other):
    namespace = {"__name__": "__main__"}
    exec(PRELUDE, namespace)
    digests = {Fingerprinter().value(eval(text, namespace)) for text in (one, other)}
    assert len(digests) == 1


ATOMS = st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from([0.0, 1.0, "", "a", b"a"])


@st.composite
def nested(draw, depth=3, hashable=False):
    kind = draw(st.sampled_from([None, tuple, frozenset, list, set, dict][: 3 if hashable else 6]))
    if kind is None or not depth:
        return draw(ATOMS)
    size = range(draw(st.integers(0, 2)))
    if kind is dict:
        return {draw(nested(depth - 1, True)): draw(nested(depth - 1)) for _ in size}
    return kind(draw(nested(depth - 1, hashable or kind in (set, frozenset))) for _ in size)


def as_seen(value):
    if isinstance(value, dict):
        return "dict", [as_seen(pair) for pair in value.items()]
    if isinstance(value, set | frozenset):
        return type(value).__name__, sorted(repr(as_seen(item)) for item in value)
    if isinstance(value, list | tuple):
        return type(value).__name__, [as_seen(item) for item in value]
    return repr(value)


@given(st.lists(nested(), min_size=2, max_size=8))
def test_digests_are_equal_exactly_when_the_values_look_the_same(values):
    values += [copy.deepcopy(values[0]), pickle.loads(pickle.dumps(values[1]))]
    pairs = {(repr(as_seen(value)), Fingerprinter().value(value)) for value in values}
    assert len(pairs) == len({seen for seen, _ in pairs}) == len({digest for _, digest in pairs})


def test_a_value_that_shares_its_parts_exponentially_is_quick():
    for value in ((), [], ([],)):
        for _ in range(60):
            value = type(value)([value, value])
        assert isinstance(Fingerprinter().value(value), str)


class Node:
    pass


def test_what_has_no_form_says_why(tmp_path):
    deep = []
    for _ in range(100_000):
        deep = [deep]
    nodes = [Node() for _ in range(14)]
    for node in nodes:
        node.neighbours = set(nodes)
    with open(tmp_path / "file", "w") as stream:
        cases = [(stream, "cannot pickle"), (deep, "nested too deeply"), (nodes, "through sets")]
        for value, reason in cases:
            assert reason in Fingerprinter().value([value]).reason


def test_replace_stands_in_for_an_object_without_passing_for_plain_data():
    def digest(value, stand_in):
        return Fingerprinter().value(value, lambda v: stand_in if isinstance(v, Node) else v)

    assert digest([Node()], "a") == digest([Node()], "a") != digest([Node()], "b")
    assert digest([Node()], "a") != digest(["a"], "a")
    assert "no key" in digest([Node()], Unnameable("no key")).reason


def test_large_text_and_bytes_count_by_value_and_are_not_kept_alive():
    fingerprinter, size = Fingerprinter(), 1 << 17
    makers = [
        lambda end=end, start=start: start * size + end
        for start, end in [(b"a", b"1"), (b"a", b"2"), ("a", "1"), ("é", "1"), ("\udce9", "1")]
    ]
    # Each dies at once, so the next may well get its address.
    digests = [[fingerprinter.value([make()]) for make in makers] for _ in range(2)]
    assert digests[0] == digests[1] == [Fingerprinter().value([make()]) for make in makers]
    assert len(set(digests[0])) == len(makers)
    tracemalloc.start()
    for number in range(6):
        fingerprinter.value(bytes([number]) * (4 << 20))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 5 << 20


@given(st.text(), st.dictionaries(st.text(), st.text()), st.sampled_from(["blake3", "xxh128"]))
def test_a_stencil_gives_the_documents_key(command, constants, algorithm):
    def call(x, y):
        parts = Fingerprinter(algorithm).call(lambda é, *rest: 0, (x, y), {})
        return {f"constant {name}": value for name, value in constants.items()} | parts

    stencil, facts = Stencil(algorithm, command, "out", call(1, 2)), call("other", 3)
    document = TaskDocument(command, outputs=["out"], facts=facts)
    assert stencil.key(facts) == document.digest(algorithm)
    assert stencil.key(facts | {"python": "another"}) is None
    assert stencil.key({part: facts[part] for part in facts if part != "arguments"}) is None
