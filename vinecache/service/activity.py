"""What a service has seen lately, for its status page and metrics. All of it is bounded."""

import time
from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple

MAX_NODES = 10_000
RECENT_MISSES = 30


@dataclass(slots=True)
class Node:
    host: str
    address: str
    folder: str  # A host may hold several nodes.
    last_seen: float = 0.0
    hits: int = 0
    misses: int = 0
    bytes_served: int = 0
    bytes_from_origins: int = 0
    bytes_reused: int = 0


class Miss(NamedTuple):
    time: float
    kind: str  # "task", "input" or "failure"
    label: str
    reason: str
    node: Node | None


class Workflow(NamedTuple):
    """What only the manager knows."""

    task_hits: int = 0
    task_misses: int = 0
    seconds_saved: float = 0.0
    bytes_hashed: int = 0
    bytes_pushed: int = 0
    bytes_saved: int = 0  # Also of inputs that workers announced, and so never asked for.


class Activity:
    def __init__(self) -> None:
        self.started = time.time()
        self.workflow: Workflow | None = None
        self.nodes: dict[tuple[str, str, str], Node] = {}
        self.misses: deque[Miss] = deque(maxlen=RECENT_MISSES)
        self.failures: Counter[str] = Counter()
        self.input_hits = 0
        self.input_misses = 0
        self.conflicts = 0
        self.refusals = 0

    def node(self, host: str, address: str, folder: str = "") -> Node:
        key = host, address, folder
        node = self.nodes.pop(key, None) or Node(*key)
        if len(self.nodes) >= MAX_NODES:
            del self.nodes[next(iter(self.nodes))]
        self.nodes[key] = node
        node.last_seen = time.time()
        return node

    def note_miss(self, kind: str, label: str, reason: str, node: Node | None = None) -> None:
        self.misses.append(Miss(time.time(), kind, label, reason, node))
