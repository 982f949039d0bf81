"""A failure is told first, once, and with what is needed to mend it."""

import pytest

TWO_STEPS = """
[sources.books]
path = "books"
[steps.sorted]
each = { text = "books" }
command = "echo begun; srot text | cat > out"
[steps.child]
each = { text = "sorted" }
command = "cp text out"
"""


def test_one_mistake_is_told_once_and_blocks_the_children(project):
    project.write({"pipeline.toml": TWO_STEPS})
    done = project.cli("run", "-j1")
    cause = "bash: line 2: srot: command not found"
    assert done.stderr.splitlines() == [
        "[sorted/a.txt] begun",
        f"[sorted/a.txt] {cause}",
        f"vinecache: failed: sorted/a.txt and 1 more: exit status 127: {cause}",
    ]
    assert "child   2 blocked by a failure" in done.stdout and "ettled" not in done.stdout


def test_a_traceback_ends_in_its_exception_and_the_cause_is_the_first_failure(project, capfd):
    pipeline = project.counting(lambda text: 1 / 0)
    pipeline.step("all", "ls n > out", all={"n": "count"})
    assert pipeline.run().failures[0] == ("count", "a.txt", "ZeroDivisionError: division by zero")
    assert capfd.readouterr().err.endswith("] ZeroDivisionError: division by zero\n")


def test_a_value_that_json_cannot_hold_is_one_line(project, capfd):
    reason = project.counting(lambda text: {1}).run().failures[0].reason
    assert reason.startswith("it must return bytes, text or what JSON can hold: Object of type set")
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("cp text out.txt", "called out, only out.txt"),
        ("cat tool.sh > out", "its inputs are called text, tool"),
        ("./tool > out", "tool has Windows line endings, which dos2unix removes"),
    ],
)
def test_a_common_slip_is_named(project, command, ending):
    project.write({"tool.sh": "#!/bin/sh\r\necho\r\n"})
    (project.root / "tool.sh").chmod(0o755)
    pipeline = project.counting(command, resources=["tool"])
    pipeline.resource("tool", path="tool.sh")
    assert pipeline.run().failures[0].reason.endswith(ending)
