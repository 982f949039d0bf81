"""The verified download as a shell script, for workers that have only ordinary system tools."""

import base64
import os
import shlex
from importlib import resources

from vinecache.naming.names import Cachename
from vinecache.naming.origins import curl
from vinecache.naming.origins.address import Address, redacted
from vinecache.naming.origins.download import download
from vinecache.naming.origins.origin import Origin
from vinecache.naming.origins.protocol import TRANSIENT_STATUSES
from vinecache.naming.origins.reply import DIGEST_BYTES
from vinecache.naming.origins.retry import MAX_RETRY_AFTER

EXIT_TRANSIENT = 75
EXIT_CHANGED = 76


def fetch_script(origin: Origin, output: str) -> bytes:
    """A script that leaves `output` only if the download is whole and matches the name.

    It holds the URL's credentials, so deliver it as a private file. A file:// origin that is
    named with an algorithm which workers lack is read here, and may raise as `download` does.
    """
    asked = Address.parse(origin.url)
    probed = Address.parse(origin.location) if origin.location else None
    pinned = probed if origin.validator else None
    header, validator = origin.validator or ("", "")
    digest = origin.digest
    if digest and digest.basis not in DIGEST_BYTES:
        with open(os.devnull, "wb") as nowhere:
            digest = download(origin, nowhere, "sha256")

    def config(address: Address) -> str:
        return curl.config(address, address.login or origin.logins.get(address.site))

    settings = {
        "label": redacted(origin.url),
        "output": output if output.startswith("/") else f"./{output}",
        "mode": "755" if isinstance(origin.name, Cachename) and origin.name.executable else "644",
        "asked": config(asked),
        "pinned": config(pinned) if pinned and str(pinned) != str(asked) else "",
        "probed": "yes" if probed else "",
        "netrc": _netrc(origin, asked),
        "resource": str(pinned.resource) if pinned else "",
        "signature": " ".join(p.partition("=")[0] for p in pinned.signature) if pinned else "",
        "header": header,
        "validator": validator,
        "size": "" if origin.size is None else str(origin.size),
        "algorithm": digest.basis if digest else "",
        "digest": digest.hex if digest else "",
        "digest64": base64.b64encode(bytes.fromhex(digest.hex)).decode() if digest else "",
        "by_content": "yes" if origin.digest and origin.digest.kind == "file" else "",
        "transient_statuses": " ".join(map(str, TRANSIENT_STATUSES)),
        "transient_exits": " ".join(map(str, curl.TRANSIENT_EXITS)),
        "patience": str(MAX_RETRY_AFTER),
        "exit_transient": str(EXIT_TRANSIENT),
        "exit_changed": str(EXIT_CHANGED),
    }
    # A variable that the environment exported would carry its new value into every child.
    lines = ["#!/bin/sh", f"unset {' '.join(settings)}"]
    lines += [f"{key}={shlex.quote(value)}" for key, value in settings.items()]
    lines.append(resources.files(__package__).joinpath("fetch.sh").read_text())
    return "\n".join(lines).encode(errors="surrogateescape")


def _netrc(origin: Origin, asked: Address) -> str:
    """The logins that the probe used on later hops: curl sends its `user` only to the first."""
    entries = []
    for site, login in origin.logins.items():
        host = Address.parse(site).host
        if host != asked.host:
            user, password = (_netrc_word(curl.decoded(part)) for part in login.split(":"))
            entries.append(f"machine {host} login {user} password {password}")
    return "\n".join(entries)


def _netrc_word(word: str) -> str:
    """Quoted only if it must be, since curl reads quotes there only from 7.84."""
    return word if word.split() == [word] and not word.startswith('"') else curl.quoted(word)
