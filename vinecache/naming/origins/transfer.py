"""An HTTP download that survives broken connections and never mixes two versions."""

from collections.abc import Generator, Iterator

import xxhash

from vinecache.errors import ChangedError, TransientError, VinecacheError
from vinecache.naming.names import Cachename
from vinecache.naming.origins import curl
from vinecache.naming.origins.address import Address
from vinecache.naming.origins.client import LeavesHttp, Visit
from vinecache.naming.origins.credentials import netrc_logins
from vinecache.naming.origins.headers import look_again
from vinecache.naming.origins.origin import Origin
from vinecache.naming.origins.reply import Reply
from vinecache.naming.origins.retry import Busy, Retries


class Transfer:
    """Checks validators and length. The digest, if the name is one, is the caller's to check."""

    def __init__(self, origin: Origin, asked: Address) -> None:
        self._origin = origin
        self._asked = asked
        self._probed = Address.parse(origin.location) if origin.location else None
        # Under this node's own logins the server might give other bytes the same tag.
        self._visit = Visit(asked, origin.logins, {} if self._probed else netrc_logins())
        self._ranges = isinstance(origin.name, Cachename)  # Else nothing would expose a bad splice.
        self._done = 0
        self._unconfirmed = False  # Whether some bytes came without the validator.
        self._fingerprint = xxhash.xxh3_128()  # Of the bytes handed over so far.
        self.may_have_changed = self._probed is not None  # Until the server repeats its digest.

    def chunks(self) -> Generator[bytes, None, None]:
        retries = Retries()
        while True:
            before = self._done
            try:
                yield from self._attempt()
                return
            except TransientError as error:
                if self._done > before:
                    retries = Retries()
                retries.wait(error)

    def _attempt(self) -> Iterator[bytes]:
        # A validator holds only for the resource that gave it, and a redirect may pick another
        # mirror each time. The URL itself comes second, for when a signed location has expired.
        if self._origin.validator and self._probed and str(self._probed) != str(self._asked):
            before = self._done
            try:
                yield from self._get(self._probed)
                return
            except TransientError as error:
                if self._done > before or isinstance(error, Busy):
                    raise
            except VinecacheError:
                if self._done > before:
                    raise
        try:
            yield from self._get(self._asked)
        except LeavesHttp as left:
            if self._done or self._origin.validator:
                raise self._changed("it now redirects to FTP") from None
            yield from curl.chunks(left.target, self._visit.login_for(left.target))

    def _get(self, address: Address) -> Iterator[bytes]:
        headers = {}
        if self._done and self._ranges:
            headers["Range"] = f"bytes={self._done}-"
            if self._origin.validator:
                headers["If-Range"] = self._origin.validator[1]
        with self._visit.request("GET", address, headers) as (reply, body):
            misplaced = reply.status == 206 and reply.start not in (0, self._done)
            if headers and (misplaced or reply.status == 416):
                self._ranges = False
                raise TransientError(f"{self._visit.label}: the server cannot resume")
            if misplaced or reply.status not in (200, 203, 204, 206):
                raise self._visit.refusal(reply)
            self._check(reply, handed_on := self._is_handed_on(address, reply))
            self._unconfirmed |= handed_on
            size = self._origin.size if reply.size is None and not reply.chunked else reply.size
            if self._origin.validator and self._origin.size is not None:
                size = self._origin.size
            for chunk in body if reply.start else self._after_what_is_done(body):
                self._done += len(chunk)
                if self._origin.validator and size is not None and self._done > size:
                    raise self._changed(f"it is now longer than {size} bytes")
                self._fingerprint.update(chunk)
                yield chunk
        if size is not None and self._done < size:
            raise TransientError(f"{self._visit.label}: got only {self._done} of {size} bytes")
        if self._origin.validator:
            self._check_again(address if handed_on else reply.address)

    def _is_handed_on(self, address: Address, reply: Reply) -> bool:
        """dCache and others answer HEAD themselves, but send a GET on to where the bytes lie."""
        if not (self._origin.validator and self._probed and self._origin.size):
            return False
        redirected = address.resource == self._probed.resource != reply.address.resource
        return redirected and reply.size == self._origin.size

    def _check(self, reply: Reply, handed_on: bool) -> None:
        """Servers may ignore conditions, so the reply itself must show that it is what we named."""
        origin = self._origin
        if origin.digest and self._probed:
            claimed = reply.digests.get(origin.digest.basis)
            if claimed not in (None, origin.digest.hex):
                raise self._changed(f"its {origin.digest.basis} is now {claimed}")
            self.may_have_changed = claimed is None
        if not origin.validator or handed_on:
            return
        if not self._probed or reply.address.resource != self._probed.resource:
            raise self._changed("it now leads to another address")
        header, value = origin.validator
        if reply.headers.get(header) != value:
            raise self._changed(f"its {header} is no longer {value}")
        if origin.size is not None and reply.size not in (None, origin.size):
            raise self._changed(f"it now has {reply.size} bytes, not {origin.size}")
        if origin.size is None and reply.size is None and not reply.chunked:
            raise self._changed("the server no longer says where it ends")

    def _check_again(self, address: Address) -> None:
        """A file that is overwritten in place while it is sent arrives torn, under its old tag."""
        assert self._origin.validator
        header, value = self._origin.validator
        reply = look_again(self._visit, address)
        now = None
        if reply and reply.address.resource == address.resource:
            now = reply.headers.get(header)
        if now is None and self._unconfirmed:
            raise self._changed("it now leads to another address")
        if now not in (None, value):
            raise self._changed(f"its {header} moved during the download")

    def _after_what_is_done(self, body: Iterator[bytes]) -> Iterator[bytes]:
        """The rest of a body that starts over, provided that it starts as before."""
        left, again, rest = self._done, xxhash.xxh3_128(), b""
        while left and (chunk := next(body, b"")):
            again.update(chunk[:left])
            rest, left = chunk[left:], max(0, left - len(chunk))
        if left:
            raise TransientError(f"{self._visit.label}: the download broke off")
        if again.digest() != self._fingerprint.digest():
            raise self._changed("it differs from one request to the next")
        if rest:
            yield rest
        yield from body

    def _changed(self, how: str) -> ChangedError:
        return ChangedError(f"{self._visit.label}: changed since it was named: {how}")
