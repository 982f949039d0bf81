"""The library's download and the shell script keep the same promises."""

import base64
import gzip
import hashlib
import io
import os
import random
import shutil
import socket
import subprocess
import threading

import pytest

from tests.support.nginx import Nginx
from tests.support.origin import Page, basic, redirect
from vinecache.errors import ChangedError, TransientError, VinecacheError
from vinecache.naming.names import Unnameable
from vinecache.naming.origins.download import download
from vinecache.naming.origins.origin import Origin
from vinecache.naming.origins.probe import probe
from vinecache.naming.origins.script import EXIT_CHANGED, EXIT_TRANSIENT, fetch_script

OLD, NEW = (random.Random(seed).randbytes(100_000) for seed in (1, 2))
OUTPUT = "-out 'put' $x"


def tagged(body, tag="1", **options):
    return Page(body, {"Etag": f'"{tag}"'}, **options)


def dated(body, day=1, **options):
    return Page(body, {"Last-Modified": f"Mon, {day:02} Jan 2024 10:00:00 GMT"}, **options)


def digested(body, **options):
    md5 = base64.b64encode(hashlib.md5(body).digest()).decode()
    return Page(body, {"Content-MD5": md5}, **options)


def by_library(origin, folder):
    stream = io.BytesIO()
    name = download(Origin.from_dict(origin.to_dict()), stream, "sha256")
    assert str(name) == f"file-sha256-{hashlib.sha256(stream.getvalue()).hexdigest()}"
    return stream.getvalue()


def by_script(origin, folder):
    sandbox = folder / "sandbox"
    shutil.rmtree(sandbox, ignore_errors=True)
    sandbox.mkdir()
    (folder / "fetch").write_bytes(fetch_script(origin, OUTPUT))
    # As for the library, pauses are short unless the server asked for them.
    hasty = 'sleep() { [ "$pause" = 0 ] || command sleep "$1"; }; . "$0"'
    command = ["sh", "-c", hasty, folder / "fetch"]
    done = subprocess.run(command, cwd=sandbox, capture_output=True, text=True)
    assert done.stderr == ""
    assert os.listdir(sandbox) == ([] if done.returncode else [OUTPUT])
    if done.returncode:
        [line] = done.stdout.splitlines()
        kinds = {1: VinecacheError, EXIT_TRANSIENT: TransientError, EXIT_CHANGED: ChangedError}
        raise kinds[done.returncode](line)
    return (sandbox / OUTPUT).read_bytes()


@pytest.fixture(params=[by_library, by_script])
def fetch(request, tmp_path):
    return lambda origin: request.param(origin, tmp_path)


def failure(fetch, origin):
    with pytest.raises(VinecacheError) as caught:
        fetch(origin)
    return type(caught.value), str(caught.value)


def test_every_kind_of_name_gets_its_bytes(server, namer, fetch):
    pages = [kind(body) for kind in (tagged, dated, digested, Page) for body in (OLD, b"")]
    for page in [*pages, tagged(OLD, chunked=True), tagged(OLD, head_status=403, tag="a: b")]:
        before = server.downloads()
        origin = probe(server.put("/f", page), namer)
        probing = server.downloads() - before
        assert fetch(origin) == page.body
        assert server.downloads() - before - probing == 1


def test_nginx_files_arrive_as_they_are_stored(tmp_path, namer, fetch, monkeypatch):
    packed = gzip.compress(b"tar" * 1000)
    directives = (
        "gzip on; gzip_types *; location /a.tar.gz { gzip off; add_header Content-Encoding gzip; }"
        " location /latest { return 302 /text; }"
    )
    with Nginx(tmp_path / "nginx", directives, tls=True) as nginx:
        monkeypatch.setenv("CURL_CA_BUNDLE", str(nginx.certificate))
        nginx.put("text", b"text" * 1000)
        assert fetch(probe(nginx.put("a.tar.gz", packed), namer)) == packed
        origin = probe(nginx.url("latest"), namer)
        assert fetch(origin) == b"text" * 1000
        nginx.put("text", b"TEXT" * 1000, age=60)
        assert failure(fetch, origin)[0] is ChangedError


