"""Commands run by `bash -euo pipefail`, and some failures that it would lose are caught."""

import shutil

import pytest

from tests.pipeline.test_steps import workers
from vinecache.pipeline import PipelineError, hashes

FAILING = [
    "bad | sort",
    "bad | yes | head -1",
    "yes | bad",
    "bad | sh -c 'exit 3'",
    "bad; true",
    "bad | cat; exit 0",
    "echo $(bad)",
    'echo "$(bad | cat)"',
    "x=$(bad; true)",
    "cat <(bad)",
    "(bad | cat); true",
    "f() { bad | cat; }; f; true",
    "for i in 1; do bad | cat; done | cat",
    "trap true EXIT; bad | cat",
]
CUT_SHORT = [
    "yes | head -1",
    "for i in 1 2; do yes; echo $i >> out; done | head -1",
    'echo "$(yes | head -1; echo more)"',
    "echo \"$(sh -c 'exit 141'; echo more)\"",
]
COMPLAINTS = {
    "n=08; echo $((n+1))\necho end": '(error token is "08")',
    "f() { echo $((1/0)); }; f\necho end": '(error token is "0")',
    "echo ${a b}\necho end": "bad substitution",
    "printf begun >&2; if catt; then echo; fi": "catt: command not found",
    "cat <(echo $undeclared)": "undeclared: unbound variable",
}
PRINTING_Y = [
    "{ yes || [ $? = 141 ]; } | head -1",
    "head -1 <(yes); sleep 0.1",
    "{ bad || true; } | cat; echo y",
    "bad | cat || echo y",
    "{ bad; bad; } | cat || echo y",
    "x=$(bad) || echo y",
    'if [ "$(bad)" = "" ]; then echo y; fi',
    "set +e; bad | cat; x=$(bad); bad; echo y",
    "set +e; (set -e; bad; echo n); echo y",
    "(bad; echo n) & wait $! || echo y",
    "cd nowhere || echo y",
    "mkdir y; echo $_",
    "cat; echo y$@",
    "for i in 1; { echo y; }",
    "echo 'x.bash: gene not found' >&2; echo 'bash: sample 3 not found' >&2; echo y",
]


def outcome(project, commands):
    project.write({"bad": "#!/bin/sh\nexit 7"})
    (project.root / "bad").chmod(0o755)
    pipeline = project.pipeline()
    pipeline.resource("bad", path="bad")
    for number, command in enumerate(commands):
        command = f"exec > out; PATH=$PWD:$PATH; {command}"
        pipeline.step(str(number), command, resources=["bad"], missing_data_exit=3)
    failures = {commands[int(note.step)]: note.reason for note in pipeline.run().failures}
    return failures, {commands[int(step)]: text for step, text in project.results().items()}


def test_the_first_program_that_fails_gives_the_step_its_status(project):
    failures, results = outcome(project, FAILING)
    assert not results
    assert {c: why[:13] for c, why in failures.items()} == dict.fromkeys(FAILING, "exit status 7")


def test_a_pipe_cut_short_fails_and_says_how_to_allow_it(project):
    failures, _ = outcome(project, CUT_SHORT)
    assert set(failures) == set(CUT_SHORT)
    assert all(why.endswith("{ sort big || [ $? = 141 ]; } | head") for why in failures.values())


def test_what_bash_could_not_run_fails_the_step(project):
    failures, _ = outcome(project, list(COMPLAINTS))
    assert {c: why[-len(COMPLAINTS[c]) :] for c, why in failures.items()} == COMPLAINTS


def test_valid_commands_and_handled_failures_succeed(project):
    assert outcome(project, PRINTING_Y) == ({}, dict.fromkeys(PRINTING_Y, "y"))


def test_text_is_utf_8_unless_the_command_says_otherwise(project):
    pipeline = project.pipeline()
    pipeline.step("s", "(printf é | wc -m; printf é | LANG=C wc -m) > out")
    pipeline.run()
    assert project.results() == {"s": "1\n2"}


def test_a_syntax_error_settles_nothing(project):
    report = project.counting("echo > out; fi", missing_data_exit=2).run()
    assert not report.settled and "syntax error" in report.failures[0].reason


def test_a_silent_failure_in_a_pipe_says_how_to_allow_it(project):
    [failure, _] = project.counting("grep two text | wc -l > out").run().failures
    assert failure.reason.startswith("exit status 1; if grep may find nothing")
    assert project.counting("{ grep two text || [ $? = 1 ]; } | wc -l > out").run().ok
    assert project.results()["total"] == "0+1"


@pytest.mark.parametrize("where", ["local", pytest.param("worker", marks=pytest.mark.taskvine)])
def test_without_bash_a_command_fails_and_is_not_run_by_another_shell(
    project, tmp_path, monkeypatch, where
):
    (tmp_path / "bin").mkdir()
    for tool in ("vine_worker", "sh", "tar", "env", "chmod", "mv", "mkdir", "uname"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    pipeline = project.pipeline()
    pipeline.step("any", "echo > out")
    if where == "local":
        report = pipeline.run()
    else:
        with workers(tmp_path, "vine_worker") as port:
            report = pipeline.run(port=port)
    assert report.failures[0].reason.endswith(": commands need bash 4.4 or later on PATH")


def test_the_shells_rules_are_in_the_hash_of_commands_only(project, monkeypatch):
    pipeline = project.counting(lambda text: "1")
    before = pipeline.hashes()
    monkeypatch.setattr(hashes, "RULES", "other rules")
    assert [step for step, now in pipeline.hashes().items() if now != before[step]] == ["total"]


def test_a_variable_that_bash_would_replace_is_refused(project):
    with pytest.raises(PipelineError, match=r"steps\.count\.config\.SECONDS: bash sets"):
        project.counting(config={"SECONDS": 5})
