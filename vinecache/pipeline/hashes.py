"""Step hashes: a pure function of the DAG and of the identities passed in.

docs/pipelines.md specifies the step document.
"""

import graphlib
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from vinecache.naming.algorithms import digest_of
from vinecache.naming.documents import canonical
from vinecache.pipeline.model import PipelineError, Step, unknown
from vinecache.pipeline.shell import RULES

ALGORITHM = "blake3"

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Identities(NamedTuple):
    """All that a hash needs from the world outside the DAG."""

    sources: Mapping[str, tuple[str, str]] = _NOTHING  # Source -> (type, identity).
    resources: Mapping[str, str | None] = _NOTHING
    functions: Mapping[str, Mapping[str, str]] = _NOTHING  # Step -> its function's fingerprint.


class Resolved(NamedTuple):
    """A source or a step, placed in its DAG."""

    hash: str
    document: Mapping[str, Any]
    per_entity: bool
    origins: Sequence[str]  # The identities of the sources that its entities come from.
    depth: int = 0  # Steps of one depth need nothing from each other.

    @property
    def parents(self) -> dict[str, str]:
        """Parameter -> the parent's hash."""
        return {**self.document.get("each", {}), **self.document.get("all", {})}


def digest(domain: str, value: object) -> str:
    return digest_of(ALGORITHM, canonical(domain, value)).hex()


def resolve(
    steps: Mapping[str, Step],
    identities: Identities,
    structure: object = None,
    upstream: Mapping[str, Resolved] = _NOTHING,
) -> dict[str, Resolved]:
    """Every source and step, parents first. `upstream` is the resolution of an earlier phase."""
    resolved = dict(upstream)
    for name, (kind, identity) in identities.sources.items():
        document = {"type": kind}
        resolved[name] = Resolved(digest("source 1", document), document, True, [identity])
    for name in _parents_first(steps, resolved):
        resolved[name] = _resolve_step(name, steps[name], identities, structure, resolved)
    return resolved


def _parents_first(steps: Mapping[str, Step], known: Mapping[str, Resolved]) -> list[str]:
    for name, step in steps.items():
        for parameter, parent in step.parents.items():
            if parent not in steps and parent not in known:
                key = f"steps.{name}.{'each' if parameter in step.each else 'all'}.{parameter}"
                others = [other for other in (*known, *steps) if other != name]
                raise unknown(key, "source or step", parent, others)
    graph = {name: step.parents.values() for name, step in steps.items()}
    try:
        return [name for name in graphlib.TopologicalSorter(graph).static_order() if name in steps]
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise PipelineError(f"steps.{cycle[0]}: is in a cycle: {' -> '.join(cycle)}") from None


def _resolve_step(
    name: str,
    step: Step,
    identities: Identities,
    structure: object,
    resolved: Mapping[str, Resolved],
) -> Resolved:
    key = f"steps.{name}"
    for parameter, parent in step.each.items():
        if not resolved[parent].per_entity:
            raise PipelineError(
                f"{key}.each.{parameter}: {parent!r} runs once and has no entities; use `all`"
            )
    for resource in step.resources:
        if resource not in identities.resources:
            raise unknown(f"{key}.resources", "resource", resource, identities.resources)
        if not identities.resources[resource]:
            raise PipelineError(f"resources.{resource}: has no identity; give it one, or a path")
    if "structure" in step.uses and structure is None:
        raise PipelineError(f"{key}.uses: the pipeline declares no structure")
    is_command = isinstance(step.task, str)
    document = {
        "command": step.task if is_command else None,
        "shell": RULES if is_command else None,
        # The parts' labels hold the names of functions and modules, which move no hash.
        "function": None if is_command else sorted(identities.functions[name].values()),
        "version": step.version,
        "config": step.config,
        "resources": {resource: identities.resources[resource] for resource in step.resources},
        "structure": structure if "structure" in step.uses else None,
        "entity": "entity" in step.uses,
        "missing_data_exit": step.missing_data_exit,
        "each": {parameter: resolved[parent].hash for parameter, parent in step.each.items()},
        "all": {parameter: resolved[parent].hash for parameter, parent in step.all.items()},
        "sources": {parameter: resolved[parent].origins for parameter, parent in step.all.items()},
    }
    parents = [resolved[parent] for _, parent in sorted(step.each.items())]
    origins = list(dict.fromkeys(origin for parent in parents for origin in parent.origins))
    depth = 1 + max((resolved[parent].depth for parent in step.parents.values()), default=0)
    return Resolved(digest("step 1", document), document, bool(step.each), origins, depth)
