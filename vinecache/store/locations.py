"""The two stores of a host."""

import os
import stat

from vinecache import settings
from vinecache.errors import VinecacheError
from vinecache.store.sizes import parse_size
from vinecache.store.store import Store

DEFAULT_NODE_SIZE = "20%"


def is_shared(folder: str) -> bool:
    """Whether it is meant for all users, as /tmp is. To make it private would lock them out."""
    return os.path.isdir(folder) and bool(os.stat(folder).st_mode & stat.S_ISVTX)


def node_store() -> Store:
    """The store that this user's workers share."""
    folder = settings.node_dir()
    try:
        limit = parse_size(os.environ.get("VINECACHE_NODE_SIZE") or DEFAULT_NODE_SIZE, folder)
    except VinecacheError as error:
        raise VinecacheError(f"VINECACHE_NODE_SIZE: {error}") from None
    if is_shared(folder):
        raise VinecacheError(f"{folder}: is shared by all users; set VINECACHE_NODE_DIR inside it")
    if os.path.isdir(folder):
        settings.private_dir(folder)
    return Store(os.path.join(folder, "store"), limit)
