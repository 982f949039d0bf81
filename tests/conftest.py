"""Every test gets folders of its own, and property tests are seeded."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])

# These need TaskVine even to be imported. Single tests elsewhere carry the mark themselves.
NEED_TASKVINE = [
    Path(__file__).parent / path
    for path in (
        *("taskvine", "worker", "test_docs.py", "test_packaging.py", "service/test_eight_nodes.py"),
        *("memo/test_keys.py", "memo/test_remaking.py", "memo/test_tasks.py"),
        "memo/test_by_value.py",
    )
]


def pytest_ignore_collect(collection_path, config):
    left_out = config.option.markexpr.endswith("and not taskvine")
    return (left_out and collection_path in NEED_TASKVINE) or None


def pytest_itemcollected(item):
    if any(map(item.path.is_relative_to, NEED_TASKVINE)):
        item.add_marker("taskvine")


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("VINECACHE_DIR", str(home / "cache"))
    monkeypatch.setenv("VINECACHE_NODE_DIR", str(home / "node"))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    for variable in (
        "VINECACHE_NODE_SIZE",
        "VINECACHE_FORCE",
        "VINECACHE_TRUST_TASKS",
        "TCP_LOW_PORT",
        "TCP_HIGH_PORT",
    ):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def cluster(tmp_path_factory):
    """Managers, and `vinecache-worker`s for them."""
    from tests.support.cluster import Cluster

    return Cluster(tmp_path_factory.mktemp("cluster"))
