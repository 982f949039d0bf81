"""Leases in helper processes, since one process may hold only so many descriptors."""

import contextlib
import os
from collections.abc import Iterator

from vinecache.naming.processes import Helper, cores
from vinecache_worker.guard import leases

_FEW = 500  # Files. Without room for their leases, looking at each is cheaper than a process.
_WORTH_A_HELPER = 8000  # Files. They take as long to lease as a helper takes to start.


class Holder:
    """It keeps `leases.Files` in a helper, which leases them while its maker goes on."""

    def __init__(self, paths: list[str], executables: set[str] | None) -> None:
        questions, self._questions = os.pipe()
        among_them = executables and executables.intersection(paths)
        try:
            self._helper = Helper(hold, (paths, among_them, questions), (questions,), fork=False)
        finally:
            os.close(questions)
        self._answers = iter(self._helper)
        self._unwatched: dict[int, leases.Original] | None = None

    def unwatched(self) -> dict[int, leases.Original]:
        """Waits until it has its leases."""
        if self._unwatched is None:
            self._unwatched = next(self._answers, {})
        return self._unwatched

    def ask(self, thorough: bool) -> None:
        self.unwatched()
        with contextlib.suppress(BrokenPipeError):
            os.write(self._questions, bytes([thorough]))

    def answer(self) -> leases.Verdict:
        return next(self._answers, (False, 0))

    def close(self) -> None:
        os.close(self._questions)
        with self._helper:
            self.unwatched()
            next(self._answers, None)


def hold(paths: list[str], executables: set[str] | None, questions: int) -> Iterator[object]:
    leases.listen()
    files = leases.Files(paths, executables, sealed=True)
    yield files.unwatched()
    while question := os.read(questions, 1):
        yield files.look(thorough=any(question))
    files.close()


def look_at_all(parts: list[Holder | leases.Files], thorough: bool) -> leases.Verdict:
    """Each is asked, since each breaks the seals of what it finds changed. Helpers look at once."""
    for part in parts:
        if isinstance(part, Holder):
            part.ask(thorough)
    verdicts = [one.answer() if isinstance(one, Holder) else one.look(thorough) for one in parts]
    return all(sound for sound, _ in verdicts), sum(stirs for _, stirs in verdicts)


def hold_all(paths: list[str], executables: set[str] | None) -> list[Holder | leases.Files]:
    fits = len(paths) <= _WORTH_A_HELPER and leases.has_room_to_spare(len(paths))
    if fits or len(paths) <= min(_FEW, leases.capacity()):
        return [leases.Files(paths, executables, sealed=True)]
    at_once = max(cores() - 1, 1)  # The worker may be linking the same tree meanwhile.
    share = min(max(-(-len(paths) // at_once), _WORTH_A_HELPER), leases.capacity())
    holders: list[Holder | leases.Files] = []
    try:
        for start in range(0, len(paths), share):
            if len(holders) >= at_once:
                holders[-at_once].unwatched()
            holders.append(Holder(paths[start : start + share], executables))
    except OSError:
        for holder in holders:
            holder.close()
        raise
    return holders
