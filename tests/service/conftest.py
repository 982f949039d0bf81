from contextlib import closing

import pytest

from tests.support.service import Service


@pytest.fixture
def service():
    with closing(Service(status_port=0)) as started:
        assert started.request("GET", "/v1/ping")[0] == 204
        yield started
