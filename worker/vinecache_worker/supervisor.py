"""One worker's life: prepare, run vine_worker and answer its hook, clean up."""

import contextlib
import importlib
import mmap
import os
import selectors
import signal
import time
from functools import partial

from vinecache.errors import VinecacheError
from vinecache.service.wire import FEATURE, HOOK_VARIABLE, Level, Ticket
from vinecache.store.scratch import remove
from vinecache.store.sizes import nearest_existing
from vinecache_worker import processes, stragglers
from vinecache_worker.arguments import Invocation
from vinecache_worker.courier import Courier
from vinecache_worker.guard.keeper import Keeper
from vinecache_worker.guard.suspects import Suspects
from vinecache_worker.hook_server import Answer, HookServer
from vinecache_worker.manager_host import manager_host
from vinecache_worker.node import Run, clear_abandoned_runs
from vinecache_worker.seeding import MIB, Seeds
from vinecache_worker.workspace import Workspace

_TICK_SECONDS = 0.2  # vine_worker rests for a second between two managers.
_GRACE_SECONDS = 10  # For vine_worker to stop, once the launcher was killed.
_REFRESH_SECONDS = 3600


def supervise(invocation: Invocation) -> int:
    """Gives vine_worker's wait status."""
    processes.adopt_orphans()
    binary = invocation.find_binary()
    workspace = Workspace.choose(invocation.workspace)
    run = Run(workspace, invocation.keep_workspace)
    store = run.stores[Level.FOREVER]
    # vine_worker quits if less than --disk is free, which may be the store's doing.
    shares_disk = _device(store.root) == _device(workspace.path)
    store.space.free_up((invocation.disk or 0) * MIB if shares_disk else 0)
    with contextlib.ExitStack() as stack:
        stack.callback(run.remove)
        run.create()
        workspace.claim()
        stack.callback(workspace.release, invocation.keep_workspace)
        stack.callback(store.folders.sweep_abandoned)
        stack.callback(store.space.trim)
        for level in (Level.FOREVER, Level.WORKER):
            for folder in (workspace.cache, workspace.transfer):
                stack.enter_context(run.stores[level].folders.used_by(folder))
        Suspects().condemn_abandoned()
        seeds = Seeds(run, invocation.disk)
        stack.callback(seeds.take_back)
        stack.callback(Suspects().condemn_abandoned)
        stack.callback(processes.kill_descendants)
        command = _command(binary, invocation, workspace, seeds.sow_first(invocation.disk))
        return Supervisor(run, seeds, command).serve()


def _device(path: str) -> int:
    return os.stat(nearest_existing(path)).st_dev


