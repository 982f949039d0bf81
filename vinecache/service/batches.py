"""The small files of a tree. Creating them costs more than moving them, so all cores help."""

from itertools import pairwise

from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename
from vinecache.naming.processes import can_fork, cores, spread
from vinecache.service.client import Remote
from vinecache.service.protocol import MAX_BATCH, Tag
from vinecache.service.receiving import frames, persist, with_second_opinion
from vinecache.store.incoming import Assembly

_SECONDS_A_FILE = 40e-6
_SECONDS_A_BYTE = 1e-9
_MOST_PROCESSES = 4  # More only contend for the service and the file system's locks.


class Batches:
    def __init__(self, tree: Cachename, assembly: Assembly, remote: Remote) -> None:
        self._tree, self._assembly, self._remote = tree, assembly, remote
        self._names = assembly.missing

    def receive(self) -> list[Cachename]:
        """Gives the files that are too large for a batch."""
        global _forking
        count = len(self._names)
        seconds = count * _SECONDS_A_FILE + self._assembly.missing_bytes * _SECONDS_A_BYTE
        if seconds < 0.05 or not can_fork():
            return [self._names[index] for index in self.receive_range(0, count)]
        jobs = _MOST_PROCESSES if cores() > _MOST_PROCESSES else 8 * cores()
        # The first job is run before any helper starts, so it is empty.
        ranges = list(pairwise([0, *(count * job // jobs for job in range(jobs + 1))]))
        _forking = self
        try:
            results = spread(_receive_range, ranges, [0.0, *[seconds / jobs] * jobs])
        finally:
            _forking = None
        large = []
        for result in results:
            if isinstance(result, Exception):
                raise result
            large += [self._names[index] for index in result]
        return large

    def receive_range(self, start: int, end: int) -> list[int]:
        """Gives the positions of large files."""
        names, put, data_tag = self._names, self._assembly.put, int(Tag.DATA)
        large, at = [], start

        def ask_for_the_rest(verify: str) -> None:
            nonlocal at
            while batch := names[at : min(at + MAX_BATCH, end)]:
                body = bytes.fromhex("".join([name.hex for name in batch]))
                with self._remote.request("POST", f"batches/{self._tree}?{verify}", body) as reply:
                    for tag, data in frames(reply, len(batch)):
                        if tag == data_tag:
                            try:  # noqa: SIM105
                                put(names[at], data)
                            except FileExistsError:  # From a helper that failed later.
                                pass
                        elif tag == Tag.LARGE:
                            large.append(at)
                        else:
                            raise VinecacheError(f"{self._tree}: the service sent an unknown frame")
                        at += 1

        with_second_opinion(lambda verify: persist(lambda: ask_for_the_rest(verify), lambda: at))
        return large


_forking: Batches | None = None  # How forked helpers find their work. Set only with one thread.


def _receive_range(start: int, end: int) -> list[int]:
    assert _forking is not None
    return _forking.receive_range(start, end)
