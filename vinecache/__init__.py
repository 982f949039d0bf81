"""A content-addressed workflow cache for TaskVine."""

from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename, Unnameable

TYPE_CHECKING = False  # `typing` takes as long to import as Python does to start.
if TYPE_CHECKING:
    from vinecache.naming.documents import TaskDocument
    from vinecache.naming.namer import Namer
else:

    def __getattr__(name):
        # On first use: the worker's hook imports this package for every fetch, and needs neither.
        if name == "Namer":
            from vinecache.naming.namer import Namer as value
        elif name == "TaskDocument":
            from vinecache.naming.documents import TaskDocument as value
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value
        return value


__version__ = "0.1.0"
__all__ = ["Cachename", "Namer", "TaskDocument", "Unnameable", "VinecacheError"]
