"""Linux makes a change and then reports it. No result rests on one that is between the two."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.support.calls import call, shell_library
from tests.support.content import write
from tests.support.scribbling import CHMOD, PLAIN, numbered_files, wait_for


def hear_nothing(cluster, folder, descriptors=1024):
    root = str(Path(__file__).parents[2])
    code = (
        f"import sys; sys.path.append({root!r}); import tests.support.late_reports as w; w.main()"
    )
    script = (
        f'#!/bin/sh\nulimit -n {descriptors}\nexec {shlex.join([sys.executable, "-c", code])} "$@"'
    )
    write(folder / "worker", script).chmod(0o755)
    cluster.program = str(folder / "worker")


@pytest.mark.parametrize(
    ("change", "look", "descriptors"),
    [
        (CHMOD.format("+x", "in/7"), PLAIN.format("in/7"), 1024),
        (CHMOD.format("+x", "in/7"), PLAIN.format("in/7"), 200),  # Helpers hold the leases.
        ("touch in/new", "test -e in/new || echo plain", 1024),
    ],
)
def test_a_tasks_last_check_finds_the_change(cluster, tmp_path, change, look, descriptors):
    hear_nothing(cluster, tmp_path, descriptors)
    started, changed = tmp_path / "started", tmp_path / "changed"
    with cluster.run() as run:
        tree = run.m.declare_file(numbered_files(tmp_path / "in", 150), cache=True)
        reader = run.task(f"touch {started}; {wait_for(changed)}; {look}")
        changer = run.task(f"{wait_for(started)}; {change}; touch {changed}")
        for task in (reader, changer):
            task.add_input(tree, "in", mount_symlink=True)
        assert run.finish(changer, reader).std_output == "plain\n"


def test_a_calls_last_check_finds_it_in_its_librarys_tree(cluster, tmp_path):
    hear_nothing(cluster, tmp_path)
    with cluster.run() as run:
        tree = run.m.declare_file(numbered_files(tmp_path / "in", 150), cache=True)
        library = shell_library(run, init_command="DATA=$PWD/in")
        library.add_input(tree, "in", mount_symlink=True)
        run.m.install_library(library)
        shared = run.finish(call("realpath $DATA/7")).output.strip()
        Path(shared).chmod(0o500)
        assert run.finish(call(PLAIN.format("$DATA/7"))).output == "plain\n"
