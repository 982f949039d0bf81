"""The two stores of a host."""

import os

from vinecache import settings
from vinecache.errors import VinecacheError
from vinecache.store.sizes import parse_size
from vinecache.store.store import Store

DEFAULT_NODE_SIZE = "20%"


def node_store() -> Store:
    """The store that this user's workers share."""
    folder = settings.node_dir()
    try:
        limit = parse_size(os.environ.get("VINECACHE_NODE_SIZE") or DEFAULT_NODE_SIZE, folder)
    except VinecacheError as error:
        raise VinecacheError(f"VINECACHE_NODE_SIZE: {error}") from None
    if os.path.isdir(folder):
        settings.private_dir(folder)
    return Store(os.path.join(folder, "store"), limit)
