"""The guard's process. It lasts for one workflow."""

import contextlib
import os
import signal
import threading
import time

from vinecache.service.orders import Orders
from vinecache_worker import processes
from vinecache_worker.courier import Courier
from vinecache_worker.guard import leases
from vinecache_worker.guard.desk import Desk, Request
from vinecache_worker.guard.keeper import STOP
from vinecache_worker.guard.relay import Relay
from vinecache_worker.guard.warden import Warden
from vinecache_worker.workspace import Workspace

_SWEEP_SECONDS = 1.0
_LAST_LOOK_SECONDS = 3  # The worker waits. What is not cleared by then loses its seal.


def serve(desk: Desk, workspace: Workspace, courier: Courier, worker: int) -> None:
    leases.listen()
    desk.move_in()
    warden = Warden(workspace, courier)
    listener = threading.Thread(target=_listen, args=(desk, warden, worker))
    listener.start()
    pause = _SWEEP_SECONDS
    while listener.is_alive() and not signal.sigtimedwait({STOP}, pause):
        start = time.thread_time()
        warden.sweep()
        desk.free_stale_slots()
        pause = max(_SWEEP_SECONDS, 100 * (time.thread_time() - start))
    last_look = threading.Thread(target=warden.take_last_look)
    last_look.start()
    last_look.join(_LAST_LOOK_SECONDS)


def _listen(desk: Desk, warden: Warden, worker: int) -> None:
    try:
        for request in desk.requests():
            threading.Thread(target=_handle, args=(request, warden, worker)).start()
    except OSError as error:
        processes.complain(error)


def _handle(request: Request, warden: Warden, worker: int) -> None:
    spoiled = None
    try:
        with contextlib.suppress(OSError, KeyError, ValueError):
            spoiled = _check(request, warden, worker)
    finally:
        request.answer(spoiled)


def _check(request: Request, warden: Warden, worker: int) -> list[str] | None:
    sandbox, orders = request.sandbox, Orders.parse(request.orders)
    match request.words:
        case ["start"] if request.orders:
            return warden.start(sandbox, orders)
        case ["since", guard] if request.orders and (
            guard == str(os.getpid()) or not orders.inputs
        ):
            return warden.enter(sandbox, orders) or warden.end(sandbox)
        case ["expect", entry]:
            warden.expect(entry)
        case ["end"]:
            return warden.end(sandbox)
        case ["library", calls, results]:
            warden.start(sandbox, orders)  # Only its calls can tell the manager of damage.
            Relay(warden, sandbox, worker).start(calls, results)
            return []
    return None
