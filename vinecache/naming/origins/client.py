"""HTTP requests over pooled connections. The only module that imports requests."""

import base64
import contextlib
import functools
import http.client
import logging
import os
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote_to_bytes, urljoin

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.cookies import RequestsCookieJar, extract_cookies_to_jar

from vinecache.errors import TransientError, VinecacheError
from vinecache.naming.origins.address import Address, redacted
from vinecache.naming.origins.protocol import (
    CONNECT_SECONDS,
    CONNECTIONS,
    HEADERS,
    MAX_REDIRECTS,
    SILENCE_SECONDS,
    TRANSIENT_STATUSES,
)
from vinecache.naming.origins.reply import Reply, timestamp
from vinecache.naming.origins.retry import Busy

_CHUNK = 1 << 20
_SMALL_BODY = 1 << 14
_REDIRECTS = (301, 302, 303, 307, 308)
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_FAILURES = (OSError, ValueError, urllib3.exceptions.HTTPError, http.client.HTTPException)
_lock = threading.Lock()

# urllib3 logs whole URLs, tokens and all. Its records of other people's requests are left alone.
_sending = ContextVar("sending", default=False)
for _logger in ("urllib3.connection", "urllib3.connectionpool"):
    logging.getLogger(_logger).addFilter(lambda record: not _sending.get())


class Unreachable(TransientError):
    """No connection could be made."""


class Silent(TransientError):
    """The server stopped answering."""


class LeavesHttp(VinecacheError):
    """A redirect leads to FTP, where only curl can follow."""

    def __init__(self, message: str, target: Address) -> None:
        super().__init__(message)
        self.target = target


class Visit:
    """The requests for one URL. Its cookies and logins are shared with no other URL's."""

    def __init__(self, asked: Address, logins: Mapping[str, str], netrc: Mapping[str, str]) -> None:
        self.label = redacted(str(asked))
        self.logins = dict(logins)  # By site; those that are used get added.
        self.answered = False
        self._netrc = netrc
        self._encrypted = asked.scheme == "https"
        self._cookies = RequestsCookieJar()

    @contextlib.contextmanager
    def request(
        self, method: str, address: Address, headers: Mapping[str, str]
    ) -> Iterator[tuple[Reply, Iterator[bytes]]]:
        """Follow redirects, and give the last reply with its undecoded body."""
        linked_etag = ""
        for _ in range(MAX_REDIRECTS + 1):
            response = self._send(method, address, headers)
            try:
                fields = {key.lower(): value.strip() for key, value in response.headers.items()}
                if response.status_code not in _REDIRECTS or "location" not in fields:
                    reply = Reply(address, response.status_code, fields, linked_etag)
                    yield reply, self._body(response)
                    return
            finally:
                _release(response)
            linked_etag = fields.get("x-linked-etag", linked_etag)
            address = self._follow(address, fields["location"])
        raise VinecacheError(f"{self.label}: more than {MAX_REDIRECTS} redirects")

    def refusal(self, reply: Reply) -> VinecacheError:
        """The error for a reply that holds no content."""
        phrase = http.client.responses.get(reply.status, "")
        message = f"{self.label}: the server answered {reply.status} {phrase}".rstrip()
        if reply.status not in TRANSIENT_STATUSES:
            return VinecacheError(message)
        seconds = _retry_after(reply)
        if seconds is None:
            return TransientError(message)
        return Busy(f"{message}, and asks to wait {seconds:.0f} s", seconds)

    def login_for(self, address: Address) -> str | None:
        if login := address.login or self.logins.get(address.site):
            return login
        # A .netrc names no scheme, so a redirect could have its password sent in the clear.
        downgraded = self._encrypted and address.scheme not in ("https", "ftps")
        # S3 refuses a signed URL that comes with a login.
        return None if downgraded or address.signature else self._netrc.get(address.host)

    def _send(self, method: str, address: Address, headers: Mapping[str, str]) -> requests.Response:
        fields = {**HEADERS, **headers}
        if address.signature:  # S3 refuses a signed URL that comes with such a header.
            fields.pop("x-amz-checksum-mode", None)
        if login := self.login_for(address):
            self.logins[address.site] = login
            fields["Authorization"] = "Basic " + base64.b64encode(unquote_to_bytes(login)).decode()

        request = requests.PreparedRequest()
        request.method, request.url = method, str(address)  # prepare_url would rewrite escapes.
        request.prepare_headers(fields)
        if self._cookies:
            request.prepare_cookies(self._cookies)
        _sending.set(True)
        try:
            response = _adapter(os.getpid(), _bundle()).send(
                request,
                stream=True,
                timeout=(CONNECT_SECONDS, SILENCE_SECONDS),
                proxies=_proxies(address.site),
            )
        except _FAILURES as error:
            raise self._failure(error) from None  # Its text holds the whole URL.
        finally:
            _sending.set(False)
        self.answered = True
        if "set-cookie" in response.headers:
            extract_cookies_to_jar(self._cookies, request, response.raw)  # type: ignore[no-untyped-call]
        return response

    def _follow(self, address: Address, location: str) -> Address:
        try:
            text = location.encode("latin-1").decode(errors="surrogateescape")
            target = Address.parse(urljoin(str(address), text))
        except (ValueError, VinecacheError):
            raise VinecacheError(f"{self.label}: redirects to an invalid URL") from None
        if not target.is_http:
            message = f"{self.label}: redirects to a {target.scheme}: URL"
            if target.scheme in ("ftp", "ftps"):
                raise LeavesHttp(message, target)
            raise VinecacheError(message)
        upgraded = target.scheme == "https" and address.port is target.port is None
        if upgraded and target.host == address.host and address.site in self.logins:
            self.logins.setdefault(target.site, self.logins[address.site])
        return target

    def _body(self, response: requests.Response) -> Iterator[bytes]:
        try:
            # read1 hands over what has arrived, so a broken connection loses none of it.
            while chunk := response.raw.read1(_CHUNK, decode_content=False):
                yield chunk
        except _FAILURES:
            raise TransientError(f"{self.label}: the download broke off") from None

    def _failure(self, error: BaseException) -> VinecacheError:
        cause = error
        while deeper := cause.__cause__ or cause.__context__:
            if isinstance(cause, ssl.SSLError) or not isinstance(deeper, _FAILURES):
                break
            cause = deeper
        if isinstance(cause, ssl.SSLCertVerificationError):
            return VinecacheError(f"{self.label}: untrusted certificate: {cause.verify_message}")
        if isinstance(error, requests.ConnectTimeout):
            return Unreachable(f"{self.label}: no connection in {CONNECT_SECONDS} s")
        if isinstance(error, requests.Timeout):
            return Silent(f"{self.label}: no answer in {SILENCE_SECONDS} s")
        if isinstance(error, ValueError):
            return VinecacheError(f"{self.label}: invalid proxy setting, host name or header")
        reason = getattr(cause, "strerror", None) or "no valid reply"
        if isinstance(error, requests.exceptions.ProxyError):
            return Unreachable(f"{self.label}: the proxy failed: {reason}")
        if error.args and isinstance(error.args[0], urllib3.exceptions.MaxRetryError):
            return Unreachable(f"{self.label}: {reason}")
        return TransientError(f"{self.label}: {reason}")


