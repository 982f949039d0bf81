"""The verified download as a shell script, for workers that have only ordinary system tools."""

import base64
import os
import shlex
from collections.abc import Mapping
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

    # curl sends a `user` only to the first site, and given one it skips other users in a netrc.
    netrc = _netrc(origin.logins) if set(origin.logins) - {asked.site} else ""
    in_the_clear = {site: login for site, login in origin.logins.items() if site[:5] == "http:"}

    def config(address: Address) -> str:
        login = address.login or origin.logins.get(address.site)
        return curl.config(address, None if netrc else login)

    settings = {
        "label": redacted(origin.url),
        "output": output if output.startswith("/") else f"./{output}",
        "mode": "755" if isinstance(origin.name, Cachename) and origin.name.executable else "644",
        "asked": config(asked),
        "pinned": config(pinned) if pinned and str(pinned) != str(asked) else "",
        "direct": "yes" if pinned and pinned.resource == asked.resource else "",
        "probed": "yes" if probed else "",
        "common": curl.common_config(),
        "encrypted": "yes" if asked.scheme == "https" else "",
        "netrc": netrc,
        "clear_netrc": _netrc(in_the_clear) if netrc else "",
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


def _netrc(logins: Mapping[str, str]) -> str:
    entries = []
    for site, login in logins.items():
        user, password = (_netrc_word(curl.decoded(part)) for part in login.split(":"))
        entries.append(f"machine {Address.parse(site).host} login {user} password {password}")
    return "\n".join(entries)


def _netrc_word(word: str) -> str:
    """Quoted only if it must be, since curl reads quotes there only from 7.84."""
    return word if word.split() == [word] and not word.startswith('"') else curl.quoted(word)
