"""The hook: passes its arguments to the launcher, prints the answer, and exits with its status.

It runs under `python -IS` for every transfer, so it imports only what is built in.
"""

import _socket
import posix
import select
import sys

SOCKET = "socket"
_ATTEMPTS = 3  # The process that serves a request may be killed.


def ask(request: bytes) -> bytes:
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        connection.connect(SOCKET)
        connection.send(request)
        waiting = select.poll()
        waiting.register(connection, select.POLLIN)
        # TaskVine cancels a transfer by killing the reader of our output, and nothing else.
        waiting.register(1, 0)
        if any(descriptor == 1 for descriptor, _ in waiting.poll()):
            sys.exit(1)
        return connection.recv(1 << 16)
    except ConnectionResetError:
        return b""
    finally:
        connection.close()


def main() -> int:
    run, *arguments = sys.argv[1:]
    reply = b"\x01the launcher gave no answer"
    try:
        words = [posix.getcwd(), *arguments]
        request = "\0".join(words).encode(sys.getfilesystemencoding(), "surrogateescape")
        posix.chdir(run)  # A socket's address is too short for some paths.
        reply = next(filter(None, (ask(request) for _ in range(_ATTEMPTS))), reply)
    except OSError as error:
        reply = f"\x01cannot reach the launcher: {error.strerror}".encode()
    if reply[1:]:
        try:
            posix.write(1, b"vinecache-worker: %b\n" % reply[1:])
        except OSError:  # The reader has gone, as when its worker was killed.
            return reply[0]
    return reply[0]


if __name__ == "__main__":
    posix._exit(main())
