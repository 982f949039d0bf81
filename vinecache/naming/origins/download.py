"""Downloading exactly the content that was named."""

import hashlib
from collections.abc import Generator
from contextlib import closing
from typing import Protocol

from vinecache.errors import ChangedError, VinecacheError
from vinecache.naming.algorithms import new_hasher
from vinecache.naming.names import Cachename
from vinecache.naming.origins import curl
from vinecache.naming.origins.address import Address, redacted
from vinecache.naming.origins.credentials import netrc_logins
from vinecache.naming.origins.origin import Origin

_CHUNK = 1 << 20


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


def download(origin: Origin, stream: Writable, algorithm: str) -> Cachename:
    """Write the content to a buffered stream, and return the file- name of those bytes.

    The stream is only ever appended to. After an error, what it holds must be thrown away.
    """
    content = new_hasher(algorithm)
    expected = origin.digest
    checked = content
    if expected and expected.basis != algorithm:
        md5 = expected.basis == "md5"
        checked = hashlib.md5(usedforsecurity=False) if md5 else new_hasher(expected.basis)

    address = Address.parse(origin.url)
    transfer = None
    if address.is_http:
        from vinecache.naming.origins.transfer import Transfer

        transfer = Transfer(origin, address)
    with closing(transfer.chunks() if transfer else _other_chunks(address)) as chunks:
        for chunk in chunks:
            stream.write(chunk)
            content.update(chunk)
            if checked is not content:
                checked.update(chunk)

    if expected and checked.hexdigest() != expected.hex:
        message = (
            f"{redacted(origin.url)}: its {expected.basis} is {checked.hexdigest()},"
            f" not {expected.hex}"
        )
        if expected.kind == "file" or (transfer and transfer.may_have_changed):
            raise ChangedError(f"{message}; it changed since it was named")
        raise VinecacheError(f"{message}; the content or the stated digest is wrong")
    return Cachename("file", algorithm, content.hexdigest())


def _other_chunks(address: Address) -> Generator[bytes, None, None]:
    path = address.local_path
    if path is None:
        yield from curl.chunks(address, address.login or netrc_logins().get(address.host))
        return
    try:
        with open(path, "rb", buffering=0) as file:
            while chunk := file.read(_CHUNK):
                yield chunk
    except OSError as error:
        raise VinecacheError(f"{redacted(str(address))}: {error.strerror}") from None
