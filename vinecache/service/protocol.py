"""What the service and its clients agree on. docs/protocol.md specifies it."""

import struct
from enum import IntEnum

from vinecache.errors import ChangedError, TransientError, VinecacheError

NODE_HEADER = "Vinecache-Node"
FOLDER_HEADER = "Vinecache-Folder"
MAX_BODY = 1 << 20
MAX_BATCH = 16384  # Digests in one request.
MAX_CAUSE = 1000  # Characters of a reported failure.
LARGE = 16 << 20  # From this size on, a file is resumable and its fan-out is limited.
MAX_PART = 1 << 20  # Of a listing.
FAILURE_KINDS = ("changed", "permanent", "transient", "crowded")

FRAME = struct.Struct(">BQ")


class Tag(IntEnum):
    """What a frame says about the digest that it answers."""

    DATA = 0  # The bytes follow.
    LARGE = 1  # Nothing follows: ask for this file by itself.
    CHANGED = 2  # The cause follows.
    PARTS = 3  # The digests of a listing's parts follow.


class Crowded(TransientError):
    """Enough nodes are fetching this from the service; a peer should supply it."""


class NotOffered(VinecacheError):
    """The service does not know the name."""


def failure_kind(error: BaseException) -> str:
    if isinstance(error, ChangedError):
        return "changed"
    if isinstance(error, Crowded):
        return "crowded"
    # An OSError is trouble on one node, such as a full disk.
    return "transient" if isinstance(error, TransientError | OSError) else "permanent"


def frame(tag: Tag, payload: bytes) -> bytes:
    return FRAME.pack(tag, len(payload)) + payload


def split_digests(data: bytes, size: int) -> list[bytes]:
    if len(data) % size:
        raise VinecacheError(f"expected digests of {size} bytes each")
    return [data[start : start + size] for start in range(0, len(data), size)]
