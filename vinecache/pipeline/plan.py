"""A pipeline with its identities found and its hashes resolved."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from vinecache.pipeline.hashes import Resolved
from vinecache.pipeline.jobs import Mount
from vinecache.pipeline.model import Step
from vinecache.pipeline.sources import Source


class Node(NamedTuple):
    name: str
    step: Step
    resolved: Resolved
    arguments: Mapping[str, Any]  # Config, operational fields, resources' values, structure.
    mounts: Mapping[str, Mount]  # Resources that are files or folders.
    fingerprint: Mapping[str, str]  # Of its function, by part.
    edited: Callable[[], str | None]  # A file of its function that has changed since.
    upstream: bool = False  # Of an earlier phase: its results are read, never computed.


class Plan(NamedTuple):
    sources: dict[str, Source]
    nodes: dict[str, Node]  # Parents first.
    resolved: dict[str, Resolved]

    @property
    def hashes(self) -> dict[str, str]:
        return {name: node.resolved.hash for name, node in self.nodes.items() if not node.upstream}

    def needed(self) -> list[Node]:
        """This phase's steps and their ancestors, by depth."""
        names = set(self.hashes)
        for node in reversed(self.nodes.values()):
            if node.name in names:
                names.update(node.step.parents.values())
        nodes = (node for node in self.nodes.values() if node.name in names)
        return sorted(nodes, key=lambda node: node.resolved.depth)
