"""The guard and its stand-in work under `--task-wrapper`, for tasks and for libraries."""

import subprocess

import pytest

from tests.support.calls import call, shell_library
from tests.support.cluster import OURS, STOCK
from tests.support.content import bulky, write
from tests.support.scribbling import BACKDATED, SEEN, wait_for

# As `time` does, it stays the task's parent and has the last word.
TIMER = """sh -c '"$@"; s=$?; echo "it took some time, as always"; exit $s' timer"""


def wrapping(*wrappers):
    """A worker before 7.17 has no such option, so there the same must hold once without it."""
    usage = subprocess.run([STOCK, "--help"], capture_output=True, text=True).stdout
    return [("--task-wrapper", one) for one in wrappers] if "--task-wrapper" in usage else [()]


@pytest.mark.parametrize("flags", wrapping("nice", "nice {}", "env -u VINECACHE_HOOK", TIMER))
def test_a_write_reaches_no_wrapped_task(cluster, tmp_path, flags):
    started, written = tmp_path / "started", tmp_path / "written"
    with cluster.run(flags=flags) as run:
        file = run.m.declare_file(write(tmp_path / "in", bulky("clean")), cache=True)
        reader = run.task(f"touch {started}; {wait_for(written)}; head -n 1 in", {"in": file})
        writer = f"{wait_for(started)}; {BACKDATED.format('in')}; touch {written}"
        run.finish(reader, writer := run.task(writer, {"in": file}))
        assert reader.successful() and writer.successful()
        assert reader.std_output.startswith("clean\n")


@pytest.mark.parametrize(
    ("program", "flags"),
    [(OURS, flags) for flags in wrapping("nice {}", TIMER)]
    + [(STOCK, flags) for flags in wrapping("nice", TIMER)],
)
def test_a_wrapped_library_is_guarded(cluster, tmp_path, program, flags):
    cluster.program = program
    with cluster.run(flags=flags) as run:
        run.m.install_library(shell_library(run))
        file = run.m.declare_file(write(tmp_path / "in", bulky("clean")), cache=True)
        run.finish(call(BACKDATED.format("data"), data=file))
        assert run.finish(call(SEEN.format("data"), data=file)).output == "clean\n"
