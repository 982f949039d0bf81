"""Installed packages count by version. Everything else that is importable is the user's own."""

import importlib.metadata
import json
import os
import platform
import subprocess
import sys

import numpy
import pytest

from vinecache.memo.functions import Fingerprinter

SCRIPT = """
import json, sys
from vinecache.memo.functions import Fingerprinter
def inside():
    import {module}
    return {module}.g()
first = Fingerprinter().function(inside)
imported = "{module}" in sys.modules
import {module}
assert Fingerprinter().function(inside) == first
print(json.dumps([first, Fingerprinter().function(lambda: {module}.g()), imported]))
"""


def survey(folder, module="tool"):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}
    command = [sys.executable, "-B", "-c", SCRIPT.format(module=module)]
    return json.loads(subprocess.check_output(command, env=environment))


def install(folder, name, version, file, metadata="", content="1"):
    info = folder / f"{name}-{version}.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n{metadata}\nVersion: 0\n")
    (info / "RECORD").write_text(f"{file},sha256={content},1\n")
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    (folder / file).write_text(f"def g(): return {content}\n")
    return info


def packages(parts):
    return {part: version for part, version in parts.items() if part.startswith("package ")}


def test_a_real_package_and_the_interpreter_count_by_version():
    parts = Fingerprinter().function(lambda: numpy.linalg.norm(json.loads("[1]")))
    assert packages(parts).keys() == {"package numpy"}
    assert parts["package numpy"].split("+")[0] == importlib.metadata.version("numpy")
    assert parts["python"] == f"cpython {platform.python_version()}"


@pytest.mark.parametrize("folder", ["site-packages", "target"])
def test_a_package_is_found_under_any_name_with_its_requirements_and_not_imported(tmp_path, folder):
    requirements = "Requires-Dist: Base.Lib>=1\nRequires-Dist: plots; extra == 'all'\n"
    install(tmp_path / folder, "other_name", "1.2", "tool/__init__.py", requirements)
    install(tmp_path / folder, "base_lib", "3", "base.py")
    install(tmp_path / folder, "plots", "4", "plots.py")
    inside, outside, imported = survey(tmp_path / folder)
    expected = {"package other_name": "1.2", "package base_lib": "3"}
    assert packages(inside) == packages(outside) == expected
    assert not imported
    assert "function tool.g" not in outside


def test_a_namespace_package_counts_by_the_distribution_that_is_used(tmp_path):
    install(tmp_path / "site-packages", "space_a", "1", "space/a/__init__.py")
    install(tmp_path / "site-packages", "space_b", "2", "space/b/__init__.py")
    inside, outside, _ = survey(tmp_path / "site-packages", "space.b")
    assert packages(inside) == packages(outside) == {"package space_b": "2"}


def test_an_editable_install_is_the_users_own_code(tmp_path):
    (tmp_path / "tool.py").write_text("def g(): return 1")
    (tmp_path / "tool.egg-info").mkdir()
    (tmp_path / "tool.egg-info" / "top_level.txt").write_text("tool\n")
    inside, outside, _ = survey(tmp_path)
    assert inside["function tool.g"] == outside["function tool.g"]
    assert not packages(outside)


@pytest.mark.parametrize("metadata", [True, False])
def test_new_code_under_an_old_version_or_none_still_counts(tmp_path, metadata):
    seen = []
    for number, content in enumerate("112"):
        folder = tmp_path / str(number) / "site-packages"
        info = install(folder, "tool", "1.0", "tool/__init__.py", content=content)
        (info / "direct_url.json").write_text("{}")
        if not metadata:
            info.rename(tmp_path / f"removed-{number}")
        seen.append(survey(folder)[1]["package tool"])
    assert seen[0] == seen[1] != seen[2]
