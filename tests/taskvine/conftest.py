import pytest

from tests.support.cluster import OURS, STOCK
from tests.support.origin import ScriptedOrigin


@pytest.fixture(params=[OURS, STOCK])
def any_cluster(request, cluster):
    """Once with our workers, which pull, and once with stock ones, to which inputs are pushed."""
    cluster.program = request.param
    return cluster


@pytest.fixture
def origin(tmp_path):
    with ScriptedOrigin(tmp_path / "origin") as server:
        yield server