class _Adapter(HTTPAdapter):
    """Loads the trusted certificates once, not for every connection."""

    def __init__(self, bundle: str | None) -> None:
        super().__init__(pool_connections=CONNECTIONS, pool_maxsize=CONNECTIONS)
        self._bundle = bundle

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        if host["scheme"] != "https":
            return host, pool
        with _lock:
            return host, {**pool, "ssl_context": _tls_context(self._bundle)}

    def cert_verify(self, *arguments: Any, **options: Any) -> None:
        """The context verifies."""


@functools.cache
def _adapter(pid: int, bundle: str | None) -> _Adapter:
    """One for each process: a forked child must not read its parent's connections."""
    return _Adapter(bundle)


def _bundle() -> str | None:
    return next(filter(None, map(os.environ.get, _BUNDLE_VARIABLES)), None)


@functools.cache
def _tls_context(bundle: str | None) -> ssl.SSLContext:
    # The system's comes first, as for curl: it holds the site's own authorities.
    fallback = requests.utils.DEFAULT_CA_BUNDLE_PATH
    path = bundle or next(filter(os.path.exists, _SYSTEM_BUNDLES), fallback)
    try:
        if os.path.isdir(path):
            return ssl.create_default_context(capath=path)
        return ssl.create_default_context(cafile=path)
    except OSError:
        raise VinecacheError(f"{path}: not a readable bundle of certificates") from None


def _proxies(site: str) -> dict[str, str]:
    # requests would scan the whole environment twice, which costs more than the request.
    names = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
    settings = tuple(os.environ.get(name) for lower in names for name in (lower, lower.upper()))
    return _proxies_under(site, settings)


@functools.lru_cache(maxsize=256)
def _proxies_under(site: str, settings: tuple[str | None, ...]) -> dict[str, str]:
    return dict(requests.utils.get_environ_proxies(site))


def _release(response: requests.Response) -> None:
    """Keep the connection if little is left to read from it."""
    left = response.raw.length_remaining
    if left is not None and left <= _SMALL_BODY:
        response.raw.drain_conn()
    response.close()


def _retry_after(reply: Reply) -> float | None:
    text = reply.headers.get("retry-after", "")
    if text.isascii() and text.isdigit():
        return float(text)
    if (then := timestamp(text)) is None:
        return None
    return max(0, then - (timestamp(reply.headers.get("date")) or time.time()))
