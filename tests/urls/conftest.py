import os

import pytest

from tests.support.nginx import Nginx
from tests.support.origin import ScriptedOrigin
from vinecache.naming.namer import Namer
from vinecache.naming.origins import retry


@pytest.fixture(autouse=True)
def plain_network(monkeypatch, tmp_path):
    """No proxy, no logins, and short pauses between retries."""
    for variable in list(os.environ):
        if variable.lower().endswith("_proxy") or variable.endswith("_CA_BUNDLE"):
            monkeypatch.delenv(variable)
    monkeypatch.setenv("NETRC", str(tmp_path / "home" / ".netrc"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    monkeypatch.setattr(retry, "PAUSES", (0.001,) * len(retry.PAUSES))


@pytest.fixture
def netrc(tmp_path):
    return tmp_path / "home" / ".netrc"


@pytest.fixture
def namer():
    namer = Namer()
    yield namer
    namer.close()


@pytest.fixture
def server(tmp_path):
    with ScriptedOrigin(tmp_path / "origin") as origin:
        yield origin


@pytest.fixture
def other_server(tmp_path):
    with ScriptedOrigin(tmp_path / "other", "127.0.0.2") as origin:
        yield origin


@pytest.fixture
def nginx(tmp_path):
    with Nginx(tmp_path / "nginx", "gzip on; gzip_types *; gzip_min_length 1;") as nginx:
        yield nginx
