"""Temp files that no worker holds: lost, pruned, or never made as their producer was a hit."""

from functools import partial
from typing import TYPE_CHECKING

from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename
from vinecache.taskvine.file import Production, TempFile
from vinecache.taskvine.job import Job
from vinecache.taskvine.sources import Source
from vinecache.taskvine.task import Task

if TYPE_CHECKING:
    from vinecache.taskvine.dispatcher import Dispatcher


def absent_temp(sources: tuple[Source, ...], manager: int) -> Production | None:
    for source in sources:
        if made := source.production:
            _notice_loss(made, manager)
            if made.native is None and not (made.data is not None and source.file.internal):
                return made
        elif source.parts and (made := absent_temp(source.parts, manager)):
            return made
    return None


def _notice_loss(made: Production, manager: int) -> None:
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
        job.remakes, job.own_mounts = recorded, recorded.own_mounts
        job.needs_library, job.on_end = recorded.needs_library, partial(_remade, dispatcher)
        if dispatcher.memoizer and isinstance(production.name, Cachename):
            dispatcher.memoizer.note_remake(recorded)
            job.facts = recorded.facts
        dispatcher.depot.count_users(job.plan.inputs, 1)
        dispatcher.requeue(job)
    return recorded.remade_by


def fetch_temp(dispatcher: "Dispatcher", file: TempFile) -> bytes | None:
    made = file.production
    if made is None or made.packed or file.undeclared:
        return None
    _notice_loss(made, dispatcher.address)
    if made.data is None and made.native is None:
        again = remake(dispatcher, made)
        while not again.finished:
            dispatcher.turn(1)
    if made.data is None and made.native and not made.packed:
        made.data = made.native.fetch(dispatcher.address)
        if dispatcher.memoizer and made.data is not None:
            dispatcher.memoizer.record_fetched(made)
    return made.data


def _remade(dispatcher: "Dispatcher", job: Job) -> None:
    dispatcher.depot.count_users(job.plan.inputs, -1)
    assert job.remakes is not None
    job.remakes.remade_by = None
    if not (job.task.successful() and job.complete):
        status = job.task.std_output or f"{job.task.result}, exit status {job.task.exit_code}"
        if dispatcher.memoizer and job.remakes.key:  # So the next run starts from the producer.
            dispatcher.memoizer.memo.results.forget([job.remakes.key])
        for waiter in job.waiters:
            dispatcher.fail(waiter, f"temp file: its producer had to run again: {status.strip()}")