def test_a_url_is_only_ever_text(server, namer, fetch, tmp_path):
    marker = tmp_path / "marker"
    server.put("/f", tagged(NEW))
    tails = ["$unset", '"', "'", " x", "\\", "[1-2]{a,b}", "é%", "?a=$b&&c=*", f"$(:>{marker})`:`"]
    for tail in tails:
        url = server.put("/f" + tail, tagged(OLD, tag="$(exit)'`"))
        assert fetch(probe(url, namer)) == OLD
    assert not marker.exists()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (tagged(OLD), tagged(NEW, "2")),
        (tagged(OLD), tagged(NEW + b"!")),
        (tagged(OLD), tagged(NEW[1:])),
        (tagged(OLD), tagged(NEW + b"!", chunked=True)),
        (tagged(OLD), Page(NEW, {"ETag": 'W/"1"'})),
        (tagged(OLD), Page(NEW)),
        (tagged(OLD), redirect("/other", Etag='"1"')),
        (
            tagged(OLD, chunked=True, ranges=False),
            Page(OLD, {"Etag": '"1"', "Content-Length": None}),
        ),
        (dated(OLD), dated(NEW, 8)),
        (digested(OLD), digested(NEW)),
        (digested(OLD), Page(NEW)),
    ],
)
def test_other_content_is_never_delivered_under_the_name(server, namer, fetch, before, after):
    server.put("/other", tagged(NEW))
    origin = probe(server.put("/f", before), namer)
    server.put("/f", after)
    kind, message = failure(fetch, origin)
    assert kind is ChangedError and origin.url in message


def test_a_wrong_digest_is_a_lasting_failure(server, namer, fetch):
    url = server.put("/f", digested(OLD)._replace(body=NEW))
    kind, message = failure(fetch, probe(url, namer))
    assert kind is VinecacheError and hashlib.md5(NEW).hexdigest() in message
    right, wrong = (f"sha256:{hashlib.sha256(body).hexdigest()}" for body in (NEW, OLD))
    assert fetch(probe(url, namer, right)) == NEW
    assert failure(fetch, probe(url, namer, wrong))[0] is VinecacheError


@pytest.mark.parametrize(
    ("page", "expected", "cause"),
    [
        (Page(b"error page", status=404), VinecacheError, "404"),
        (Page(b"no location", status=302), VinecacheError, "302"),
        (redirect("file:///dev/null"), VinecacheError, "file"),
        (Page(b"error page", status=500), TransientError, "500"),
        (Page(b"", {"Retry-After": "3600"}, 429), TransientError, "429"),
        (Page(OLD, cut_after=10, chunked=True), TransientError, ""),
    ],
)
def test_an_error_page_or_a_part_is_not_content(server, fetch, page, expected, cause):
    url = server.put("/f", page).replace("://", "://ann:SECRET@") + "?token=SECRET"
    kind, message = failure(fetch, Origin(url, Unnameable("never probed")))
    assert issubclass(kind, TransientError) if expected is TransientError else kind is expected
    assert cause in message and "SECRET" not in message


@pytest.mark.parametrize("framing", [{}, {"Content-Length": None}])
def test_a_download_that_never_gets_further_ends(server, namer, fetch, framing):
    origin = probe(server.put("/f", tagged(OLD)), namer)
    server.put("/f", Page(OLD, {"Etag": '"1"', **framing}, cut_after=50_000, ranges=False))
    assert failure(fetch, origin)[0] is TransientError


@pytest.mark.parametrize("kind", [tagged, dated, digested])
def test_a_broken_download_resumes_where_it_stopped(server, namer, fetch, kind):
    assert fetch(probe(server.put("/f", kind(OLD, cut_after=15_000)), namer)) == OLD
    assert sum(request.sent for request in server.requests()) == len(OLD)


@pytest.mark.parametrize("page", [tagged(OLD, ranges=False), Page(OLD)])
def test_one_that_cannot_resume_starts_over(server, namer, fetch, page):
    origin = probe(server.put("/f", page), namer)
    server.put("/f", page._replace(cut_after=100), page)
    assert fetch(origin) == OLD


def test_two_versions_are_never_spliced(server, namer, fetch):
    origin = probe(server.put("/f", tagged(OLD)), namer)
    server.put("/f", tagged(OLD, cut_after=100), tagged(NEW, "2"))
    assert failure(fetch, origin)[0] is ChangedError
    server.put("/f", Page(OLD, cut_after=100), Page(NEW))
    try:
        assert fetch(Origin(origin.url, Unnameable("no validators"))) == NEW
    except ChangedError as error:
        assert "from one request to the next" in str(error)


