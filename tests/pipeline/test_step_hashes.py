import datetime
import re
import subprocess
import sys
from pathlib import Path

import blake3
import pytest

from tests.support.project import EXAMPLE
from vinecache.naming.documents import canonical
from vinecache.pipeline import Pipeline, PipelineError, load
from vinecache.pipeline.hashes import Identities, resolve
from vinecache.pipeline.model import Step

SOURCES = {"books": ("files", "books/*"), "papers": ("files", "papers/*")}
IDENTITIES = Identities(SOURCES, {"model": "v1"})
DAG = {
    "clean": Step("clean", each={"text": "books"}, config={"n": 1}, resources=["model"]),
    "tag": Step("tag", each={"text": "books"}),
    "join": Step("join", each={"left": "clean", "right": "tag"}),
    "total": Step("total", all={"rows": "join"}),
}


def hashes(steps=DAG, identities=IDENTITIES, structure=None):
    resolved = resolve(steps, identities, structure)
    return {name: resolved[name].hash for name in steps}


def edited(name, **fields):
    return {**DAG, name: DAG[name]._replace(**fields)}


def moved(before, after):
    return {name for name in before if before[name] != after[name]}


@pytest.mark.parametrize(
    "fields",
    [
        {"task": "other"},
        {"version": "2"},
        {"config": {"n": 2}},
        {"config": {"n": "1"}},
        {"config": {"n": 1.0}},
        {"config": {"n": True}},
        {"config": {"n": 1, "new": None}},
        {"resources": []},
        {"uses": ["entity"]},
        {"missing_data_exit": 3},
    ],
)
def test_an_edit_moves_the_step_and_its_descendants_only(fields):
    assert moved(hashes(), hashes(edited("clean", **fields))) == {"clean", "join", "total"}


def test_operational_fields_move_nothing():
    assert hashes(edited("clean", operational={"threads": 8})) == hashes()


def test_a_resource_moves_only_the_steps_that_declare_it():
    other = hashes(identities=Identities(SOURCES, {"model": "v2", "unused": None}))
    assert moved(hashes(), other) == {"clean", "join", "total"}


def test_the_structure_moves_only_the_steps_that_use_it():
    steps = edited("join", uses=["structure"])
    before, after = (hashes(steps, structure={"columns": [name]}) for name in "ab")
    assert moved(before, after) == {"join", "total"}


def test_renaming_and_reordering_move_nothing():
    renamed = {
        "sum": Step("total", all={"rows": "c"}),
        "c": Step("join", each={"right": "a", "left": "b"}),
        "a": Step("tag", each={"text": "shelf"}),
        "b": Step("clean", each={"text": "shelf"}, config={"n": 1}, resources=["model"]),
    }
    found = hashes(renamed, IDENTITIES._replace(sources={"shelf": SOURCES["books"]}))
    assert [found[name] for name in ("b", "a", "c", "sum")] == list(hashes().values())


def test_swapping_parents_moves_the_hash_and_the_table_of_parents():
    swapped = edited("join", each={"left": "tag", "right": "clean"})
    before = hashes()
    assert moved(before, hashes(swapped)) == {"join", "total"}
    parents = resolve(swapped, IDENTITIES)["join"].parents
    assert parents == {"left": before["tag"], "right": before["clean"]}


def test_per_entity_steps_take_the_type_and_aggregates_the_identity():
    def with_books(kind, identity):
        return hashes(identities=IDENTITIES._replace(sources={"books": (kind, identity)}))

    assert moved(hashes(), with_books("files", "elsewhere")) == {"total"}
    assert moved(hashes(), with_books("rows", "books/*")) == set(DAG)


@pytest.mark.parametrize(
    ("steps", "identities", "message"),
    [
        (DAG, Identities(SOURCES, {"model": None}), "resources.model: has no identity"),
        (
            edited("tag", resources=["modle"]),
            IDENTITIES,
            "resource 'modle'; the nearest is 'model'",
        ),
        (edited("tag", each={"text": "boks"}), IDENTITIES, "tag.each.text: .* nearest is 'books'"),
        (edited("tag", each={"text": "join"}), IDENTITIES, "cycle: (tag -> join|join -> tag)"),
        (edited("tag", uses=["structure"]), IDENTITIES, "declares no structure"),
        ({**DAG, "x": Step("x", each={"t": "total"})}, IDENTITIES, "'total' runs once"),
    ],
)
def test_a_dag_that_cannot_be_hashed_is_an_error(steps, identities, message):
    with pytest.raises(PipelineError, match=message):
        resolve(steps, identities)


@pytest.mark.parametrize("value", [{1}, object(), datetime.date(2020, 1, 1), {1: 2}, Path("x")])
def test_config_needs_a_canonical_form(value):
    with pytest.raises(PipelineError, match=r"steps\.s\.config\.deep\[0\]"):
        Pipeline("p").step("s", "true", config={"deep": [value]})


def test_a_function_gets_context_only_through_a_declared_resource():
    pipeline = Pipeline("p")
    with pytest.raises(PipelineError, match=r"'database'.*declare it as a resource"):
        pipeline.step("s", lambda database: "")
    with pytest.raises(PipelineError, match=r"resources\.database: has no identity"):
        pipeline.resource("database", value="postgres:///prod")


def test_a_long_chain_resolves():
    steps = {f"s{n}": Step("x", each={"in": f"s{n - 1}" if n else "books"}) for n in range(3000)}
    assert len(set(hashes(steps).values())) == 3000


def test_a_function_is_hashed_by_what_it_does_and_not_by_its_name_or_module(tmp_path):
    def hash_of(function, factor, command):
        (tmp_path / "script.py").write_text(
            "from vinecache.pipeline import Pipeline\n"
            f"def helper(): return {factor}\n"
            "p = Pipeline('p')\n"
            f"@p.function()\ndef {function}(): return helper()\n"
            "print(*p.hashes().values())\n"
        )
        return subprocess.check_output([sys.executable, "-B", *command], cwd=tmp_path)

    first = hash_of("count", 1, ["script.py"])
    assert hash_of("tally", 1, ["-c", "import script"]) == first
    assert hash_of("count", 2, ["script.py"]) != first


def test_the_documented_vector(project):
    page = (Path(__file__).parents[2] / "docs/pipelines.md").read_text()
    vectors = re.findall(r"^(\w+)\n  bytes (.*)\n  hash  (\w+)$", page, re.MULTILINE)
    project.write({"pipeline.toml": EXAMPLE})
    pipeline = load(project.root / "pipeline.toml")
    resolved = resolve(pipeline.steps, Identities({"books": ("files", "books/*")}))
    assert [name for name, _, _ in vectors] == ["books", "count", "total"]
    for name, form, digits in vectors:
        domain = "source 1" if name == "books" else "step 1"
        assert canonical(domain, resolved[name].document) == form.encode()
        assert blake3.blake3(form.encode()).hexdigest() == resolved[name].hash == digits
    assert pipeline.hashes() == {name: digits for name, _, digits in vectors[1:]}
