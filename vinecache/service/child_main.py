"""The process behind a `ChildService`. Its standard input is the control socket."""

import gc
import os
import signal
import socket
import threading
import time
import traceback

from vinecache.naming.channel import Channel
from vinecache.service.ledger import Ledger
from vinecache.service.state import State


def _obey(state: State, channel: Channel) -> None:
    try:
        state.obey(channel)
    except Exception:
        traceback.print_exc()
    os._exit(0)


def _follow(parent: int) -> None:
    """A fork of the parent may hold the control socket open after the parent has died."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def main() -> None:
    gc.disable()  # Imports make many objects and no garbage.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel = Channel(socket.socket(fileno=0))
    parent, token, tls, ledger, listener, status = channel.receive()
    state = State(token, Ledger(ledger))
    threading.Thread(target=_obey, args=(state, channel), daemon=True).start()
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()

    # aiohttp loads every trusted authority at import, for a client that is never used here.
    os.environ["SSL_CERT_FILE"] = os.devnull
    from vinecache.service.server import serve

    gc.freeze()
    gc.enable()
    viewers = None if status is None else socket.socket(fileno=status)
    serve(state, socket.socket(fileno=listener), viewers, tls)


if __name__ == "__main__":
    main()
