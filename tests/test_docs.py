"""The examples in the docs run, and their links lead somewhere."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def shell_script(page, folder):
    """The page's blocks as one script, so that they share variables and background jobs."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        text = page.read_text().replace("9123", str(spare.getsockname()[1]))
    steps = []
    for number, (language, title, code) in enumerate(BLOCK.findall(text)):
        saved = folder / f"block-{number}"
        saved.write_text(code)
        if title:
            steps.append(f"install -D -m 644 {saved} {title}")
        elif language == "python":
            steps.append(f"cp {saved} example_{number}.py; {sys.executable} example_{number}.py")
        elif language == "sh":
            steps.append(code)
    return "\n".join(steps)


def has_examples(page):
    return any(kind in ("python", "sh") for kind, _, _ in BLOCK.findall(page.read_text()))


@pytest.mark.parametrize("page", list(filter(has_examples, PAGES[1:])), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    (tmp_path / "work").mkdir()
    with open(tmp_path / "log", "w") as log:
        shell = subprocess.Popen(
            ["bash", "-exc", shell_script(page, tmp_path)],
            cwd=tmp_path / "work",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        assert shell.wait(150) == 0, (tmp_path / "log").read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in slugs, (path, anchor)


@pytest.mark.system
def test_the_demo_reuses_its_inputs_and_sees_its_edit():
    command = [sys.executable, ROOT / "examples" / "demo.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "saw the edit" in done.stdout, done.stdout + done.stderr
