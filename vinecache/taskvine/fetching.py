"""Bringing back what only workers hold. A task may have written to their copy."""

from ndcctools.taskvine import cvine

from vinecache.naming.algorithms import digest_of
from vinecache.service.orders import FINGERPRINT
from vinecache.service.wire import Level
from vinecache.taskvine.dispatcher import Dispatcher
from vinecache.taskvine.file import BufferFile, File, Production, TempFile
from vinecache.taskvine.job import Job
from vinecache.taskvine.plan import Plan, mount
from vinecache.taskvine.remaking import notice_loss, remake
from vinecache.taskvine.task import Task


def fetch_cached(dispatcher: Dispatcher, file: File) -> bytes | None:
    """A URL's or minitask's content comes through a task, so that it is guarded."""
    native = dispatcher.depot.on_workers(file)
    if native is None or native.replicas(dispatcher.address) == 0:
        return None
    plan, copy = Plan("test -f in && mv in out"), BufferFile(None, Level.TASK, shareable=False)
    # Where it is held: another worker would make it anew. If none holds it, the task ends.
    plan.inputs = [mount(file, "in", cvine.VINE_FIXED_LOCATION)]
    plan.outputs = [mount(copy, "out")]
    job = Job(Task._of_the_manager(plan), plan)
    job.on_end = lambda _: dispatcher.depot.count_users(plan.inputs, -1)
    dispatcher.depot.count_users(plan.inputs, 1)
    dispatcher.requeue(job)
    _see_through(dispatcher, job)
    return copy.data if job.task.successful() else None


def _see_through(dispatcher: Dispatcher, job: Job) -> None:
    while not job.finished:
        dispatcher.turn(1)


def fetch_temp(dispatcher: Dispatcher, file: TempFile) -> bytes | None:
    made = file.production
    if made is None or made.packed or file.undeclared:
        return None
    notice_loss(made, dispatcher.address)
    if made.data is None and made.native:
        _fetch(dispatcher, made)
    if made.data is None and made.native is None:
        _see_through(dispatcher, remake(dispatcher, made))
        _fetch(dispatcher, made)
    return made.data


def _fetch(dispatcher: Dispatcher, made: Production) -> None:
    data = made.native.fetch(dispatcher.address) if made.native and not made.packed else None
    if data is None:
        return
    if made.fingerprint and digest_of(FINGERPRINT, data).hex() != made.fingerprint.digest:
        made.native = None  # A task has written to it.
        return
    made.data = data
    if dispatcher.memoizer:
        dispatcher.memoizer.record_fetched(made)
