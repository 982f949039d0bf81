"""curl, for stock workers and for schemes other than HTTP.

Its options go through standard input, since any user of a host can read a process's arguments.
"""

import subprocess
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from vinecache.errors import TransientError, VinecacheError
from vinecache.naming.origins.address import Address, redacted
from vinecache.naming.origins.protocol import (
    CONNECT_SECONDS,
    HEADERS,
    MAX_REDIRECTS,
    SILENCE_SECONDS,
)

# Failures of name look-up, connection, handshake or transfer, as listed in curl(1).
TRANSIENT_EXITS = (5, 6, 7, 16, 18, 28, 35, 52, 55, 56, 92)
_ESCAPES = {ord("\\"): "\\\\", ord('"'): '\\"', ord("\n"): "\\n", ord("\r"): "\\r"}


def quoted(value: str) -> str:
    return f'"{value.translate(_ESCAPES)}"'


def decoded(login: str) -> str:
    return unquote_to_bytes(login).decode(errors="surrogateescape")


def config(address: Address, login: str | None) -> str:
    """The text for `curl --config` that fetches the address."""
    user = f"user = {quoted(decoded(login))}\n" if login else ""
    return f"url = {quoted(str(address))}\n{user}{common_config()}"


def common_config() -> str:
    values = [
        ("proto-redir", "=http,https,ftp,ftps"),
        ("max-redirs", str(MAX_REDIRECTS)),
        ("connect-timeout", str(CONNECT_SECONDS)),
        ("speed-limit", "1"),
        ("speed-time", str(SILENCE_SECONDS)),
        ("cookie", "/dev/null"),  # Keeps cookies from one redirect to the next.
        *(("header", f"{key}: {value}") for key, value in HEADERS.items()),
    ]
    flags = ["silent", "show-error", "fail", "location", "globoff"]
    return "\n".join([*flags, *(f"{key} = {quoted(value)}" for key, value in values)])


def chunks(address: Address, login: str | None) -> Iterator[bytes]:
    label = redacted(str(address))
    pipe = subprocess.PIPE
    command = ["curl", "-q", "--config", "-"]
    try:
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
    except OSError as error:
        raise VinecacheError(f"{label}: needs curl: {error.strerror}") from None
    with process:
        assert process.stdin and process.stdout and process.stderr
        try:
            process.stdin.write(config(address, login).encode(errors="surrogateescape"))
            process.stdin.close()
            while chunk := process.stdout.read(1 << 20):
                yield chunk
            cause = process.stderr.readline().decode(errors="replace").strip()
            status = process.wait()
        finally:
            process.kill()
    if status:
        raise (TransientError if status in TRANSIENT_EXITS else VinecacheError)(f"{label}: {cause}")
