"""Naming URLs as servers answer."""

import hashlib
import os
import socket
import subprocess
import sys
import time
from email.utils import formatdate

import pytest
import requests

from tests.support.nginx import Nginx
from tests.support.origin import Page, basic, redirect
from vinecache.errors import TransientError, VinecacheError
from vinecache.naming.names import Unnameable
from vinecache.naming.origins import client, retry
from vinecache.naming.origins.probe import probe, probe_many

PAGE = Page(b"content", {"Etag": '"1"'})
SHA = hashlib.sha256(b"content").hexdigest()


@pytest.fixture
def silent_socket():
    """Bound, so that nobody else has its port; connections are refused until it listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


def test_nginx_files_with_one_etag_have_two_names(nginx, namer):
    urls = [nginx.put("a", b"one"), nginx.put("b", b"two")]
    for file in nginx.root.iterdir():
        os.utime(file, (1e9, 1e9))
    a, b = (probe(url, namer) for url in urls)
    assert a.etag == b.etag and a.name != b.name
    assert a.name.basis == "etag" and probe(urls[0], namer) == a
    nginx.put("a", b"new")
    assert probe(urls[0], namer).name != a.name
    assert nginx.downloads() == 0


def test_nginx_cannot_name_a_file_until_its_second_is_over(nginx, namer):
    assert "second" in probe(nginx.put("f", b"one", age=-60), namer).name.reason


def test_nginx_without_etags_names_by_date(tmp_path, namer):
    with Nginx(tmp_path / "plain", "etag off;") as nginx:
        assert probe(nginx.put("f", b"one"), namer).name.basis == "modified"


@pytest.mark.parametrize(
    "quirk",
    [
        {"head_status": 403},
        {"head_status": 404},
        {"head_status": 405, "ranges": False},
        {"head_status": 500},
        {"refuses": "Want-Digest"},
    ],
    ids=str,
)
def test_a_refused_head_gives_the_same_name(server, namer, quirk):
    expected = probe(server.put("/f", PAGE), namer)
    assert probe(server.put("/f", PAGE._replace(**quirk)), namer) == expected
    assert server.downloads() == 0


def test_a_head_with_no_true_length_is_not_believed(server, namer):
    url = server.put("/f", PAGE._replace(body=b""), PAGE)
    assert probe(url, namer).size == len(PAGE.body)
    assert probe(server.put("/empty", PAGE._replace(body=b"", head_status=403)), namer).size == 0


def test_a_digest_is_asked_for_and_survives_a_refusal_to_be_asked(server, namer):
    page = Page(b"content", {"Content-MD5": hashlib.md5(b"content").hexdigest()})
    assert probe(server.put("/f", page._replace(refuses="Want-Digest")), namer).name.basis == "md5"
    assert "sha-256" in server.requests()[0].headers["want-digest"]


def test_a_redirect_is_named_by_what_it_leads_to(server, namer):
    url = server.put("/latest", redirect("/v1", ETag='"hop"'))
    server.put("/v1", PAGE)
    server.put("/v2", PAGE)
    first = probe(url, namer)
    assert first.location == server.base + "/v1"
    server.put("/latest", redirect("v2", ETag='"hop"'))
    assert probe(url, namer).name != first.name
    server.put("/v2", Page(b"no validators"))
    assert isinstance(probe(url, namer).name, Unnameable)


def test_a_linked_sha256_names_but_a_git_hash_does_not(server, namer):
    server.put("/blob", PAGE)
    large = server.put("/large", redirect("/blob", **{"X-Linked-ETag": f'"{SHA}"'}))
    small = server.put("/small", redirect("/blob", **{"X-Linked-ETag": f'"{SHA[:40]}"'}))
    assert str(probe(large, namer).name) == f"url-sha256-{SHA}"
    assert probe(small, namer).name.basis == "etag"


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (Page(status=404), "404 Not Found"),
        (Page(status=401), "401 Unauthorized"),
        (Page(status=302), "302 Found"),
        (redirect("/f"), "more than 20 redirects"),
        (redirect("file:///dev/null"), "redirects to a file: URL"),
        (redirect("http://[broken"), "redirects to an invalid URL"),
    ],
)
def test_what_cannot_succeed_says_why_and_shows_no_secret(server, namer, page, cause):
    url = server.put("/f", page).replace("://", "://ann:SECRET@") + "?token=SECRET"
    with pytest.raises(VinecacheError) as caught:
        probe(url, namer)
    assert type(caught.value) is VinecacheError
    assert cause in str(caught.value) and "/f" in str(caught.value)
    assert "SECRET" not in str(caught.value)


def test_no_library_logs_a_secret(server, namer, caplog):
    caplog.set_level("DEBUG")
    url = server.put("/f", Page(b"content", {"ETag": '"1"', "not a header": "draws a warning"}))
    probe(url + "?token=SECRET", namer)
    requests.head(url + "?asked-by=the-user", timeout=60)
    assert "the-user" in caplog.text and "SECRET" not in caplog.text


def test_a_server_error_is_retried_a_few_times(server, namer):
    assert probe(server.put("/f", *[Page(status=500)] * 3, PAGE), namer).etag == '"1"'
    with pytest.raises(TransientError, match="500"):
        probe(server.put("/g", Page(status=500)), namer)
    assert len(server.requests("/g")) <= 12


def test_retries_pause_longer_each_time_and_under_three_seconds_in_all(monkeypatch):
    monkeypatch.undo()
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    retries = retry.Retries()
    with pytest.raises(TransientError):
        while True:
            retries.wait(TransientError())
    assert len(pauses) == 3 and pauses == sorted(pauses) and sum(pauses) < 3


def test_retry_after_is_honoured_in_both_forms(server, namer):
    dated = {"Date": formatdate(1e9, usegmt=True), "Retry-After": formatdate(1e9 + 1, usegmt=True)}
    urls = [
        server.put("/a", Page(b"", {"Retry-After": "1"}, 429), PAGE),
        server.put("/b", Page(b"", dated, 503), PAGE),
    ]
    assert [origin.etag for origin in probe_many([(u, None) for u in urls], namer)] == ['"1"'] * 2
    for path in ("/a", "/b"):
        first, second = server.requests(path)
        assert second.time - first.time >= 1


def test_a_server_that_asks_for_an_hour_is_left_alone(server, namer):
    with pytest.raises(TransientError, match="wait 3600 s"):
        probe(server.put("/f", Page(b"", {"Retry-After": "3600"}, 503)), namer)
    assert len(server.requests()) == 1


def test_a_dead_or_silent_host_fails_in_bounded_time(silent_socket, namer, monkeypatch):
    base = f"http://127.0.0.1:{silent_socket.getsockname()[1]}"
    errors = probe_many([(f"{base}/{n}?token=SECRET", None) for n in range(100)], namer)
    assert {type(error) for error in errors} == {client.Unreachable, TransientError}
    assert list(map(str, errors)) == [
        f"{base}/{n}?token=...: Connection refused" for n in range(100)
    ]
    silent_socket.listen()
    monkeypatch.setattr(client, "SILENCE_SECONDS", 0.05)
    with pytest.raises(TransientError, match="no answer"):
        probe(base, namer)


def test_many_urls_are_probed_together_over_few_connections(server, namer):
    urls = [server.put(f"/{n}", Page(b"x", {"ETag": f'"{n}"'}, delay=0.05)) for n in range(100)]
    wanted = [(url, None) for url in [*urls, urls[0], server.base + "/missing", "not a URL"]]
    *origins, missing, invalid = probe_many(wanted, namer)
    assert [origin.etag for origin in origins] == [f'"{n}"' for n in [*range(100), 0]]
    assert "404" in str(missing) and "not a valid URL" in str(invalid)
    assert len(server.requests("/0")) == 1
    assert 1 < len({request.port for request in server.requests()}) <= 32


def test_a_checksum_needs_no_request_and_no_http_library(server):
    program = (
        "import sys, vinecache;"
        "print(vinecache.Namer().url(sys.argv[1], checksum=sys.argv[2]), 'requests' in sys.modules)"
    )
    command = [sys.executable, "-c", program, server.put("/f", PAGE), f"SHA256:{SHA.upper()}"]
    assert subprocess.check_output(command, text=True) == f"url-sha256-{SHA} False\n"
    assert server.requests() == []


def test_a_file_url_is_named_by_content(tmp_path, namer):
    file = tmp_path / "café 100%"
    file.write_bytes(b"content")
    file.chmod(0o755)
    assert probe(file.as_uri(), namer).name == namer.buffer(b"content")
    assert probe(f"file://{file}", namer).name == namer.buffer(b"content")
    assert isinstance(probe((tmp_path / "only on workers").as_uri(), namer).name, Unnameable)
    with pytest.raises(VinecacheError, match="is a directory"):
        probe(tmp_path.as_uri(), namer)


def test_accounts_do_not_share_a_name(server, namer, netrc):
    url = server.put("/mine", PAGE)
    names = [probe(url, namer).name, probe(url.replace("://", "://ann:0@"), namer).name]
    for password in "12":
        netrc.write_text(f"machine 127.0.0.1 login ann password {password}")
        names.append(probe(url, namer).name)
        assert server.requests()[-1].headers["authorization"] in basic("ann", password).values()
    assert len(set(names)) == 4
    assert probe(url, namer).name == names[-1]


def test_logins_and_cookies_go_only_where_they_belong(server, other_server, namer, netrc):
    hop = redirect(other_server.put("/f", PAGE), **{"Set-Cookie": "session=ann"})
    probe(server.put("/hop", hop).replace("://", "://ann:secret@"), namer)
    netrc.write_text("machine 127.0.0.2 login a password b\ndefault login a password b")
    probe(server.put("/plain", PAGE), namer)
    probe(other_server.base + "/f?X-Amz-Signature=1", namer)
    for request in [*other_server.requests(), *server.requests("/plain")]:
        assert not {"authorization", "cookie"} & set(request.headers)


def test_an_untrusted_certificate_is_refused(tmp_path, namer, monkeypatch):
    with Nginx(tmp_path / "tls", tls=True) as nginx:
        url = nginx.put("f", b"content")
        with pytest.raises(VinecacheError, match="untrusted certificate: self"):
            probe(url, namer)
        monkeypatch.setenv("CURL_CA_BUNDLE", str(nginx.certificate))
        assert probe(url, namer).name.basis == "etag"
        with pytest.raises(VinecacheError, match="untrusted certificate: Hostname mismatch"):
            probe(url.replace("127.0.0.1", "localhost"), namer)
