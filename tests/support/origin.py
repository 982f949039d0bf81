"""An HTTP origin that a test scripts.

It serves from a process of its own, since TaskVine's wait() holds the GIL:

    with ScriptedOrigin(tmp_path / "origin") as origin:
        url = origin.put("/data", Page(b"bytes", {"ETag": '"1"'}))
        ...
        assert origin.downloads("/data") == 1
"""

import base64
import json
import os
import pickle
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit


class Page(NamedTuple):
    body: bytes = b""
    headers: Mapping[str, str | None] = {}  # None leaves out one that is sent by default.
    status: int = 200
    head_status: int | None = None  # HEAD is refused with this.
    refuses: str | None = None  # A request with this header gets 403.
    requires: Mapping[str, str] = {}  # A request without these header values gets 401.
    cut_after: int | None = None  # Hang up after this many bytes of each body.
    ranges: bool = True
    chunked: bool = False
    delay: float = 0.0


class Request(NamedTuple):
    method: str
    target: str  # As it was sent.
    headers: dict[str, str]  # Keys in lower case.
    status: int
    sent: int  # Bytes of the body.
    port: int  # The client's, which tells connections apart.
    time: float


def basic(user: str, password: str) -> dict[str, str]:
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def redirect(location: str, **headers: str) -> Page:
    return Page(b"moved", {"Location": location, **headers}, 302)


class ScriptedOrigin:
    """Also answers as a proxy, with its own pages. It ignores conditional headers."""

    def __init__(self, folder: Path, host: str = "127.0.0.1") -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "log").touch()
        with socket.create_server((host, 0), backlog=1024) as listener:
            self.port = listener.getsockname()[1]
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, folder, str(listener.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
            )
        self.base = f"http://{host}:{self.port}"

    def put(self, path: str, *pages: Page) -> str:
        """Publish pages, and return the URL. Each request takes the next; the last one stays.

        The path is not percent-encoded. One without a query answers to any query.
        """
        draft = self._folder / "draft"
        draft.write_bytes(pickle.dumps([tuple(page) for page in pages]))
        os.utime(draft, ns=(0, time.time_ns()))
        draft.replace(_slot(self._folder, path))
        return self.base + path

    def requests(self, path: str | None = None) -> list[Request]:
        lines = (self._folder / "log").read_text().split("\n")[:-1]
        seen = [Request(*json.loads(line)) for line in lines]
        return [r for r in seen if path in (None, unquote(urlsplit(r.target).path))]

    def downloads(self, path: str | None = None) -> int:
        """Successful GETs, but for probes of the first byte."""
        return sum(
            r.method == "GET" and r.status in (200, 206) and r.headers.get("range") != "bytes=0-0"
            for r in self.requests(path)
        )

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def __enter__(self) -> "ScriptedOrigin":
        return self

    def __exit__(self, *_) -> None:
        self.close()


def _slot(folder: Path, path: str) -> Path:
    return folder / sha256(path.encode()).hexdigest()


class _Server(ThreadingHTTPServer):
    def __init__(self, folder: Path, listener: socket.socket) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket = listener
        self.folder = folder
        self.log = os.open(folder / "log", os.O_WRONLY | os.O_APPEND)
        self._scripts: dict[Path, tuple[int, list[Page]]] = {}
        self._lock = threading.Lock()

    def next_page(self, target: str) -> Page:
        parts = urlsplit(target)
        for path in (f"{parts.path}?{parts.query}", parts.path):
            slot = _slot(self.folder, unquote(path))
            with self._lock, suppress(FileNotFoundError), slot.open("rb") as file:
                version = os.fstat(file.fileno()).st_mtime_ns
                if self._scripts.get(slot, (None,))[0] != version:
                    self._scripts[slot] = version, [Page(*page) for page in pickle.load(file)]
                pages = self._scripts[slot][1]
                return pages.pop(0) if len(pages) > 1 else pages[0]
        return Page(b"no such page", status=404)

    def handle_error(self, request, client_address) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_GET(self) -> None:
        page = self.server.next_page(self.path)
        time.sleep(page.delay)
        page = self._ranged(self._refusal(page) or page)
        framing = (
            {"Transfer-Encoding": "chunked"}
            if page.chunked
            else {"Content-Length": str(len(page.body))}
        )
        headers = {"Date": self.date_time_string(), **framing, **page.headers}
        body = page.body[: page.cut_after] if self.command == "GET" else b""
        self._record(page.status, len(body))

        self.send_response_only(page.status)
        for key, value in headers.items():
            if value is not None:
                self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            whole = body == page.body
            if page.chunked:
                body = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
                body += b"0\r\n\r\n" if whole else b""
            self.wfile.write(body)
            self.close_connection |= not whole or headers.get("Content-Length", "") is None

    do_HEAD = do_GET

    def _refusal(self, page: Page) -> Page | None:
        if any(self.headers[key] != value for key, value in page.requires.items()):
            return Page(b"who are you?", {"WWW-Authenticate": 'Basic realm="test"'}, 401)
        if page.refuses and page.refuses in self.headers:
            return Page(b"not like that", status=403)
        if page.head_status and self.command == "HEAD":
            return Page(status=page.head_status)
        return None

    def _ranged(self, page: Page) -> Page:
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if not wanted or not page.ranges or page.status != 200:
            return page
        size, start = len(page.body), int(wanted[1])
        if start >= size:
            return Page(b"", {"Content-Range": f"bytes */{size}"}, 416)
        body = page.body[start : int(wanted[2] or size) + 1]
        extent = {"Content-Range": f"bytes {start}-{start + len(body) - 1}/{size}"}
        return page._replace(body=body, headers={**extent, **page.headers}, status=206)

    def _record(self, status: int, sent: int) -> None:
        headers = {key.lower(): value for key, value in self.headers.items()}
        port = self.client_address[1]
        request = Request(self.command, self.path, headers, status, sent, port, time.time())
        os.write(self.server.log, json.dumps(request).encode() + b"\n")


if __name__ == "__main__":
    server = _Server(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()  # Ends when the test's process does, however that ends.
