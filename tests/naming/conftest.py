import tempfile
from pathlib import Path

import pytest

from vinecache import Namer
from vinecache.naming.stamps import LOCAL, storage_of


@pytest.fixture
def tmp_path(tmp_path):
    """On a disk, also where /tmp is a tmpfs: the index and the watcher trust none."""
    if storage_of(bytes(tmp_path)) == LOCAL:
        yield tmp_path
    else:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            yield Path(folder)


@pytest.fixture
def namer():
    with Namer() as namer:
        yield namer
