"""A pipeline's DAG as Mermaid or DOT, marked by staleness."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from vinecache.pipeline.pipeline import Pipeline

_COLOURS = {
    "source": "#e0e0e0",
    "upstream": "#e0e0e0",
    "current": "#c8e6c9",
    "stale": "#ffe082",
    "failed": "#ef9a9a",
}


class Box(NamedTuple):
    id: str
    name: str
    state: str
    detail: str


class Graph(NamedTuple):
    boxes: list[Box]
    arrows: list[tuple[str, str, str]]  # From, to, label.

    @classmethod
    def of(cls, pipeline: Pipeline) -> "Graph":
        report = pipeline.run(dry_run=True)
        failed = {note.step for note in report.failures}
        marks: dict[str, tuple[str, str]] = {}
        for phase in reversed(list(pipeline.phases())):
            for name in phase.sources:
                marks[name] = ("failed", "no answer") if name in failed else ("source", "source")
            marks.update(dict.fromkeys(phase.steps, ("upstream", "upstream")))
        for name, counts in report.steps.items():
            words = zip(counts, ("stale", "current", "settled", "blocked"), strict=True)
            state = "failed" if name in failed else "stale" if counts.ran else "current"
            marks[name] = state, ", ".join(f"{count} {word}" for count, word in words if count)
        ids = {name: f"n{index}" for index, name in enumerate(marks)}
        arrows = [
            (ids[parent], ids[name], f"{'each' if parameter in step.each else 'all'}: {parameter}")
            for phase in pipeline.phases()
            for name, step in phase.steps.items()
            for parameter, parent in step.parents.items()
        ]
        return cls([Box(ids[name], name, *mark) for name, mark in marks.items()], arrows)

    def mermaid(self) -> Iterator[str]:
        # Names hold no quotes or brackets, so they need no escaping.
        yield "flowchart LR"
        for box in self.boxes:
            yield f'  {box.id}["{box.name}<br>{box.detail}"]:::{box.state}'
        for start, end, text in self.arrows:
            yield f'  {start} -->|"{text}"| {end}'
        for state in sorted({box.state for box in self.boxes}):
            yield f"  classDef {state} fill:{_COLOURS[state]},color:#000"

    def dot(self) -> Iterator[str]:
        yield "digraph pipeline {"
        yield "  rankdir=LR; node [shape=box, style=filled];"
        for box in self.boxes:
            text = json.dumps(f"{box.name}\n{box.detail}", ensure_ascii=False)
            colour = _COLOURS[box.state]
            yield f'  {box.id} [label={text}, class={box.state}, fillcolor="{colour}"];'
        for start, end, text in self.arrows:
            yield f'  {start} -> {end} [label="{text}"];'
        yield "}"
