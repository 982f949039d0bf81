import tempfile

import pytest

from tests.support.project import Project


@pytest.fixture(autouse=True)
def private_tmp(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "my projéct")
    project.write({"books/a.txt": "one", "books/b.txt": "one two"})
    return project