@pytest.mark.parametrize("quirk", [{}, {"head_status": 405}, {"head_status": 403, "ranges": False}])
def test_a_change_during_the_download_is_noticed(server, namer, fetch, quirk):
    origin = probe(server.put("/f", tagged(OLD, **quirk)), namer)
    server.put("/f", tagged(OLD[:50_000] + NEW[50_000:], **quirk), tagged(NEW, "2", **quirk))
    kind, message = failure(fetch, origin)
    assert kind is ChangedError and "during the download" in message


def test_a_file_overwritten_while_nginx_sends_it_is_refused(nginx, namer):
    size = 64 << 20  # More than the sockets between us can hold.
    origin = probe(nginx.put("f", bytes(size)), namer)

    class Overwriter:
        def write(self, data):
            with (nginx.root / "f").open("r+b") as file:
                file.seek(size - 3)
                file.write(b"new")

    with pytest.raises(ChangedError, match="during the download"):
        download(origin, Overwriter(), "xxh128")


def test_retry_after_is_honoured(server, namer, fetch):
    origin = probe(server.put("/f", digested(OLD)), namer)
    server.put("/f", Page(b"", {"Retry-After": "1"}, 503), digested(OLD))
    assert fetch(origin) == OLD
    *_, refused, served = server.requests()
    assert served.time - refused.time >= 1


def test_the_mirror_that_was_probed_is_the_one_that_serves(server, namer, fetch):
    server.put("/a", tagged(OLD))
    server.put("/b", tagged(NEW))
    origin = probe(server.put("/any", redirect("/a"), redirect("/b")), namer)
    assert fetch(origin) == OLD
    server.put("/a", Page(status=404))
    assert failure(fetch, origin)[0] is ChangedError


def test_a_server_may_answer_head_itself_and_redirect_get(tmp_path, server, namer, fetch):
    door = f"if ($request_method = GET) {{ return 302 {server.base}/pool?id=$request_id; }}"
    with Nginx(tmp_path / "door", f"location /f {{ {door} }}") as nginx:
        origin = probe(nginx.put("f", OLD), namer)
        server.put("/pool", Page(OLD, cut_after=60_000))
        assert fetch(origin) == OLD
        server.put("/pool", Page(b"a page that asks for a login"))
        assert failure(fetch, origin)[0] is ChangedError
        server.put("/pool", Page(NEW))
        nginx.put("f", NEW, age=60)
        assert failure(fetch, origin)[0] is ChangedError


def test_an_expired_signature_is_renewed(server, namer, fetch):
    first, second = (f"/blob?v=1&X-Amz-Date={n}&X-Amz-Signature={n}" for n in (1, 2))
    server.put("/blob", tagged(OLD, head_status=403))
    origin = probe(server.put("/release", redirect(first)), namer)
    server.put(first, Page(status=403))
    server.put("/release", redirect(second))
    assert probe(origin.url, namer).name == origin.name
    assert fetch(origin) == OLD
    server.put("/release", redirect(second.replace("v=1", "v=2")))
    assert failure(fetch, origin)[0] is ChangedError


def test_a_node_uses_the_logins_of_the_probe_not_its_own(server, other_server, namer, fetch, netrc):
    target = other_server.put("/f", digested(OLD, requires=basic("bob", "x")))
    hop = redirect(target)._replace(requires=basic("zoë", 'a "b\\@'))
    url = server.put("/hop", hop).replace("://", "://zoë:a%20%22b%5C%40@")
    netrc.write_text("machine 127.0.0.2 login bob password x")
    protected, public = probe(url, namer), probe(server.put("/public", tagged(NEW)), namer)
    netrc.write_text("".join(f"machine 127.0.0.{n} login eve password y\n" for n in (1, 2)))
    assert (fetch(protected), fetch(public)) == (OLD, NEW)
    assert not any("authorization" in request.headers for request in server.requests("/public"))


def test_a_url_that_was_never_probed_uses_the_logins_of_the_node(server, fetch, netrc):
    netrc.write_text("machine 127.0.0.1 login ann password x")
    url = server.put("/f", Page(OLD, requires=basic("ann", "x")))
    assert fetch(Origin(url, Unnameable("never probed"))) == OLD


@pytest.mark.parametrize("gap", ["\n", " "])
def test_a_default_login_goes_to_no_host(server, other_server, fetch, netrc, gap):
    netrc.write_text(f"machine 127.0.0.1 login ann password x{gap}default login ann password y")
    hop = redirect(other_server.put("/f", Page(OLD)))._replace(requires=basic("ann", "x"))
    assert fetch(Origin(server.put("/hop", hop), Unnameable("never probed"))) == OLD
    assert ["authorization" in request.headers for request in other_server.requests()] == [False]


