import pytest

from vinecache import Namer


@pytest.fixture
def namer():
    with Namer() as namer:
        yield namer
