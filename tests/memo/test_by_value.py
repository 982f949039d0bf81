"""What cloudpickle sends by value means the same in a hit as in the run that recorded it."""

import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

import vinecache.taskvine as vine
from tests.support.content import write
from tests.support.marks import slow
from vinecache.memo.functions import Fingerprinter

ROOT = Path(__file__).parents[2]
SWEEP = """
import dataclasses, enum, pathlib, sys, tempfile
import vinecache.taskvine as vine
from tests.support.cluster import Cluster

class Status(enum.Enum): GOOD = 1
@dataclasses.dataclass(frozen=True)
class Fit: status: Status
def fit(): return Fit(Status.GOOD)
def score(found, weight): return weight if found == Fit(Status.GOOD) else -1

with Cluster(pathlib.Path(tempfile.mkdtemp(dir=sys.argv[1]))).run(memoize=True) as run:
    (opted_out := vine.PythonTask(fit)).set_memoize(False)
    run.finish(opted_out)
    if sys.argv[2] == "call":
        library = run.m.create_library_from_functions("l", fit, add_env=False)
        library.set_cores(1)
        run.m.install_library(library)
    first = vine.FunctionCall("l", "fit") if sys.argv[2] == "call" else vine.PythonTask(fit)
    run.finish(first)
    found = first.output
    second = run.finish(vine.PythonTask(score, found, int(sys.argv[3])))
    print(first.cached, found == Fit(Status.GOOD), second.cached, second.output)
"""


@pytest.mark.parametrize("kind", ["task", *slow("call")])
def test_a_hit_gives_objects_of_the_scripts_own_classes(tmp_path, kind):
    said = [
        subprocess.check_output([sys.executable, "-c", SWEEP, tmp_path, kind, weight], cwd=ROOT)
        for weight in ("10", "20", "10")
    ]
    assert said == [b"False True False 10\n", b"True True False 20\n", b"True True True 10\n"]


def test_classes_that_are_alike_stay_apart():
    def made():
        class Twin:
            pass

        return Twin

    twins = made(), made()
    assert len({Fingerprinter().value(twin) for twin in twins}) == 2
    assert cloudpickle.loads(cloudpickle.dumps(twins)) == twins


def test_registering_a_module_by_value_is_a_miss(cluster, tmp_path, monkeypatch):
    path = write(tmp_path / "sent.py", "N = 1\ndef f(): return N")
    monkeypatch.syspath_prepend(tmp_path)
    import sent

    def output():
        task = vine.PythonTask(sent.f)
        task.add_input(run.m.declare_file(path), "sent.py")
        return run.finish(task).output

    sent.N = 7
    with cluster.run(memoize=True) as run:
        assert output() == 1
        cloudpickle.register_pickle_by_value(sent)
        try:
            assert output() == 7
        finally:
            cloudpickle.unregister_pickle_by_value(sys.modules.pop("sent"))


@pytest.mark.parametrize("memoize", [False, True])
def test_each_task_sees_its_functions_variables_as_they_were_at_submission(cluster, memoize):
    def current():
        return number

    with cluster.run(memoize=memoize) as run:
        tasks = []
        for number in (2, 3):  # noqa: B007
            run.submit(task := vine.PythonTask(current))
            tasks.append(task)
        run.drain()
        assert [task.output for task in tasks] == [2, 3]


def test_a_library_holds_what_its_functions_import_registers(cluster, tmp_path, monkeypatch):
    write(tmp_path / "filled.py", "TABLE = {}")
    write(tmp_path / "filler.py", "import filled\nfilled.TABLE['a'] = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    from filled import TABLE

    def names():
        import filler  # noqa: F401

        return sorted(TABLE)

    with cluster.run(memoize=True) as run:
        run.m.install_library(run.m.create_library_from_functions("l", names, add_env=False))
        assert run.finish(vine.FunctionCall("l", "names")).output == names() == ["a"]


def test_loading_a_result_leaves_the_scripts_class_as_it_is():
    def method(self):
        return number

    number, made = 1, type("Made", (), {"method": method})
    Fingerprinter().value(made)
    pickled = cloudpickle.dumps(made())
    number = 2
    assert cloudpickle.loads(pickled).method() == made().method() == 2
    assert b"vinecache" not in pickled.replace(bytes(ROOT), b"")
