"""A manager's figures: for the user, the factory and the status page."""

import time
from typing import Any, NamedTuple

from vinecache.store.sizes import format_size
from vinecache.taskvine.lifecycle import Lifecycle
from vinecache.taskvine.locking import locked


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
            f"{format_size(self.bytes_hashed)} hashed, {format_size(self.bytes_moved)} moved, "
            f"{format_size(self.bytes_saved)} saved"
        )
        if tasks := self.task_hits + self.task_misses:
            line += f"; {self.task_hits} of {tasks} tasks reused, saving {self.seconds_saved:.1f} s"
        return line


class Reporting(Lifecycle):
    _tasks_left = 0
    _told_left = 0
    _next_report = 0.0
    _last_stats = CacheStats()

    def tasks_left_count(self, ntasks: int) -> None:
        self._tasks_left = self._told_left = ntasks
        super().tasks_left_count(ntasks)

    @property
    @locked  # Prometheus asks from a thread of its own.
    def stats(self) -> Any:
        """TaskVine's figures, with the task counts those of the user's tasks."""
        dispatcher, results = self._dispatcher, self._finished.results
        stats = dispatcher.stats()
        own_waiting = sum(1 for job in dispatcher.own if job.native and job.native.queued)
        stats.tasks_waiting += (
            dispatcher.held - own_waiting - sum(one.queued for one in dispatcher.withdrawn.values())
        )
        stats.tasks_submitted = self._submitted
        stats.tasks_cancelled = results["cancelled"]
        stats.tasks_done = results.total() - results["cancelled"]
        stats.tasks_failed = results.total() - results["success"]
        if hasattr(stats, "tasks_successful"):
            stats.tasks_successful = results["success"]
        return stats

    @locked
    def stats_category(self, category: str) -> Any:
        return self._dispatcher.stats(category)

    def _refresh_stats(self) -> None:
        """TaskVine 7.17 keeps figures for some seconds. Ours are read when they are asked for."""

    @property
    def cache_stats(self) -> CacheStats:
        if dispatcher := self._open:
            served = dispatcher.service.counters()
            memo = dispatcher.memoizer.memo if dispatcher.memoizer else None
            stats = CacheStats(
                bytes_hashed=self._namer.bytes_hashed + dispatcher.pusher.bytes_hashed,
                bytes_served=served.bytes_served,
                bytes_pushed=dispatcher.stats().bytes_sent,
                bytes_from_origins=served.bytes_from_origins,
                task_hits=memo.hits if memo else 0,
                task_misses=memo.misses if memo else 0,
                seconds_saved=memo.seconds_saved if memo else 0.0,
            )
            unmoved = dispatcher.depot.bytes_named - stats.bytes_moved
            self._last_stats = stats._replace(bytes_saved=max(unmoved, served.bytes_reused))
        return self._last_stats

    def _report(self) -> None:
        """Tell the factory, the notebook and the status page, twice a second."""
        now = time.monotonic()
        if now < self._next_report:
            return
        self._next_report = now + 0.5
        dispatcher = self._dispatcher
        if (left := self._tasks_left + dispatcher.held) != self._told_left:
            self._told_left = left
            super().tasks_left_count(left)
        self._update_status_display()
        if dispatcher.service.status_port is not None:
            stats = self.cache_stats
            misses = dispatcher.memoizer.memo.new_misses() if dispatcher.memoizer else []
            dispatcher.service.show(
                stats.task_hits,
                stats.task_misses,
                stats.seconds_saved,
                stats.bytes_hashed,
                stats.bytes_pushed,
                misses,
                bytes_saved=stats.bytes_saved,
            )
