"""Pull or push? The first worker decides, by running a probe."""

import logging
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from vinecache.errors import TransientError
from vinecache.service.wire import MARKER
from vinecache.taskvine import scripts
from vinecache.taskvine.depot import needs_route
from vinecache.taskvine.job import Job
from vinecache.taskvine.native import NativeFile, hush_transfer_errors
from vinecache.taskvine.plan import Plan

if TYPE_CHECKING:
    from vinecache.taskvine.dispatcher import Dispatcher

log = logging.getLogger("vinecache")

_GRACE_SECONDS = 3  # A worker is counted before it has announced its marker.
_IDLE_STRANGERS = (
    "%d stock vine_worker(s) get no task with a pulled input: start them with vinecache-worker, "
    'or use Manager(delivery="push")'
)
_SLOW_STRANGERS = (
    "%d stock vine_worker(s) copy large shared inputs for each task: start them with "
    "vinecache-worker, or use Manager(copy_on_stock=False) if no task changes such an input"
)


class Route:
    def __init__(self, dispatcher: "Dispatcher", forced: str | None) -> None:
        self._dispatcher = dispatcher
        self.pull = forced == "pull"
        self._known = forced is not None
        self._probing = False
        hush_transfer_errors()
        self._next_look = 0.0
        self._strangers_since: float | None = None
        self._warned = False

    def ready(self, jobs: list[Job]) -> bool:
        """Whether these jobs can go. All wait for the probe, so that they keep their order."""
        if not (self._known or self._probing) and any(map(_needs_route, jobs)):
            self._probing = True
            dispatcher = self._dispatcher
            dispatcher.run_own(
                Plan(scripts.PROBE), (dispatcher.depot.puller.ticket,), self._conclude
            )
        return not self._probing

    def _conclude(self, probe: Job) -> None:
        task = probe.task
        self._probing, self._known = False, True
        self.pull = task.successful()
        if self.pull:
            log.info("inputs will be pulled: the first worker reaches the service")
        else:
            why = (task.std_output or task.result).strip().replace("\n", " ")
            log.info("inputs will be pushed: the first worker cannot pull them: %s", why)

    def look(self) -> None:
        now = time.monotonic()
        if now < self._next_look:
            return
        self._next_look = now + 0.5
        dispatcher = self._dispatcher
        if self.pull and not dispatcher.service.alive:
            log.warning("the vinecache service has died, so inputs will be pushed")
            self.pull = False
        if self.pull:
            with suppress(TransientError):
                dispatcher.depot.puller.limit_if_crowded()
        if self._warned or not (self.pull or dispatcher.depot.has_large_copies):
            return
        ours = NativeFile.on_workers(MARKER).replicas(dispatcher.address)
        strangers = 0 if ours is None else dispatcher.stats().workers_connected - ours
        self._strangers_since = (self._strangers_since or now) if strangers > 0 else None
        if self._strangers_since and now - self._strangers_since > _GRACE_SECONDS:
            self._warned = True
            log.warning(_IDLE_STRANGERS if self.pull else _SLOW_STRANGERS, strangers)


def _needs_route(job: Job) -> bool:
    of_library = (job.library.sources or ()) if job.library else ()
    own = (source for source in job.sources if job.remakes or not source.steady)
    return any(map(needs_route, (*own, *of_library)))
