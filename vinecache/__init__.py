"""A content-addressed workflow cache for TaskVine."""

from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename, Unnameable

__version__ = "0.1.0"
__all__ = ["Cachename", "Unnameable", "VinecacheError"]
