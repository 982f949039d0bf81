import pytest

from tests.support.project import Project


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "my projéct")
    project.write({"books/a.txt": "one", "books/b.txt": "one two"})
    return project
