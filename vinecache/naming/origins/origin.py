"""A URL with its name, and with all that a node needs to fetch just that content."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename, Unnameable
from vinecache.naming.origins.address import Address, redacted

__all__ = ["Origin", "local_path", "redacted"]


def local_path(url: str) -> str | None:
    """The path of a file:// URL; None for any other."""
    return Address.parse(url).local_path


class Origin(NamedTuple):
    """It holds credentials, so it travels only where a token may. `repr()` hides them."""

    url: str  # As it was asked for.
    name: Cachename | Unnameable
    location: str | None = None  # What answered the probe, after redirects. None: never probed.
    size: int | None = None
    etag: str | None = None
    modified: str | None = None
    logins: Mapping[str, str] = {}  # By site: those that the probe used, and so a node must.

    @property
    def validator(self) -> tuple[str, str] | None:
        """The header that the name rests on, and its value."""
        basis = self.name.basis if isinstance(self.name, Cachename) else None
        if basis == "etag":
            return "etag", self.etag or ""
        if basis == "modified":
            return "last-modified", self.modified or ""
        return None

    @property
    def digest(self) -> Cachename | None:
        """The name, if the bytes alone can be checked against it."""
        return self.name if isinstance(self.name, Cachename) and not self.validator else None

    def to_dict(self) -> dict[str, Any]:
        name = {"reason": self.name.reason} if isinstance(self.name, Unnameable) else str(self.name)
        return {"version": 1, **self._asdict(), "name": name, "logins": dict(self.logins)}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Origin":
        try:
            if fields["version"] == 1:
                given = fields["name"]
                name = (
                    Cachename.parse(given)
                    if isinstance(given, str)
                    else Unnameable(given["reason"])
                )
                return cls(**{field: fields[field] for field in cls._fields})._replace(name=name)
        except (KeyError, TypeError):
            pass
        raise VinecacheError("not a URL record of this version of vinecache")

    def __repr__(self) -> str:
        return f"Origin({redacted(self.url)!r}, {self.name})"
