"""A real nginx on loopback, for any user.

with Nginx(tmp_path / "nginx") as nginx:
    url = nginx.put("data", b"bytes")
"""

import os
import socket
import subprocess
import time
import urllib.parse
from pathlib import Path

_CONFIG = """
daemon off;
master_process off;  # One process, which stays the user who started it.
user root root;  # Ignored but for root, for whom the default group may not exist.
pid nginx.pid;
worker_rlimit_nofile 8192;
events {{ worker_connections 4096; }}
http {{
    log_format plain '$request_method $status $body_bytes_sent $request_uri';
    access_log {access_log};
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    sendfile on;
    keepalive_requests 100000000;
    server {{
        listen {host}:{port} {ssl} backlog=4096;
        root "{root}";
        {directives}
    }}
}}
"""


class Nginx:
    """Serves `root`. `directives` go into its server block."""

    def __init__(
        self,
        folder: Path,
        directives: str = "",
        *,
        root: Path | None = None,
        host: str = "127.0.0.1",
        tls: bool = False,
        log: bool = True,
    ) -> None:
        self._folder = folder
        self.root = root or folder / "root"
        self.certificate = folder / "certificate.pem"
        folder.mkdir(parents=True, exist_ok=True)
        self.root.mkdir(exist_ok=True)
        if tls:
            self._make_certificate(host)
            directives += "\nssl_certificate certificate.pem; ssl_certificate_key key.pem;"
        # nginx takes over the sockets listed in $NGINX, so no other test can grab the port first.
        with socket.create_server((host, 0), backlog=4096) as listener:
            listener.setblocking(False)
            self.port = listener.getsockname()[1]
            config = _CONFIG.format(
                access_log="access.log plain" if log else "off",
                host=host,
                port=self.port,
                ssl="ssl" if tls else "",
                root=self.root,
                directives=directives,
            )
            (folder / "nginx.conf").write_text(config)
            self._process = subprocess.Popen(
                ["nginx", "-p", folder, "-c", "nginx.conf", "-e", "error.log"],
                env={**os.environ, "NGINX": f"{listener.fileno()};"},
                pass_fds=[listener.fileno()],
                stderr=subprocess.DEVNULL,
            )
        self.base = f"{'https' if tls else 'http'}://{host}:{self.port}"
        self._wait_until_up()

    def put(self, name: str, data: bytes, age: float = 3600) -> str:
        """Publish a file, and return its URL. One that is under a second old has no name."""
        draft = self.root / ".draft"
        draft.write_bytes(data)
        os.utime(draft, (time.time() - age,) * 2)
        draft.replace(self.root / name)
        return self.url(name)

    def url(self, name: str) -> str:
        return f"{self.base}/{urllib.parse.quote(name)}"

    def requests(self) -> list[tuple[str, int, int, str]]:
        """(method, status, bytes of the body, target). nginx logs each just after answering."""
        rows = (
            line.split(" ", 3) for line in (self._folder / "access.log").read_text().splitlines()
        )
        return [(method, int(status), int(sent), target) for method, status, sent, target in rows]

    def downloads(self) -> int:
        return sum(method == "GET" and status == 200 for method, status, *_ in self.requests())

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def __enter__(self) -> "Nginx":
        return self

    def __exit__(self, *_) -> None:
        self.close()

    def _make_certificate(self, host: str) -> None:
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
            f" -subj /CN=test -addext subjectAltName=IP:{host} -keyout key.pem -out certificate.pem"
        )
        subprocess.run(command.split(), cwd=self._folder, check=True, capture_output=True)

    def _wait_until_up(self) -> None:
        deadline = time.monotonic() + 60
        while not (self._folder / "nginx.pid").exists():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.close()
                raise RuntimeError((self._folder / "error.log").read_text())
            time.sleep(0.005)
