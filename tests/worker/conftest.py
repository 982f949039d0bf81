import pytest

from tests.support.cluster import Cluster
from vinecache.store.store import Store


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


@pytest.fixture
def store(tmp_path):
    """The store of the cluster's first node."""
    return Store(tmp_path / "node" / "store")
