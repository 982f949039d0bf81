"""Logins from .netrc, and the private key that keeps credentials out of names."""

import contextlib
import os
import re
import tempfile

from vinecache.errors import VinecacheError
from vinecache.naming.origins.address import login_of
from vinecache.settings import private_dir

_KEY_BYTES = 32
_NETRC_NOISE = re.compile(r"^[ \t]*(#.*|macdef\b.*(\n.+)*)", re.MULTILINE)
_NETRC_WORD = re.compile(r'"((?:\\.|[^"\\])*)"|(\S+)')


def netrc_logins() -> dict[str, str]:
    """By host. A `default` entry is left out: it would go to any host that a redirect names.

    The standard library's parser drops the whole file for a BOM or an unknown word.
    """
    path = os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = _NETRC_NOISE.sub("", file.read())
    except OSError:
        return {}
    words = (bare or re.sub(r"\\(.)", r"\1", quoted) for quoted, bare in _NETRC_WORD.findall(text))
    machines: dict[str, dict[str, bytes]] = {}
    entry: dict[str, bytes] = {}
    for word in words:
        if word in ("machine", "default"):
            entry = {}
            if word == "machine":
                machines.setdefault(next(words, "").lower(), entry)
        elif word in ("login", "password", "account"):
            entry[word] = next(words, "").encode(errors="surrogateescape")
    return {
        host: login_of(entry.get("login", b""), entry.get("password", b""))
        for host, entry in machines.items()
        if entry
    }


def account_key(cache_dir: str) -> bytes | None:
    """The folder's random key, made on first use. None if it cannot be kept."""
    path = os.path.join(cache_dir, "url-key-1")
    try:
        if key := _read_key(path):
            return key
        with tempfile.NamedTemporaryFile(dir=private_dir(cache_dir), buffering=0) as draft:
            draft.write(os.urandom(_KEY_BYTES))
            if os.path.exists(path) and not _read_key(path):
                os.unlink(path)
            with contextlib.suppress(FileExistsError):  # The first of several makers wins.
                os.link(draft.name, path)
        return _read_key(path)
    except (OSError, VinecacheError):
        return None


def _read_key(path: str) -> bytes | None:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        key = file.read(_KEY_BYTES + 1)
        return key if len(key) == _KEY_BYTES else None
    return None
