"""A real service in a child process, and ways to talk to it that skip our own client."""

import http.client
import socket
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

from vinecache.naming.algorithms import digest_of
from vinecache.naming.names import Cachename
from vinecache.naming.scan import scan_tree
from vinecache.service.child import ChildService
from vinecache.service.client import Remote
from vinecache.service.fetch import fetch
from vinecache.store.store import Store


def name_of(data, algorithm="blake3"):
    return Cachename("file", algorithm, digest_of(algorithm, data).hex())


def write(root, files):
    for relative, data in files.items():
        (root / relative).parent.mkdir(parents=True, exist_ok=True)
        (root / relative).write_bytes(data)
    return root


def certificate(folder):
    """A self-signed one, as (key, certificate)."""
    paths = str(folder / "key.pem"), str(folder / "cert.pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x"
    options = ["-keyout", paths[0], "-out", paths[1]]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    return paths


def http_request(port, method, path, body=None, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()


class Service(ChildService):
    def __init__(self, tls=None, status_port=None, ports=None):
        super().__init__(
            host="127.0.0.1", ports=ports, manager_port=None, tls=tls, status_port=status_port
        )
        self.remote = Remote(self.ticket)
        self.pid = self._process.pid

    def offer(self, path, fan_out=False, algorithm="blake3"):
        if path.is_dir():
            tree = scan_tree(path, algorithm)
            self.offer_tree(tree, path, fan_out)
            name = tree.name
        else:
            name = name_of(path.read_bytes(), algorithm)
            self.offer_file(name, path, fan_out)
        self.flush()
        return name

    def fetch(self, name, root, sources=(), remote=None):
        """Gives the bytes that were served for it."""
        before = self.counters().bytes_served
        fetch(name, remote or self.remote, Store(root), [Store(source) for source in sources])
        assert Store(root).has(name)
        return self.counters().bytes_served - before

    def request(self, method, path, body=None, **headers):
        token = f"Bearer {self.ticket.token}"
        return http_request(self.ticket.port, method, path, body, Authorization=token, **headers)


@contextmanager
def cutting_proxy(ticket, limit):
    """A way to the service on which every connection breaks after `limit` bytes of answers."""

    def pipe(source, sink, left):
        with suppress(OSError):
            while left > 0 and (data := source.recv(min(left, 1 << 16))):
                sink.sendall(data)
                left -= len(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def accept():
        with suppress(OSError):
            while True:
                node, _ = listener.accept()
                service = socket.create_connection(("127.0.0.1", ticket.port))
                for ends in ((node, service, 1 << 40), (service, node, limit)):
                    threading.Thread(target=pipe, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=accept)
        thread.start()
        try:
            yield Remote(ticket._replace(port=listener.getsockname()[1]))
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
