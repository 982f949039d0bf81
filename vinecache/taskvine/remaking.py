"""Temp files that no worker holds: lost, pruned, or never made as their producer was a hit."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from vinecache.errors import VinecacheError
from vinecache.naming.namer import Namer
from vinecache.naming.names import Cachename
from vinecache.service.wire import Level
from vinecache.taskvine.file import BufferFile, Production
from vinecache.taskvine.job import Job
from vinecache.taskvine.libraries import Library
from vinecache.taskvine.sources import RESEND_BYTES, Resolver, Source
from vinecache.taskvine.task import Task

if TYPE_CHECKING:
    from vinecache.taskvine.dispatcher import Dispatcher

MAX_COPIED_BYTES = 64 << 20


class InputCopies:
    """A reused producer may have to run after all, when the program has rewritten its inputs."""

    def __init__(self, namer: Namer) -> None:
        self._namer = namer
        self._copies: dict[str, bytes] = {}
        self._room = MAX_COPIED_BYTES

    def added_to(self, sources: tuple[Source, ...]) -> tuple[Source, ...]:
        return tuple([self._with_copy(one) if one.signature else one for one in sources])

    def _with_copy(self, source: Source) -> Source:
        if not isinstance(source.name, Cachename):
            return source
        digest = source.name.hex
        if digest not in self._copies and source.size <= min(RESEND_BYTES, self._room):
            with suppress(OSError), open(source.path, "rb") as stream:
                data = stream.read(source.size + 1)
                if self._namer.buffer(data).hex == digest:
                    self._copies[digest] = data
                    self._room -= source.size
        return source._replace(data=self._copies.get(digest))


def as_before(before: Source, resolver: Resolver, keep: bool) -> Source:
    """An input with the content that it had for the producer. Any other would make another temp."""
    file, named = before.file, before.name is not None
    if before.production:
        return before
    try:
        now = resolver.source(file, named, keep)
        if _same(before, now):
            return now
        raise VinecacheError(f"its input {file.label} has changed since")
    except (OSError, VinecacheError):
        if before.data is None:
            raise
    copy = BufferFile(before.data, Level.TASK, file.shareable)
    copy.set_mode(0o700 if before.executable else 0o600)
    return resolver.source(copy, True, keep)


def same_library(before: Library | None, now: Library | None) -> bool:
    if before is now or not (before and now):
        return before is now
    old, new = (
        (plan.command, plan.environment, [(mount.name, mount.flags) for mount in plan.inputs])
        for plan in (before.plan, now.plan)
    )
    return old == new and all(map(_same, before.sources or (), now.sources or ()))


def _same(before: Source, now: Source) -> bool:
    if isinstance(before.name, Cachename) and isinstance(now.name, Cachename):
        return before.name == now.name
    alike = (before.signature, before.data) == (now.signature, now.data)
    alike &= before.production is now.production and before.tree is now.tree
    return alike and all(map(_same, before.parts, now.parts))


def absent_temp(sources: tuple[Source, ...], manager: int) -> Production | None:
    for source in sources:
        if made := source.production:
            notice_loss(made, manager)
            if made.native is None and not (made.data is not None and source.file.internal):
                return made
        elif source.parts and (made := absent_temp(source.parts, manager)):
            return made
    return None


def notice_loss(made: Production, manager: int) -> None:
    if made.native and made.native.is_lost(manager):
        made.native.undeclare(manager)
        made.native = None


def remake(dispatcher: "Dispatcher", production: Production) -> Job:
    """Run the temp's producer again, for its temps alone."""
    recorded = production.producer
    if recorded is None:
        raise VinecacheError("temp file: it was undeclared")
    if recorded.remade_by is None:
        job = recorded.remade_by = Job(Task(recorded.plan.command), recorded.plan)
        job.remakes, job.own_mounts, job.label = recorded, recorded.own_mounts, recorded.label
        job.needs_library, job.on_end = recorded.needs_library, partial(_remade, dispatcher)
        if dispatcher.memoizer and isinstance(production.name, Cachename):
            dispatcher.memoizer.note_remake(recorded)
            job.facts = recorded.facts
        dispatcher.depot.count_users(job.plan.inputs, 1)
        dispatcher.requeue(job)
    return recorded.remade_by


def _remade(dispatcher: "Dispatcher", job: Job) -> None:
    dispatcher.depot.count_users(job.plan.inputs, -1)
    assert job.remakes is not None
    job.remakes.remade_by = None
    if not (job.task.successful() and job.complete):
        status = job.task.std_output or f"{job.task.result}, exit status {job.task.exit_code}"
        if dispatcher.memoizer and job.remakes.key:  # So the next run starts from the producer.
            dispatcher.memoizer.memo.results.forget([job.remakes.key])
        for waiter in job.waiters:
            dispatcher.fail(waiter, f"temp file: {job} had to run again for it: {status.strip()}")
