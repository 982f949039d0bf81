"""What the cache has done for one manager."""

from typing import NamedTuple


class CacheStats(NamedTuple):
    bytes_hashed: int = 0  # Read on the manager's host in order to name them.
    bytes_served: int = 0  # Pulled by workers from the service.
    bytes_pushed: int = 0  # Sent over TaskVine's own connections.
    bytes_from_origins: int = 0  # Downloaded from URLs by our workers.
    bytes_saved: int = 0  # Of named inputs, what did not have to move at all.
    task_hits: int = 0
    task_misses: int = 0
    seconds_saved: float = 0.0  # What the hits took when they ran.

    @property
    def bytes_moved(self) -> int:
        return self.bytes_served + self.bytes_pushed + self.bytes_from_origins

    def summary(self) -> str:
        line = (
            f"{_size(self.bytes_hashed)} hashed, {_size(self.bytes_moved)} moved, "
            f"{_size(self.bytes_saved)} saved"
        )
        if tasks := self.task_hits + self.task_misses:
            line += f"; {self.task_hits} of {tasks} tasks reused, saving {self.seconds_saved:.1f} s"
        return line


def _size(count: int) -> str:
    from vinecache.store.sizes import format_size

    return format_size(count)
