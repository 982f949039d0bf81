"""What the headers of an HTTP reply say about its content. Pure functions."""

import base64
import calendar
import hashlib
import re
from collections.abc import Iterator, Mapping
from email.utils import parsedate_tz
from typing import NamedTuple

from vinecache.naming.origins.address import Address

DIGEST_BYTES = {"sha256": 32, "md5": 16}  # Best first.
_ALGORITHMS = {"sha-256": "sha256", "md5": "md5"}
_OF_NOTHING = {hashlib.new(name, usedforsecurity=False).hexdigest() for name in DIGEST_BYTES}
_STRONG_ETAG = re.compile(r'"[ !#-~]+"|(?![Ww]/)[!#-~]+')
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-\d{1,19}/(\d{1,19}|\*)", re.ASCII)


class Reply(NamedTuple):
    """The last reply to a request. Of a redirect's headers only a linked digest counts."""

    address: Address
    status: int
    headers: Mapping[str, str]  # Keys in lower case.
    linked_etag: str = ""  # Hugging Face's X-Linked-ETag, from a redirect on the way.

    @property
    def chunked(self) -> bool:
        return "chunked" in self.headers.get("transfer-encoding", "").lower()

    @property
    def length(self) -> int | None:
        """Of this message's body."""
        text = self.headers.get("content-length", "")
        return int(text) if re.fullmatch("[0-9]{1,19}", text) and not self.chunked else None

    @property
    def start(self) -> int | None:
        """Where in the content this message's body begins."""
        if self.status != 206:
            return 0
        match = _CONTENT_RANGE.fullmatch(self.headers.get("content-range", ""))
        return int(match[1]) if match else None

    @property
    def size(self) -> int | None:
        """Of the whole content."""
        if self.status != 206:
            return self.length
        match = _CONTENT_RANGE.fullmatch(self.headers.get("content-range", ""))
        return int(match[2]) if match and match[2] != "*" else None

    @property
    def strong_etag(self) -> str | None:
        etag = self.headers.get("etag", "")
        return etag if _STRONG_ETAG.fullmatch(etag) else None

    @property
    def age(self) -> int | None:
        """Seconds from the last change to this reply, by the server's own clock."""
        modified, now = (timestamp(self.headers.get(key)) for key in ("last-modified", "date"))
        return None if modified is None or now is None else now - modified

    @property
    def digests(self) -> dict[str, str]:
        """Hex by algorithm, of the whole content. Claims that contradict each other are dropped."""
        stored = self.headers.get("x-goog-stored-content-encoding", "identity")
        if stored != self.headers.get("content-encoding", "identity") and stored != "identity":
            return {}  # The server unpacked it: its digests are of other bytes.
        if self._written_in_place:
            return {}
        claims: dict[str, set[str]] = {algorithm: set() for algorithm in DIGEST_BYTES}
        for algorithm, text in self._claims():
            digest = _hex(text, DIGEST_BYTES[algorithm])
            # A server may have hashed the empty body of its reply to HEAD.
            if digest and (self.size == 0 or digest not in _OF_NOTHING):
                claims[algorithm].add(digest)
        return {algorithm: found.pop() for algorithm, found in claims.items() if len(found) == 1}

    @property
    def _written_in_place(self) -> bool:
        """Azure keeps an uploader's MD5 through later writes, unless it is a block blob."""
        header = self.headers.get
        return header("x-ms-blob-type", "BlockBlob") != "BlockBlob" or header("x-ms-type") == "File"

    def _claims(self) -> Iterator[tuple[str, str]]:
        header = self.headers.get
        for key in ("repr-digest", "digest", "x-goog-hash"):
            for item in header(key, "").split(","):
                label, _, value = item.partition(";")[0].strip().partition("=")
                if algorithm := _ALGORITHMS.get(label.lower()):
                    yield algorithm, value
        yield "sha256", self.linked_etag
        yield "md5", header("x-ms-blob-content-md5", "")
        if self.status != 206:  # There, these may cover only the range.
            yield "md5", header("content-md5", "")
            if header("x-amz-checksum-type", "").upper() != "COMPOSITE":
                yield "sha256", header("x-amz-checksum-sha256", "")


def timestamp(date: str | None) -> int | None:
    """An HTTP date as Unix time."""
    try:
        parts = parsedate_tz(date) if date and date.isascii() and date.isprintable() else None
        return calendar.timegm(parts[:6]) - (parts[9] or 0) if parts else None
    except (ValueError, OverflowError, IndexError):
        return None


def _hex(text: str, size: int) -> str | None:
    text = text.strip(' ":')
    try:
        if len(text) == 2 * size:
            raw = bytes.fromhex(text)
        else:
            raw = base64.b64decode(text, validate=True)
    except ValueError:
        return None
    return raw.hex() if len(raw) == size else None