def _command(
    binary: str, invocation: Invocation, workspace: Workspace, disk: int | None
) -> list[str]:
    # vine_worker always keeps its workspace, so that trees can be taken back before it goes.
    ours = ["--feature", FEATURE, "--workspace", workspace.path, "--keep-workspace"]
    if disk:
        ours += ["--disk", str(disk)]
    with open(binary, "rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as code:
        # It gives up on a minitask that finds all its transfer slots taken, so we do the queueing.
        if code.find(b"max-transfer-procs") >= 0:
            ours += ["--max-transfer-procs", "256"]
    return [binary, *ours, *invocation.passed_on]


def _environment(run: Run) -> dict[bytes, bytes]:
    # Not os.environ, to which Python may have added a locale.
    with open("/proc/self/environ", "rb") as stream:
        pairs = (item.partition(b"=") for item in stream.read().split(b"\0"))
    environment = {name: value for name, _, value in pairs if name}
    environment.pop(b"DISK", None)  # It has become --disk, and vine_worker hides it from tasks.
    environment[b"PATH"] = os.fsencode(os.pathsep.join([run.bin, *os.get_exec_path()]))
    environment[HOOK_VARIABLE.encode()] = os.fsencode(run.hook)
    return environment


class Supervisor:
    """Single-threaded, so that it can fork safely."""

    def __init__(self, run: Run, seeds: Seeds, command: list[str]) -> None:
        self._run, self._seeds = run, seeds
        self._launcher = os.getppid()
        self._selector = selectors.PollSelector()
        self._hook = HookServer(run.path, self._selector, self._prepare)
        self._courier = Courier(run, self._host)
        self._guard = Keeper(self._serve_tasks)
        self._hosts: dict[str, str] = {}
        # vine_worker makes transfer/ when it connects, and removes it when the manager has gone.
        self._transfer: int | None = None
        self._distrust_at: float | None = None
        self._refreshed = time.monotonic()
        become_worker = partial(processes.execute, command, _environment(run))
        self._worker = processes.fork(become_worker, orphaned=signal.SIGTERM)

    def serve(self) -> int:
        importlib.import_module("vinecache.service.fetch")  # Once, for all children.
        stopped, stop = os.pipe()
        adopter = processes.fork(partial(self._adopt, stopped))
        janitor = processes.fork(clear_abandoned_runs)
        self._listen_for_signals()
        status = self._loop()
        self._run.workspace.show_stopping()
        self._hook.cancel_all()
        self._guard.stop()
        os.write(stop, b".")
        for child in (adopter, janitor):
            with contextlib.suppress(ChildProcessError):
                os.waitpid(child, 0)
        return status

    def _adopt(self, stopped: int) -> None:
        from vinecache_worker.adoption import Adopter

        Adopter(self._run, self._courier).run_until_told(stopped)

    def _serve_tasks(self) -> None:
        from vinecache_worker.guard.serving import serve

        self._hook.disown()
        serve(self._run.desk, self._run.workspace, self._courier, self._worker)

    def _listen_for_signals(self) -> None:
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

        def pass_on() -> None:
            for number in os.read(reader, 256):
                if number != signal.SIGCHLD:
                    os.kill(self._worker, number)
                    self._run.workspace.show_stopping()

        for number in (*processes.PASSED_ON, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        self._selector.register(reader, selectors.EVENT_READ, pass_on)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def _loop(self) -> int:
        deadline = float("inf")
        while True:
            ended = processes.reap()
            status = ended.get(self._worker)
            self._hook.ended(list(ended))
            if status is not None:
                return status
            self._guard.keep_running(list(ended))
            self._hook.start_waiting()  # Not earlier: it may signal the worker.
            ready = self._selector.select(_TICK_SECONDS)
            for key, _ in ready:
                key.data()
            self._follow_connection()
            # vine_worker can miss the end of a task for 5 s. With no manager, it is meant to sleep.
            if not ready and self._transfer is not None:
                stragglers.kill_awaited(self._worker, self._run.workspace.path)
                os.kill(self._worker, signal.SIGCHLD)
            now = time.monotonic()
            if os.getppid() != self._launcher:
                deadline = min(deadline, now + _GRACE_SECONDS)
            if now > deadline:
                os.kill(self._worker, signal.SIGKILL)
            if now > self._refreshed + _REFRESH_SECONDS:
                self._refreshed = now
                with contextlib.suppress(OSError):
                    self._run.refresh()

    def _follow_connection(self) -> None:
        workspace = self._run.workspace
        if self._transfer is not None and not _is_at(self._transfer, workspace.transfer):
            os.close(self._transfer)
            self._transfer = self._distrust_at = None
            self._end_workflow()
        if self._transfer is None:
            with contextlib.suppress(FileNotFoundError):
                self._transfer = os.open(workspace.transfer, os.O_PATH)
                self._distrust_at = time.monotonic() + _TICK_SECONDS
        elif self._distrust_at and time.monotonic() > self._distrust_at:
            # From now on tasks can damage seeds. If we miss the next pause, they are not reloaded.
            self._distrust_at = None
            for entry in workspace.entries():
                workspace.distrust(entry)

    def _end_workflow(self) -> None:
        self._hook.cancel_all()
        self._hosts.clear()
        with contextlib.suppress(OSError):
            processes.fork(partial(remove, self._run.empty_workflow_area()))
        os.kill(self._worker, signal.SIGSTOP)
        try:
            state = os.waitid(os.P_PID, self._worker, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            paused = state is not None and state.si_code == os.CLD_STOPPED
            if paused and not os.path.exists(self._run.workspace.transfer):
                with contextlib.suppress(OSError):
                    self._guard.stop()
                    self._seeds.take_back()
                    self._run.stores[Level.FOREVER].space.trim()
                    self._seeds.sow()
        finally:
            os.kill(self._worker, signal.SIGCONT)

    def _host(self, ticket: Ticket) -> str:
        if ticket.session not in self._hosts:
            self._hosts = {ticket.session: manager_host(self._worker, ticket)}
        return self._hosts[ticket.session]

    def _prepare(self, request: list[str]) -> Answer:
        """Whatever is done here is inherited by every later request."""
        self._follow_connection()
        folder, *arguments = request
        if arguments[:1] == ["deliver"] and "/url-" in "".join(arguments[1:2]):
            importlib.import_module("vinecache.naming.origins.download")
        with contextlib.suppress(VinecacheError, OSError):
            if not self._hosts and (ticket := self._run.workspace.ticket()) and not ticket.host:
                self._host(ticket)
        return partial(self._courier.answer, folder, arguments)


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
