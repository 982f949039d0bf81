"""The parts of a URL: which say what is fetched, and which are secret. Pure functions."""

import os
import re
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_to_bytes, urlsplit

from vinecache.errors import VinecacheError

MAX_LENGTH = 65536
_DEFAULT_PORTS = {"http": 80, "https": 443}
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://|file:/", re.IGNORECASE)
_BARE_HOST = re.compile(r"[\w-]+((\.[\w-]+)+(:\d+)?|:\d+)(/|$)")
_SECRET_KEY = re.compile(
    "auth|code|cred|hmac|jwt|key|pass|policy|pwd|secret|session|sig|ticket|token"
)
_OTHER_AWS_SERVICE = re.compile(r"/(?!s3/)[^/]+/aws4_request")
_OPAQUE_LENGTH = 20  # A value this long may be a secret, whatever it is called.

# Signing schemes of object stores, which serve the same object to whoever may read it:
# the parameters by which each is recognised, and the others that belong to it.
_SIGNING_SCHEMES = [
    (frozenset(marks.split()), frozenset(f"{marks} {others}".split()))
    for marks, others in (
        (
            "x-amz-signature",
            "x-amz-algorithm x-amz-content-sha256 x-amz-credential x-amz-date x-amz-expires"
            " x-amz-security-token x-amz-signedheaders",
        ),
        ("signature awsaccesskeyid", "expires x-amz-security-token"),
        (
            "x-goog-signature",
            "x-goog-algorithm x-goog-credential x-goog-date x-goog-expires x-goog-signedheaders",
        ),
        ("signature googleaccessid", "expires"),
        ("signature key-pair-id", "expires policy"),
        (
            "sig sv",
            "jwt saoid scid sdd sduoid se ses si sip skdutid ske skoid sks skt sktid skv sp spr sr"
            " srt ss st suoid",
        ),
        ("temp_url_sig", "temp_url_expires temp_url_ip_range temp_url_prefix"),
    )
]


class Address(NamedTuple):
    """A URL in percent-encoded ASCII, without its fragment. `str()` of it leaves out the login."""

    scheme: str
    host: str
    port: int | None  # None: the scheme's default.
    path: str
    query: str
    login: str | None  # "user:password", each percent-encoded.

    @classmethod
    def parse(cls, url: str) -> "Address":
        try:
            return _parse(url)
        except ValueError:
            # The reason could quote a password.
            raise VinecacheError(f"{redacted(url)}: not a valid URL") from None

    def __str__(self) -> str:
        return f"{self.site}{self.path}{'?' if self.query else ''}{self.query}"

    def __repr__(self) -> str:
        return f"Address({redacted(str(self))!r})"

    @property
    def site(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}{'' if self.port is None else f':{self.port}'}"

    @property
    def is_http(self) -> bool:
        return self.scheme in _DEFAULT_PORTS

    @property
    def local_path(self) -> str | None:
        """The path that a file:// URL of this host stands for."""
        if self.scheme != "file" or self.host not in ("", "localhost", "127.0.0.1"):
            return None
        return os.fsdecode(unquote_to_bytes(self.path))

    @property
    def parameters(self) -> list[str]:
        return self.query.split("&") if self.query else []

    @property
    def signature(self) -> list[str]:
        """The parameters that change at every signing and say nothing of the content."""
        if _OTHER_AWS_SERVICE.search(unquote(self.query)):  # It may answer each signer differently.
            return []
        keys = {_key(parameter) for parameter in self.parameters}
        known = {key for marks, scheme in _SIGNING_SCHEMES if marks <= keys for key in scheme}
        return [parameter for parameter in self.parameters if _key(parameter) in known]

    @property
    def resource(self) -> "Address":
        """What is fetched, however it was signed."""
        signature = set(self.signature)
        kept = [parameter for parameter in self.parameters if parameter not in signature]
        return self._replace(query="&".join(kept), login=None)

    @property
    def secrets(self) -> list[str]:
        """The parameters that look like credentials."""
        return [parameter for parameter in self.parameters if _is_secret(parameter)]

    @property
    def public(self) -> str:
        """The resource, with the values of its secret parameters left out."""
        resource = self.resource
        kept = [p.partition("=")[0] + "=" if _is_secret(p) else p for p in resource.parameters]
        return str(resource._replace(query="&".join(kept)))


def redacted(url: str) -> str:
    """The URL as logs and messages may show it: one line, and no credential."""
    try:
        resource = _parse(url).resource
    except ValueError:
        scheme = _SCHEME.match(url)
        rest = url[scheme.end() if scheme else 0 :].partition("?")[0] if "@" not in url else "..."
        return (scheme[0] if scheme else "") + ascii(rest[:200])[1:-1]
    return str(resource._replace(query="&".join(map(_masked, resource.parameters))))


def escaped(text: str | bytes) -> str:
    """Percent-encode what a path or query may not hold, and leave existing escapes alone."""
    raw = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return quote(re.sub(rb"%(?![0-9A-Fa-f]{2})", b"%25", raw), safe="!$%&'()*+,/:;=?@")


def _parse(url: str) -> Address:
    if _BARE_HOST.match(url):  # As curl reads it.
        url = f"http://{url}"
    if len(url) > MAX_LENGTH or not _SCHEME.match(url) or re.search(r"[\x00-\x1f\x7f]|%00", url):
        raise ValueError
    parts = urlsplit(url)
    host = (parts.hostname or "").encode("idna").decode()
    if not re.fullmatch(r"[\w.:%-]*" if parts.scheme == "file" else r"\w[\w.-]*|[\w.%]*:.+", host):
        raise ValueError
    port = None if parts.port == _DEFAULT_PORTS.get(parts.scheme) else parts.port
    login = None
    if parts.username or parts.password:
        login = login_of(*(unquote_to_bytes(p or "") for p in (parts.username, parts.password)))
    path = _without_dots(escaped(parts.path or "/"))
    return Address(parts.scheme, host, port, path, escaped(parts.query), login)


def login_of(user: bytes, password: bytes) -> str:
    return f"{quote(user, safe='')}:{quote(password, safe='')}"


def _without_dots(path: str) -> str:
    segments = path.split("/")[1:]
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


def _key(parameter: str) -> str:
    return unquote(parameter.partition("=")[0]).lower()


def _is_secret(parameter: str) -> bool:
    return "=" in parameter and _SECRET_KEY.search(_key(parameter)) is not None


def _masked(parameter: str) -> str:
    key, equals, value = parameter.partition("=")
    if len(key) >= _OPAQUE_LENGTH and not value.strip("="):
        return "..."
    hidden = _is_secret(parameter) or len(value) >= _OPAQUE_LENGTH or re.search("[;@]", value)
    return f"{key}{equals}..." if hidden else parameter
