"""The daemon itself. Run as a module, it detaches and reports on standard output."""

import fcntl
import json
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from vinecache.errors import VinecacheError, one_line
from vinecache.naming.channel import Channel
from vinecache.naming.local import is_own, runtime_dir
from vinecache.naming.watcher import LocalNaming
from vinecache.service.daemon import AlreadyRunning, Info, Options, control_path, host_file
from vinecache.service.ledger import Ledger
from vinecache.service.listening import LOOPBACK, listen, new_ticket
from vinecache.service.server import serve
from vinecache.service.state import State
from vinecache.service.wire import Ticket

_EVERYWHERE = ("0.0.0.0", "::")
_TEND_SECONDS = 60

log = logging.getLogger("vinecache")


def run(cache_dir: str, options: Options, on_ready: Callable[[Info], object]) -> None:
    """Serve until SIGTERM, SIGINT or `vinecache stop`."""
    with ExitStack() as stack:
        stack.enter_context(_only_daemon(cache_dir))
        port, status_port = options.port, options.status_port
        listener = stack.enter_context(listen(options.host, (port, port)))
        viewers = stack.enter_context(listen(options.status_host, (status_port, status_port)))
        ticket = new_ticket(_public_host(listener), listener, options.tls)
        info = Info(
            os.getpid(),
            _url("https" if options.tls else "http", listener),
            _url("http", viewers),
            stack.enter_context(_ticket_file(cache_dir, ticket)),
        )
        naming = LocalNaming(cache_dir)
        naming.start()
        stack.callback(naming.stop)
        state = State(ticket.token, Ledger(None))

        def ready() -> None:
            stack.enter_context(_owners_socket(control_path(cache_dir), state, info))
            on_ready(info)

        signals = [signal.SIGTERM, signal.SIGINT]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As under nohup.
            signals.append(signal.SIGHUP)
        serve(state, listener, viewers, options.tls, signals, ready)


@contextmanager
def _only_daemon(cache_dir: str) -> Iterator[None]:
    # A lock on the folder itself, which lasts as long as the sockets in it.
    descriptor = os.open(runtime_dir(cache_dir), os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlreadyRunning(cache_dir) from None
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _ticket_file(cache_dir: str, ticket: Ticket) -> Iterator[str]:
    path, draft = host_file(cache_dir, "ticket"), host_file(cache_dir, "draft")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as stream:
        stream.write(ticket.encode())
    os.rename(draft, path)
    try:
        yield path
    finally:
        with suppress(OSError), open(path, "rb") as stream:
            if stream.read() == ticket.encode():
                os.unlink(path)


@contextmanager
def _owners_socket(path: str, state: State, info: Info) -> Iterator[None]:
    def stop() -> None:
        os.kill(os.getpid(), signal.SIGTERM)

    def accept() -> None:
        while listener.fileno() >= 0:
            try:
                connection, _ = listener.accept()
            except OSError:
                tend()
                continue
            if not is_own(connection):
                connection.close()
                continue
            questions = {"info": lambda: tuple(info), "stop": stop}
            arguments = (Channel(connection),)
            threading.Thread(None, state.obey, None, arguments, questions, daemon=True).start()

    def tend() -> None:
        """Keep cleaners of /tmp away from the sockets. Without them, nobody could stop us."""
        time.sleep(0.1)
        with suppress(FileNotFoundError):
            for entry in os.scandir(os.path.dirname(path)):
                os.utime(entry)
        if listener.fileno() >= 0 and not os.path.exists(path):
            log.warning("stopping, as %s was removed", path)
            stop()

    with suppress(FileNotFoundError):
        os.unlink(path)
    with closing(socket.socket(socket.AF_UNIX)) as listener:
        listener.bind(path)
        listener.listen(socket.SOMAXCONN)
        listener.settimeout(_TEND_SECONDS)
        threading.Thread(target=accept, daemon=True).start()
        yield
    with suppress(FileNotFoundError):
        os.unlink(path)


def _public_host(listener: socket.socket) -> str:
    address: str = listener.getsockname()[0]
    if address not in _EVERYWHERE:
        return address
    name = os.uname().nodename
    try:
        socket.getaddrinfo(name, None)
    except OSError:
        log.warning("this host's name %s does not resolve: give --host an address", name)
        return LOOPBACK
    return name


def _url(scheme: str, listener: socket.socket) -> str:
    address, port, *_ = listener.getsockname()
    return f"{scheme}://{f'[{address}]' if ':' in address else address}:{port}/"


def main() -> None:
    def report(*message: object) -> None:
        with suppress(BrokenPipeError):
            os.write(1, json.dumps(message).encode())
        os.dup2(2, 1)

    cache_dir, options = json.load(sys.stdin)
    if os.fork():  # Nobody has to wait for us.
        os._exit(0)
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    try:
        run(cache_dir, Options(*options), lambda info: report("serving", info))
    except AlreadyRunning:
        report("taken")
    except (VinecacheError, OSError) as error:
        report("failed", one_line(error))


if __name__ == "__main__":
    main()
