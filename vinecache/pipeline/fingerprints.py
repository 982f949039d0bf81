"""The fingerprints of function steps."""

from collections.abc import Callable, Mapping

from vinecache.memo.deferred import until_nothing_is_imported
from vinecache.naming.names import Unnameable
from vinecache.pipeline.hashes import ALGORITHM
from vinecache.pipeline.model import PipelineError, Step

Fingerprint = tuple[dict[str, str], Callable[[], str | None]]  # Parts, and `edited_source`.


@until_nothing_is_imported
def fingerprints(steps: Mapping[str, Step]) -> dict[str, Fingerprint]:
    """What one step imports may add to a table that another reads, so all are taken again then."""
    return {name: _fingerprint(name, step) for name, step in steps.items()}


def _fingerprint(name: str, step: Step) -> Fingerprint:
    if isinstance(step.task, str):
        return {}, lambda: None
    from vinecache.memo.functions import Fingerprinter

    fingerprinter = Fingerprinter(ALGORITHM)
    parts = fingerprinter.anonymous(step.task)
    if isinstance(parts, Unnameable):
        raise PipelineError(f"steps.{name}: its function has no fingerprint: {parts.reason}")
    return parts, fingerprinter.edited_source
