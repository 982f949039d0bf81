"""Each way of installing gives a working product outside the checkout."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import vinecache
from tests.support.marks import slow
from vinecache.cli import COMMANDS

ROOT = Path(__file__).parents[1]
MAIN_JOB = """
import pathlib, subprocess, sys, vinecache.taskvine as vine, vinecache_worker
for package in (sys.modules["vinecache"], vinecache_worker):
    assert package.__file__.startswith(sys.prefix)
    assert pathlib.Path(package.__file__).with_name("py.typed").exists()
with vine.Manager(0) as manager:
    worker = [f"{sys.prefix}/bin/vinecache-worker", "--single-shot", "localhost", str(manager.port)]
    worker = subprocess.Popen(worker, stdout=subprocess.DEVNULL)
    task = vine.Task("wc -c < in")
    task.add_input(manager.declare_buffer(bytes(100_000), cache="forever"), "in")
    manager.submit(task)
    while not manager.empty():
        manager.wait(5)
worker.wait()
print(task.output.strip(), manager.cache_stats.bytes_served >= 100_000)
"""


def run(*command, cwd=None, **variables):
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, **variables}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source, folder):
    """Into an environment of its own, which borrows this one's libraries but not its vinecache."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    run(*pip, "install", "--no-deps", source)
    (libraries,) = folder.glob("lib/python*/site-packages")
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin"


@pytest.mark.parametrize("form", ["wheel", *slow("sdist", "git")])
def test_it_installs_and_runs_the_main_job(form, tmp_path):
    if form == "git":
        source = f"git+file://{ROOT}"
    else:
        run(
            sys.executable,
            "-m",
            "hatchling",
            "build",
            "-t",
            form,
            "-d",
            tmp_path / "dist",
            cwd=ROOT,
        )
        (source,) = (tmp_path / "dist").iterdir()
    programs = install(source, tmp_path / "environment")
    assert run(programs / "vinecache", "--version") == f"vinecache {vinecache.__version__}\n"
    assert run(programs / "python", "-c", MAIN_JOB, cwd=tmp_path) == "100000 True\n"


def test_without_taskvine_it_says_how_to_get_it_and_the_rest_works():
    script = """
import sys
sys.modules["ndcctools"] = None
import vinecache.pipeline, vinecache.memo.memo, vinecache.service.daemon
try:
    import vinecache.taskvine
except ImportError as error:
    print(error)
"""
    assert "conda install -c conda-forge ndcctools" in run(sys.executable, "-c", script)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example(command):
    assert f"vinecache {command}" in run("vinecache", command, "--help").partition("Example")[2]


def test_the_shell_completes_commands():
    words = {"COMP_WORDS": "vinecache exp", "COMP_CWORD": "1"}
    assert "explain" in run("vinecache", _VINECACHE_COMPLETE="bash_complete", **words)
