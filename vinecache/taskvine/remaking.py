"""Temp files of reused results. They are made only when something needs their bytes."""

from functools import partial
from typing import TYPE_CHECKING

from vinecache.errors import VinecacheError
from vinecache.taskvine.file import Production, TempFile
from vinecache.taskvine.job import Job
from vinecache.taskvine.sources import Source
from vinecache.taskvine.task import Task

if TYPE_CHECKING:
    from vinecache.taskvine.dispatcher import Dispatcher


def unmade_temp(sources: tuple[Source, ...]) -> Production | None:
    for source in sources:
        made = source.production
        if made and made.native is None and not (made.data is not None and source.file.internal):
            return made
        if found := unmade_temp(source.parts):
            return found
    return None


def remake(dispatcher: "Dispatcher", production: Production) -> Job:
    """Run the producer of a temp whose result was reused, now that its bytes are needed."""
    recorded = production.producer
    if recorded is None or dispatcher.memoizer is None:
        raise VinecacheError("temp file: it was undeclared")
    if recorded.remade_by is None or recorded.remade_by.finished:
        job = recorded.remade_by = Job(Task(recorded.plan.command), recorded.plan)
        dispatcher.memoizer.note_remake(recorded)
        job.remakes, job.facts, job.own_mounts = recorded, recorded.facts, recorded.own_mounts
        job.needs_library, job.on_end = recorded.needs_library, partial(_remade, dispatcher)
        dispatcher.depot.count_users(job.plan.inputs, 1)
        dispatcher.requeue(job)
    return recorded.remade_by


def fetch_temp(dispatcher: "Dispatcher", file: TempFile) -> bytes | None:
    made = file.production
    if made is None or made.packed or file.undeclared:
        return None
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
    if not (job.task.successful() and job.complete):
        status = job.task.std_output or f"{job.task.result}, exit status {job.task.exit_code}"
        assert dispatcher.memoizer and job.remakes and job.remakes.key
        dispatcher.memoizer.memo.results.forget([job.remakes.key])  # The next run starts from it.
        for waiter in job.waiters:
            dispatcher.fail(waiter, f"temp file: its producer had to run again: {status.strip()}")
