"""What every suite shares. A suite is a module with `run(scratch: Path) -> Iterable[Row]`."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """One comparison. Both sides are seconds for the same work, so the ratio is peer / ours."""

    work: str
    ours: float
    peer_name: str
    peer: float
    target: float | None = None  # The least ratio that we aim for.
    note: str = ""  # Other measured facts, such as bytes moved or peak memory.


def timed(work: Callable[[], object]) -> Callable[[], float]:
    def run() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return run


def medians(contenders: dict[str, Callable[[], float]], rounds: int = 5) -> dict[str, float]:
    """Each contender returns its own seconds. They alternate, so that drift hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            samples[name].append(run())
    return {name: statistics.median(seconds) for name, seconds in samples.items()}
