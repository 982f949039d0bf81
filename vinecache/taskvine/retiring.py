"""Taking a library away from TaskVine, so that no call can reach it any more.

Up to 7.16, TaskVine's own removal loses the calls of an instance that it kills, spares an instance
whose slots are all taken, and while there is no worker does nothing.
"""

from typing import TYPE_CHECKING

from vinecache.taskvine.job import Job
from vinecache.taskvine.libraries import Library
from vinecache.taskvine.plan import Plan

if TYPE_CHECKING:
    from vinecache.taskvine.dispatcher import Dispatcher


def retire(dispatcher: "Dispatcher", library: Library) -> None:
    """Its calls are named again, with whatever library then has its name."""
    library.retired = True
    if library.deliveries is not None:
        for job in list(dispatcher.released.values()):
            if job.library is library and not job.cancelled:
                dispatcher.withdraw(job)
                dispatcher.requeue(job)
        dispatcher.assembler.uninstall(library)


def reload(dispatcher: "Dispatcher", library: Library) -> None:
    """Have its inputs named and delivered anew."""
    if not library.retired:
        retire(dispatcher, library)
        dispatcher.libraries[library.name] = Library(library.name, library.task, library.push_only)


def blocker_of(dispatcher: "Dispatcher", library: Library) -> Job | None:
    """While TaskVine holds on to an earlier library of its name: a job that awaits a worker."""
    if library.deliveries is not None or dispatcher.assembler.remove_template(library.name):
        return None
    if library.blocker is None or library.blocker.finished:
        library.blocker = dispatcher.run_own(Plan("true"), (), lambda _: None)
    return library.blocker