@pytest.mark.parametrize("probed", [True, False])
def test_a_login_for_https_is_never_sent_over_http(
    tmp_path, server, namer, fetch, netrc, monkeypatch, probed
):
    netrc.write_text("machine 127.0.0.1 login ann password x\nmachine localhost login bob")
    hop = f"location /hop {{ return 302 {server.put('/f?a=[1]', tagged(OLD))}; }}"
    with Nginx(tmp_path / "tls", hop, tls=True) as nginx:
        monkeypatch.setenv("CURL_CA_BUNDLE", str(nginx.certificate))
        origin = probe(nginx.url("hop"), namer)
        assert list(origin.logins.values()) == ["ann:x"]
        origin = origin._replace(logins={**origin.logins, "https://localhost": "bob:y"})
        assert fetch(origin if probed else Origin(origin.url, Unnameable("never probed"))) == OLD
    assert not any("authorization" in request.headers for request in server.requests())


def test_cookies_last_through_redirects(server, namer, fetch):
    server.put("/f", tagged(OLD, requires={"Cookie": "seen=1"}))
    assert fetch(probe(server.put("/in", redirect("/f", **{"Set-Cookie": "seen=1"})), namer)) == OLD


def test_proxy_variables_are_obeyed(server, other_server, namer, fetch, monkeypatch):
    url = server.put("/f", tagged(OLD))
    other_server.put("/f", tagged(NEW))
    monkeypatch.setenv("http_proxy", other_server.base)
    assert fetch(probe(url, namer)) == NEW
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert fetch(probe(url, namer)) == OLD


def test_a_file_url_is_checked_against_its_content_name(tmp_path, namer, fetch):
    file = tmp_path / "a file"
    file.write_bytes(OLD)
    origin = probe(file.as_uri(), namer)
    assert fetch(origin) == OLD
    file.write_bytes(NEW)
    assert failure(fetch, origin)[0] is ChangedError
    file.unlink()
    assert failure(fetch, probe(file.as_uri(), namer))[0] is VinecacheError


def test_other_schemes_go_through_curl(namer, fetch):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve_gopher():
            for _ in range(2):
                connection, _ = listener.accept()
                with connection, connection.makefile("rb") as lines:
                    lines.readline()
                    connection.sendall(OLD)

        threading.Thread(target=serve_gopher, daemon=True).start()
        url = f"gopher://127.0.0.1:{listener.getsockname()[1]}/9/f"
        assert isinstance(probe(url, namer).name, Unnameable)
        assert fetch(probe(url, namer)) == OLD
        assert failure(fetch, probe(url, namer, "md5:" + "0" * 32))[0] is VinecacheError
    assert failure(fetch, probe("nonsense://127.0.0.1/f", namer))[0] is VinecacheError


def test_the_script_shows_no_secret_to_other_processes(server, namer, tmp_path, monkeypatch):
    """Only the listed tools are on its PATH, and each notes its arguments and environment."""
    tools, seen = tmp_path / "tools", tmp_path / "seen"
    tools.mkdir()
    for tool in [
        "chmod",
        "curl",
        "date",
        "grep",
        "md5sum",
        "mkdir",
        "mv",
        "rm",
        "sha256sum",
        "sleep",
        "tr",
        "wc",
    ]:
        (tools / tool).write_text(
            f'#!/bin/sh\n{{ echo {tool} "$@"; export -p; }} >>{seen}\n'
            f'exec {shutil.which(tool)} "$@"\n'
        )
        (tools / tool).chmod(0o755)
    (tools / "sh").symlink_to(shutil.which("bash"))
    server.put("/f", tagged(OLD))
    url = server.put("/hop", redirect("/f?token=SECRET")).replace("://", "://ann:SECRET@")
    origin = probe(url, namer)
    monkeypatch.setenv("PATH", str(tools))
    for variable in ("asked", "pinned", "effective", "config_text"):
        monkeypatch.setenv(variable, "exported")
    assert by_script(origin._replace(name=origin.name.with_executable(True)), tmp_path) == OLD
    assert (tmp_path / "sandbox" / OUTPUT).stat().st_mode & 0o777 == 0o755
    assert "curl -q" in seen.read_text() and "SECRET" not in seen.read_text()
