"""Minitasks and environments: built once for each document, and never kept if they fail."""

import os
import subprocess
import sys
import tarfile

import pytest

import vinecache.taskvine as vine
from tests.support.content import write


def counting(tmp_path, command):
    return vine.Task(f"echo >> {tmp_path}/builds; {command}")


def builds(tmp_path):
    return len((tmp_path / "builds").read_text())


def test_an_output_is_built_again_only_when_its_document_changes(any_cluster, tmp_path):
    def build(run, content, value, order):
        task = counting(tmp_path, 'echo "$(cat a b)$V" > out')
        for name in order:
            task.add_input(run.m.declare_file(write(tmp_path / name, content + name)), name)
        task.set_env_var("V", "overridden")
        task.set_env_var("V", value)
        return run.see(run.m.declare_minitask(task, "out", cache="forever"))

    with any_cluster.run() as run:
        assert build(run, "1", "x", "ab") == "1a1bx\n"
    with any_cluster.run() as run:
        assert build(run, "1", "x", "ba") == "1a1bx\n"
        assert builds(tmp_path) == 1
        assert build(run, "2", "x", "ab") == "2a2bx\n"
        assert build(run, "2", "y", "ab") == "2a2by\n"


def test_an_output_that_is_not_deterministic_lasts_one_workflow(any_cluster, tmp_path):
    seen = []
    for _ in range(2):
        with any_cluster.run() as run:
            task = vine.Task("od -N 16 /dev/urandom > out")
            file = run.m.declare_minitask(task, "out", cache="forever", deterministic=False)
            derived = vine.Task("cat in > out")
            derived.add_input(file, "in")
            seen += [run.see(file), run.see(run.m.declare_minitask(derived, "out", "forever"))]
    assert seen[0] == seen[1] != seen[2] == seen[3]


def test_a_failure_gives_its_cause_and_leaves_nothing_cached(any_cluster, tmp_path):
    command = f"echo partial > out; cat {tmp_path}/needed >> out"
    with any_cluster.run() as run:
        file = run.m.declare_minitask(vine.Task(command), "out", cache="forever")
        failed = run.finish(run.task("cat in", {"in": file}))
        assert failed.result == "input missing"
        assert "needed: No such file" in failed.std_output and "exit status 1" in failed.std_output
        write(tmp_path / "needed", "whole\n")
        assert run.see(file) == "partial\nwhole\n"


def test_execution_contexts_nest_in_order(any_cluster, tmp_path):
    with any_cluster.run() as run:
        task = run.task("printenv TRAIL")
        for name in ("inner", "outer"):
            script = f'#!/bin/sh\nTRAIL="$TRAIL {name}" exec "$@"\n'
            write(tmp_path / name / "bin" / "run_in_env", script).chmod(0o755)
            task.add_execution_context(run.m.declare_file(tmp_path / name, cache=True))
        assert run.finish(task).std_output == " outer inner\n"
        assert task.command == "printenv TRAIL"


def test_a_starch_package_is_an_environment(any_cluster, tmp_path):
    tool = write(tmp_path / "greet", "#!/bin/sh\necho hello\n")
    tool.chmod(0o755)
    package = tmp_path / "greet.sfx"
    subprocess.run(["starch", "-x", tool, "-c", "greet", package], check=True, capture_output=True)
    with any_cluster.run() as run:
        task = run.task("greet")
        task.add_starch_package(run.m.declare_starch(str(package), cache="forever"))
        assert run.finish(task).std_output == "hello\n"


def test_remote_sources_stay_text_and_are_not_kept(cluster, tmp_path, monkeypatch):
    # The real clients need a server of their own; what matters here is what they are asked.
    for client in ("xrdcp", "chirp_get"):
        script = '#!/bin/sh\necho >> "$0.calls"\nprintf "%s\\n" "$@" > output\n'
        write(tmp_path / "bin" / client, script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    for _ in range(2):
        with cluster.run() as run:
            xrootd = run.m.declare_xrootd("root://a/b c;$(d)", cache="forever")
            chirp = run.m.declare_chirp("server", "/a b", cache="forever")
            assert run.see(xrootd) == "root://a/b c;$(d)\noutput\n"
            assert run.see(chirp) == "server\n/a b\noutput\n"
    assert (tmp_path / "bin" / "xrdcp.calls").read_text() == "\n\n"


@pytest.mark.system
def test_a_poncho_environment_works_from_the_store_in_another_workspace(cluster, tmp_path):
    from ndcctools.poncho import package_create

    from vinecache.taskvine import environments

    prefix = tmp_path / "environment"
    installer = [
        os.path.join(sys.prefix, "bootstrap", "bin", "python"),
        os.path.join(os.path.dirname(__file__), "..", "..", "tools", "conda_env.py"),
    ]
    subprocess.run([*installer, prefix, "python 3.11.*"], check=True)
    package_create.pack_env(str(prefix), str(tmp_path / "plain.tar"))
    tarballs = [environments.packed(str(prefix), str(tmp_path)) for _ in range(2)]
    write(prefix / "lib/python3.11/site-packages/new-1.0.dist-info/METADATA", "Name: new")
    latest = environments.packed(str(prefix), str(tmp_path))
    assert tarballs[0] == tarballs[1] != latest
    with tarfile.open(latest) as archive:
        assert any("new-1.0.dist-info" in name for name in archive.getnames())
    assert tarfile.is_tarfile(tmp_path / "plain.tar")
    subprocess.run(["rm", "-rf", prefix], check=True)

    moved = []
    for _ in range(2):
        with cluster.run() as run:
            package = run.m.declare_file(tmp_path / "plain.tar", cache="forever")
            task = run.task("python -c 'import sqlite3, ssl, sys; print(sys.prefix)'")
            task.add_poncho_package(run.m.declare_poncho(package, cache="forever"))
            run.finish(task)
            assert task.successful(), task.std_output
            assert task.std_output.startswith(str(cluster.folder))
        moved.append(run.m.cache_stats.bytes_moved)
    assert moved[1] < moved[0] / 100
