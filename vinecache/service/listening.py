"""Ports, certificates and tickets: what is settled before a service starts."""

import errno
import os
import socket
from typing import TYPE_CHECKING

from vinecache.errors import VinecacheError
from vinecache.service.wire import Ticket

if TYPE_CHECKING:
    import ssl

Tls = tuple[str, str]  # The paths of the key and of the certificate.

LOOPBACK = "127.0.0.1"
_BACKLOG = 4096


def listen(host: str | None, ports: tuple[int, int] | None) -> socket.socket:
    """On the first free port of the range. Without a host, on every interface."""
    low, high = ports or (0, 0)
    wanted = f"port {low}" if low == high else f"ports {low} to {high}"
    if not 0 <= low <= high <= 65535:
        raise VinecacheError(f"cannot listen on {wanted}: ports go from 0 to 65535")
    both = host is None and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in (host or "") else socket.AF_INET
    for port in range(low, high + 1):
        try:
            return socket.create_server(
                (host or "", port), family=family, backlog=_BACKLOG, dualstack_ipv6=both
            )
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while")[0]
            if error.errno != errno.EADDRINUSE:
                break
    raise VinecacheError(f"cannot listen on {wanted} of {host or 'this host'}: {cause}")


def new_ticket(
    host: str | None, listener: socket.socket, tls: Tls | None, manager_port: int | None = None
) -> Ticket:
    session, token = os.urandom(8).hex(), os.urandom(32).hex()
    port = listener.getsockname()[1]
    return Ticket(session, host, port, token, manager_port, _served(tls) if tls else None)


def fingerprint(certificate: bytes) -> str:
    import hashlib

    return hashlib.sha256(certificate).hexdigest()


def tls_context(tls: Tls) -> "ssl.SSLContext":
    import ssl

    key, certificate = tls
    for path in tls:
        try:
            open(path, "rb").close()
        except OSError as error:
            raise VinecacheError(f"{path}: {error.strerror}") from None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise VinecacheError(
            f"{certificate} and {key}: not a PEM certificate and its unencrypted key"
        ) from None
    return context


def pinning_context() -> "ssl.SSLContext":
    """For clients, which compare the certificate with their ticket and need no authority."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _served(tls: Tls) -> str:
    """The fingerprint that clients will see, from a handshake in memory."""
    import ssl
    from contextlib import suppress

    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = pinning_context().wrap_bio(down, up)
    server = tls_context(tls).wrap_bio(up, down, server_side=True)
    for side in (client, server) * 3:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return fingerprint(client.getpeercert(binary_form=True) or b"")
