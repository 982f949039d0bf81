"""Why a stale entity is stale, in the words of `vinecache explain`."""

from collections.abc import Mapping, Sequence

from vinecache.memo import changes
from vinecache.memo.history import Failed, History, Journal, Progress, Ran
from vinecache.naming.documents import TaskDocument
from vinecache.pipeline.hashes import digest
from vinecache.pipeline.plan import Node
from vinecache.pipeline.records import Record, State, chunks, label
from vinecache.pipeline.report import Report

FORCED = "forced"

_TABLES = {
    "config": "config",
    "resources": "resource",
    "each": "parent behind",
    "all": "parent behind",
    "sources": "source behind",
}


def describe(node: Node) -> changes.Fields:
    """The step document, flat, with a digest for each value."""
    facts = dict(node.fingerprint)
    for field, value in node.resolved.document.items():
        if field in _TABLES:
            facts |= {f"{_TABLES[field]} {key}": digest("", item) for key, item in value.items()}
        elif field not in ("command", "function"):
            facts[field] = digest("", value)
    return changes.flatten(TaskDocument(node.resolved.document["command"] or "", facts=facts))


def step_change(before: Mapping[str, str] | None, node: Node) -> str:
    """For a step whose hash has moved."""
    if before is None:
        return "first run of this step"
    return changes.sentence(changes.compare(before, describe(node), lambda name: None))


def entity_change(before: Record | None, parameters: Sequence[str], inputs: Sequence[str]) -> str:
    if before is None:
        return "new entity"
    if len(before.inputs) != len(inputs):
        return "its inputs have arrived"
    triples = zip(parameters, before.inputs, inputs, strict=True)
    if changed := [parameter for parameter, old, new in triples if old != new]:
        return f"input {changes.some(changed)} changed"
    if before.state in (State.FAILED, State.HELD):
        return f"retry after: {before.reason}"
    return "its record is gone or cannot be read"


def note_in_history(report: Report, cache_dir: str, title: str) -> None:
    history = History(cache_dir)
    history.prune()
    journal = Journal(history, title)
    journal.write(Progress(hits=[""] * sum(counts.cached for counts in report.steps.values())))
    for chunk in chunks(report.work):
        journal.write(
            *(
                Ran("", changes.safe_label(label(step, entity)), changes.printable(reason), {})
                for step, entity, reason in chunk
            )
        )
    for chunk in chunks(report.failures):
        journal.write(
            *(
                Failed(changes.safe_label(label(step, entity)), changes.safe_label(reason))
                for step, entity, reason in chunk
            )
        )
    journal.close()
