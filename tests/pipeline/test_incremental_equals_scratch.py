import shutil
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.project import Project
from vinecache.pipeline import Pipeline

SOURCES = ["books", "papers"]
# Each shows everything that it is given. Input that holds "!" fails, and "?" is missing data.
SHOW = 'grep -r "" . | sort > ../all; echo "$n ${entity-}" >> ../all; '
COMMANDS = [
    SHOW + "mv ../all out",
    SHOW + "mkdir out; mv ../all out/all",
    SHOW + "grep -q ! ../all && exit 1; mv ../all out",
    SHOW + "grep -q ? ../all && exit 3; mv ../all out",
    "echo constant > out",
]

step_names = st.sampled_from("pqrs")
entities = st.tuples(st.sampled_from(SOURCES), st.sampled_from(["a", "b", "sub/a"]))
parents = st.lists(
    st.tuples(st.sampled_from(["each", "each", "all"]), st.integers(0, 5)), max_size=2
)
fields = {
    "command": st.sampled_from(COMMANDS),
    "parents": parents,
    "n": st.integers(0, 1),
    "sees": st.booleans(),
}
steps = st.fixed_dictionaries(fields)
edits = st.one_of(
    st.tuples(st.just("write"), entities, st.sampled_from(["x", "y", "!", "?"])),
    st.tuples(st.just("delete"), entities, st.none()),
    st.tuples(st.just("declare"), step_names, steps),
    st.tuples(st.just("edit"), step_names, st.fixed_dictionaries({}, optional=fields)),
    st.tuples(st.just("rename"), step_names, step_names),
    st.tuples(st.just("drop"), step_names, st.none()),
)


def apply(project, dag, action, subject, value):
    if action == "write":
        project.write({"/".join(subject): value})
    elif action == "delete":
        project.root.joinpath(*subject).unlink(missing_ok=True)
    elif action == "declare":
        dag[subject] = value
    elif subject in dag and action == "edit":
        dag[subject] = {**dag[subject], **value}
    elif subject in dag and action == "rename":
        dag[value] = dag.pop(subject)
    elif len(dag) > 1:
        dag.pop(subject, None)


def outcome(project, dag, cache):
    pipeline = Pipeline("pipeline", project.root, cache_dir=cache)
    known = {"each": [*SOURCES], "all": [*SOURCES]}
    for source in SOURCES:
        pipeline.source(source, source)
    for name, step in dag.items():
        inputs = {"each": {}, "all": {}}
        for parameter, (how, back) in zip("uv", step["parents"], strict=False):
            inputs[how][parameter] = known[how][-1 - back % len(known[how])]
        uses = ["entity"] if step["sees"] and inputs["each"] else []
        config = {"n": step["n"]}
        pipeline.step(
            name, step["command"], config=config, uses=uses, missing_data_exit=3, **inputs
        )
        known["all"].append(name)
        if inputs["each"]:
            known["each"].append(name)
    report = pipeline.run()
    with pipeline.last_run() as run:
        records = {name: list(run.records(name)) for name in dag}
    assert all(sum(report.steps[name]) == len(records[name]) for name in dag)
    paths = sorted(path.relative_to(project.root) for path in project.root.glob("results/**/*"))
    return report.hashes, report.failures, report.settled, records, project.results(), paths


@settings(max_examples=25)
@given(
    st.dictionaries(step_names, steps, min_size=2),
    st.lists(st.lists(edits, min_size=1, max_size=3), min_size=2, max_size=3),
)
def test_incremental_results_equal_a_run_from_scratch(tmp_path, dag, rounds):
    top = Path(tempfile.mkdtemp(dir=tmp_path))
    project = Project(top / "incremental")
    project.write({"books/keep": "x", "books/a": "y", "papers/keep": "y", "papers/b": "x"})
    outcome(project, dag, top / "cache")
    for number, changes in enumerate(rounds):
        for change in changes:
            apply(project, dag, *change)
        fresh = Project(top / f"scratch-{number}")
        for source in SOURCES:
            shutil.copytree(project.root / source, fresh.root / source)
        assert outcome(project, dag, top / "cache") == outcome(fresh, dag, fresh.root / "cache")
