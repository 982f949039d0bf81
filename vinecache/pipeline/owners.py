"""Which pipelines' results lie under each name in a results folder.

Two may share a name only while they would put the very same results there.
"""

import json
import os

from vinecache.memo.changes import some
from vinecache.pipeline.hashes import digest
from vinecache.pipeline.layout import Layout
from vinecache.pipeline.model import PipelineError
from vinecache.pipeline.plan import Plan
from vinecache.pipeline.sources import Folder

Claims = dict[str, dict[str, str]]  # Step -> pipeline -> signature.


class Owners:
    """Making one refuses a plan that would replace another pipeline's results."""

    def __init__(self, layout: Layout, plan: Plan) -> None:
        self._layout = layout
        self._path = f"{layout.state}/owners.json"
        self._saved = self._read()
        self._claims = dict(self._saved)
        me, signatures = layout.pipeline, _signatures(plan, layout)
        rivals: dict[str, str] = {}
        for step, signature in signatures.items():
            taken = os.path.lexists(f"{layout.results}/{step}")
            claims = self._claims[step] = {**(self._saved.get(step, {}) if taken else {})}
            claims[me] = signature
            if rival := next((o for o, theirs in claims.items() if theirs != signature), None):
                rivals[step] = rival
        if rivals:
            raise _refusal(rivals, layout)
        self._dropped = [s for s in self._saved if me in self._saved[s] and s not in signatures]

    def abandoned(self) -> list[str]:
        """The steps that this pipeline no longer has, and that no other has either."""
        return [step for step in self._dropped if len(self._saved[step]) == 1]

    def save(self) -> None:
        for step in self._dropped:
            claims = self._claims[step].items()
            self._claims[step] = {o: theirs for o, theirs in claims if o != self._layout.pipeline}
        if self._claims != self._saved:
            with self._layout.rewriting(self._path) as stream:
                stream.write(json.dumps({s: c for s, c in self._claims.items() if c}).encode())

    def _read(self) -> Claims:
        try:
            with open(self._path, "rb") as stream:
                return {step: dict(claims) for step, claims in dict(json.load(stream)).items()}
        except (FileNotFoundError, ValueError, TypeError):
            return {}


def _signatures(plan: Plan, layout: Layout) -> dict[str, str]:
    """A step's hash does not say which folder its entities come from. This does."""
    found = {}
    results = os.path.realpath(layout.results)
    for name, source in plan.sources.items():
        found[name] = source.identity
        if isinstance(source, Folder):
            path = os.path.relpath(os.path.realpath(source.path), results)
            found[name] = f"{path}/{source.pattern}"
    for name, node in plan.nodes.items():
        parents = [found[parent] for parent in node.step.parents.values()]
        found[name] = digest("", [node.resolved.hash, *parents])
    return {step: found[step] for step in plan.hashes}


def _refusal(rivals: dict[str, str], layout: Layout) -> PipelineError:
    other = next(iter(rivals.values()))
    steps = [step for step in rivals if rivals[step] == other]
    return PipelineError(
        f"{layout.results}: the results of {some(steps)} there belong to the pipeline {other!r}; "
        "set `results` to another folder, rename the steps, or move those results away"
    )
