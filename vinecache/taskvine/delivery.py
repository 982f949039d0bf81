"""One way of getting one input onto workers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ndcctools.taskvine import cvine

from vinecache.naming.names import Cachename, one_off_name
from vinecache.service.orders import Fingerprint
from vinecache.service.wire import Entry, Level
from vinecache.taskvine import scripts
from vinecache.taskvine.file import Signature, Unlinker, signature_at
from vinecache.taskvine.native import NativeFile, NativeTask
from vinecache.taskvine.plan import SNAPSHOT, Plan
from vinecache.taskvine.sources import Source


class Mounted(NamedTuple):
    delivery: "Delivery"
    name: str
    flags: int = 0


class Delivery:
    label = "input"
    name: Cachename | None = None  # Set if the service's reports about that name concern it.
    source: Source | None = None  # Of a pulled one.
    pulled = False  # The hook fetches it, so only our workers can.
    fallible = False  # It can fail on a worker, which TaskVine would retry without end.
    recipe: Plan | None = None  # A minitask that can be run as a task, to see why it fails.
    read_from: tuple[str, Signature | None] | None = None  # A user's file, pushed unchecked.
    placeholder = False  # Good only for workers that have it already.
    parts: tuple[Mounted, ...] = ()
    is_part = False
    guarded: Source | None = None  # What it delivers, if tasks check it for damage.
    spread: "Delivery | None" = None  # Its pack, which stays on workers for those that come later.
    fingerprint: Fingerprint | None = None  # For a worker that cannot check it against a name.
    temp = False  # It is lost if the workers that hold it leave.
    anchor: Unlinker | None = None  # Its staged file.

    def __init__(self, native: NativeFile, level: Level) -> None:
        self.native = native
        self.level = level

    @property
    def changed(self) -> bool:
        return self.read_from is not None and signature_at(self.read_from[0]) != self.read_from[1]


def flatten(mounted: Iterable[Mounted]) -> tuple[Delivery, ...]:
    """The deliveries and all their parts, innermost first."""
    found: list[Delivery] = []
    for delivery, _, _ in mounted:
        if delivery.parts:
            found += flatten(delivery.parts)
        found.append(delivery)
    return tuple(found)


def wire_name(source: Source) -> str:
    """The name in a worker's workspace."""
    if source.level is Level.TASK:
        return one_off_name()
    if isinstance(source.name, Cachename):
        return str(Entry(source.name, source.level))
    return f"{source.name}{'-x' if source.executable else ''}"


def peer_flags(source: Source) -> int:
    return 0 if source.file.shareable else int(cvine.VINE_PEER_NOSHARE)


def attach(task: NativeTask, plan: Plan, mounted: Sequence[Mounted]) -> None:
    for name, value in plan.environment.items():
        task.set_variable(name, value)
    for delivery, name, flags in mounted:
        if name == SNAPSHOT:
            task.set_snapshot(delivery.native)
        else:
            task.add_input(delivery.native, name, flags)


def by_minitask(
    source: Source,
    body: str,
    parts: Sequence[Mounted],
    environment: dict[str, str | None] | None = None,
    doubtful: bool = False,
) -> Delivery:
    """Have the worker make it: `body` leaves it as PRODUCT, or fails."""
    name, shared = wire_name(source), source.level > Level.TASK
    keep = shared and isinstance(source.name, Cachename)
    plan = Plan(scripts.minitask(body, name, keep, shared, source.executable))
    plan.environment = environment or {}
    task = NativeTask.create(plan.command)
    attach(task, plan, parts)
    native = NativeFile(
        cvine.VINE_MINI_TASK,
        scripts.ACCEPTED,
        name,
        source.level,
        size=source.size,
        flags=cvine.VINE_PEER_NOSHARE,
        minitask=task,
    )
    delivery = Delivery(native, source.level)
    delivery.label = source.file.label
    delivery.parts = tuple(parts)
    for part in parts:
        part.delivery.is_part = True
    delivery.fallible = True
    delivery.recipe = plan if doubtful else None
    return delivery
