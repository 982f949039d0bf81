"""When to ask an origin again."""

import random
import time

from vinecache.errors import TransientError

PAUSES = (0.1, 0.4, 1.2)  # Seconds, each stretched at random by up to half.
WINDOW = 3.0  # No retry starts later than this, so a request that timed out is not repeated.
MAX_RETRY_AFTER = 60  # Seconds in all. A server that asks for more is not asked again.

_jitter = random.SystemRandom()  # The user's seeded generator is not ours to advance.


class Busy(TransientError):
    """The server said when to come back."""

    def __init__(self, message: str, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


class Retries:
    """The patience that is left for one piece of work."""

    def __init__(self) -> None:
        self._pauses = iter(PAUSES)
        self._deadline = time.monotonic() + WINDOW
        self._asked = 0.0

    def wait(self, error: TransientError) -> None:
        """Sleep until the next attempt is due, or raise the error if there is to be none."""
        asked = error.seconds if isinstance(error, Busy) else 0
        self._asked += asked
        self._deadline += asked
        pause = next(self._pauses, None)
        if pause is None or self._asked > MAX_RETRY_AFTER:
            raise error
        pause = max(asked, pause * _jitter.uniform(1, 1.5))
        if time.monotonic() + pause > self._deadline:
            raise error
        time.sleep(pause)
