"""No program in a command fails unnoticed, and a pipe that is cut short is no failure."""

import shutil

import pytest

from tests.pipeline.test_steps import workers
from vinecache.pipeline import PipelineError, hashes

FAILING = [
    "bad | sort",
    "bad | yes | head -1",
    "bad; true",
    "bad | cat && true",
    "bad | cat; exit 0",
    "bad | grep -q x || exit 3",
    "echo $(bad)",
    'echo "$(bad | cat)"',
    "x=$(bad; true)",
    "cat <(bad)",
    "(bad | cat); true",
    "f() { bad | cat; }; f; true",
    "for i in 1; do bad | cat; done | cat",
    "if true; then bad | cat; fi | cat",
    "trap true EXIT; bad | cat",
]
PRINTING_Y = [
    "yes | head -1",
    "yes | head -1 > /dev/null && echo y",
    "x=$(yes | head -1); echo $x",
    "if yes | grep -q y; then echo y; else echo n; fi",
    "head -1 <(yes)",
    "while true; do echo y; done | head -1",
    "seq 1 | while read i; do yes | head -1; done",
    "{ bad || true; } | cat; echo y",
    "x=$(bad) || echo y",
    "set +e; bad | cat; x=$(bad); bad; echo y",
    "true | bad || [ $? = 7 ] && echo y",
    "mkdir y; echo $_",
    "cat; echo y$@",
    "for i in done; do if true; then (echo y) fi done",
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


def test_a_program_that_fails_anywhere_fails_the_step(project):
    failures, results = outcome(project, FAILING)
    assert not results
    assert {c: why[:13] for c, why in failures.items()} == dict.fromkeys(FAILING, "exit status 7")


def test_a_pipe_cut_short_and_a_status_that_is_handled_are_no_failures(project):
    assert outcome(project, PRINTING_Y) == ({}, dict.fromkeys(PRINTING_Y, "y"))


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("yes | head -1 > out", None),
        ("echo 'a;b' \"c|d\" 2>&1 | cat > out\n", None),
        ("sh -c 'exit 7' | yes | head -1 > out", "7 in part 1"),
        ("true | sh -c 'exit 7' | sh -c 'exit 3' > out", "7 in part 2"),
        ("true | sh -c 'exit 7' > out", "7"),
        ("echo $undeclared > out", "1"),
        ("false | cat > out <<END", "1 in part 1"),
        ("eval 'false; echo > out'", "1"),
        ("echo > out |", "2"),
        ("echo $undeclared | cat > out", "127 in part 1"),
    ],
)
def test_a_command_of_one_pipe_follows_the_same_rules(project, command, status):
    pipeline = project.pipeline()
    pipeline.step("s", command, missing_data_exit=3)
    report = pipeline.run()
    assert (report.ok, report.settled) == (status is None, [])
    assert report.ok or report.failures[0].reason.startswith(f"exit status {status}")


def test_a_syntax_error_settles_nothing(project):
    report = project.counting("echo > out; fi", missing_data_exit=2).run()
    assert not report.settled and "syntax error" in report.failures[0].reason


def test_a_silent_failure_in_a_pipe_says_how_to_allow_it(project):
    [failure, _] = project.counting("grep two text | wc -l > out").run().failures
    assert failure.reason.startswith("exit status 1 in part 1 of a pipe; if that is no error")
    assert project.counting("{ grep two text || true; } | wc -l > out").run().ok
    assert project.results()["total"] == "0+1"


@pytest.mark.parametrize("where", ["local", "worker"])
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
