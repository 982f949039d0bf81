"""Ctrl-C and its kin arrive as exceptions, but never in the middle of bookkeeping."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Interrupts:
    def __init__(self) -> None:
        self._holding = False
        self._waiting: int | None = None

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        """Handlers that the program set itself stay in place."""
        defaults = {
            signal.SIGINT: signal.default_int_handler,
            signal.SIGTERM: signal.SIG_DFL,
            signal.SIGHUP: signal.SIG_DFL,
        }
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number, default in defaults.items():
                    if signal.getsignal(number) == default:
                        stack.callback(signal.signal, number, signal.signal(number, self._handle))
            yield

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._holding = True
        try:
            yield
        finally:
            self._holding = False
        if self._waiting:
            number, self._waiting = self._waiting, None
            self._handle(number, None)

    def _handle(self, number: int, frame: object) -> None:
        if self._holding:
            self._waiting = number
        else:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
