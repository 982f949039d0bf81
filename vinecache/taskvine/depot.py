"""Chooses each input's delivery, shares it between tasks, and clears it from workers after."""

import logging
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

from ndcctools.taskvine import cvine

from vinecache.naming.names import Cachename, Unnameable
from vinecache.service.child import ChildService
from vinecache.service.wire import Level
from vinecache.taskvine import guarding, push, scripts
from vinecache.taskvine.copies import add_copying, is_large
from vinecache.taskvine.delivery import (
    Delivery,
    Mounted,
    by_minitask,
    flatten,
    wire_name,
)
from vinecache.taskvine.file import File, MinitaskFile, PathFile, Production, TempFile
from vinecache.taskvine.native import NativeFile
from vinecache.taskvine.plan import Mount, Plan, ancestors
from vinecache.taskvine.pull import Puller
from vinecache.taskvine.sources import Source

log = logging.getLogger("vinecache")


def needs_route(source: Source) -> bool:
    """Whether its delivery depends on the kind of worker."""
    if isinstance(source.file, MinitaskFile):
        reports_digest = source.level > Level.TASK and isinstance(source.name, Cachename)
        return reports_digest or any(map(needs_route, source.parts))
    if source.production or not isinstance(source.name, Cachename):
        return False
    if source.data is not None and source.level is Level.TASK:
        return False
    return bool(source.tree or source.origin or source.size > push.SMALL_BYTES)


def _identity(source: Source) -> Hashable:
    location = source.origin.location if source.origin else None
    made = source.production.native if source.production else None
    parts = tuple(map(_identity, source.parts))
    facts = source.level, source.executable, source.file.shareable
    return source.name, facts, source.path, source.signature, location, made, parts


def _as_produced(source: Source) -> NativeFile | None:
    """An earlier task's output as its worker holds it, if it is delivered in another form."""
    file, production = source.file, source.production
    if production and production.packed and production.native:
        return production.native.for_readers()
    if isinstance(file, PathFile) and file.replica:
        return NativeFile.on_workers(file.replica)
    return None


def _places_of_several(plan: Plan) -> set[str]:
    """Paths with more than one input at or below them, if any input is mounted as a link."""
    if not any(mount.flags & cvine.VINE_MOUNT_SYMLINK for mount in plan.inputs):
        return set()
    counts = Counter(path for one in plan.inputs for path in (one.name, *ancestors(one.name)))
    return {path for path, count in counts.items() if count > 1}


class Depot:
    def __init__(
        self, manager: int, service: ChildService, pusher: push.Pusher, workers: Callable[[], int]
    ) -> None:
        self._workers = workers
        self.manager = manager
        self.puller = Puller(service, pusher, workers)
        self._pusher = pusher
        self._deliveries: weakref.WeakValueDictionary[Hashable, Delivery]
        self._deliveries = weakref.WeakValueDictionary()
        self._kept: dict[File, Delivery] = {}  # Cached inputs stay until they are undeclared.
        self._uses: Counter[str] = Counter()
        self._levels: dict[Cachename, Level] = {}
        self._explained: set[str] = set()
        self._prepared: set[str] = set()
        self._spoiled: set[Cachename | Unnameable | None] = set()
        self.copy_on_stock = True
        self.has_large_copies = False
        self.bytes_named = 0
        self.readers: Counter[Hashable] = Counter()  # Users by place, through any declaration.

    def count_users(self, mounts: list[Mount], step: int) -> None:
        """A job or a library has come (1) or gone (-1)."""
        for file, *_ in mounts:
            file.users += step
            self.readers[file.place] += step
            if not self.readers[file.place]:
                del self.readers[file.place]
            if isinstance(file, MinitaskFile) and file.users == max(step, 0):
                self.count_users(file.plan.inputs, step)
            if file.undeclared and not file.users:
                self.forget(file)

    def mount(
        self,
        plan: Plan,
        sources: Sequence[Source],
        pull: bool,
        shell: bool = True,
        checked_after: bool = False,
    ) -> tuple[scripts.Script, list[Mounted]]:
        """The script and mounts that give a task these inputs.

        With `checked_after`, nothing is kept unless its steady files have stayed as they were.
        """
        mounted: list[Mounted] = []
        shared, crowded = [], _places_of_several(plan)
        for mount, source in zip(plan.inputs, sources, strict=True):
            _, name, flags, _ = mount
            linked = flags & cvine.VINE_MOUNT_SYMLINK
            # Through the link, the worker would put another input into the shared tree.
            if source.level and ((linked and name in crowded) or source.name in self._spoiled):
                source = source._replace(level=Level.TASK)
            unchecked = checked_after and source.steady
            delivery = push.unnamed(source) if unchecked else self._deliver(source, pull)
            if flags & cvine.VINE_FIXED_LOCATION and (made := _as_produced(source)):
                # A hidden input, by which TaskVine finds the worker that produced it.
                mounted.append(
                    Mounted(Delivery(made, Level.FOREVER), f".{made.name}-{len(mounted)}", flags)
                )
                flags &= ~cvine.VINE_FIXED_LOCATION
            mounted.append(Mounted(delivery, name, flags))
            if source.level:
                shared.append((mount, source))
                self.has_large_copies |= self.copy_on_stock and is_large(source)
                if not source.production or source.production.guardable:
                    delivery.guarded = source
            source.file.size = source.size or source.file.size
        script = scripts.Script(plan.in_contexts())
        if shared:
            add_copying(script, shared, shell, self.copy_on_stock)
        return script, mounted

    def stop_sharing(self, damaged: Delivery) -> None:
        """Each task gets a copy of its own from now on."""
        source = damaged.guarded
        assert source is not None
        self._spoiled.add(source.name)
        made, label, remedy = source.production, source.file.label, ""
        if made and made.producer:
            label = f"a temp file of {made.producer}"
        if made and made.native and made.native.name == damaged.native.name:
            made.native = None  # Workers keep the damaged one, by which running tasks find out.
            remedy = " It is made again."
        self._explain(
            f"{label} was changed on a worker.{remedy} The tasks that had it run "
            "again, each with its own copy. A task should write to, chmod or touch only inputs "
            "that are uncached"
        )

    def _deliver(self, source: Source, pull: bool) -> Delivery:
        if source.level is Level.TASK:
            return self._create(source, pull)
        if isinstance(source.name, Cachename) and not source.production:
            level = self._levels.get(source.name)
            if level is None:
                self.bytes_named += source.size
            if level is None or level < source.level:
                self._levels[source.name] = source.level
            elif level > source.level:
                source = source._replace(level=level)
        identity = _identity(source), pull
        delivery = self._deliveries.get(identity)
        if delivery is None:
            delivery = self._deliveries[identity] = self._create(source, pull)
        previous = self._kept.get(source.file)
        if source.file.level and previous is not delivery:
            self._kept[source.file] = delivery
            self.hold(filter(None, (delivery, delivery.spread)))
            if previous:
                self.drop(filter(None, (previous, previous.spread)))
        return delivery

    def _create(self, source: Source, pull: bool) -> Delivery:
        file, name = source.file, source.name
        if source.production:
            return self._temp(source, source.production)
        if isinstance(name, Unnameable) and file.level > Level.WORKFLOW:
            self._explain(f"{file.label} is kept for this workflow only: {name.reason}")
        if isinstance(file, MinitaskFile):
            script, parts = self.mount(file.plan, source.parts, pull)
            parts += guarding.guard_command(script, parts, [Mount(file, file.output)])
            body = scripts.build(str(script), file.output)
            return by_minitask(source, body, parts, file.plan.environment, doubtful=True)
        if name is None:
            return push.unnamed(source)
        if isinstance(name, Unnameable):
            return self._pusher.url(source)
        if not needs_route(source):
            return self._pusher.copy(source)
        if pull:
            return self.puller.deliver(source, name)
        if source.origin:
            return self._pusher.url(source)
        if source.data is not None:
            return self._pusher.copy(source)
        wire = wire_name(source)
        holders = (
            0 if wire in self._prepared else NativeFile.on_workers(wire).replicas(self.manager)
        )
        if holders and holders >= self._workers():
            return self._pusher.placeholder(source)
        return self._pusher.tree(source) if source.tree else self._pusher.file(source)

    def _temp(self, source: Source, production: Production) -> Delivery:
        anonymous = source._replace(name=Unnameable("a temp file"))
        if production.native is None:
            # Fetching a temp does not tell its mode, so only a return value comes this way.
            return self._pusher.copy(anonymous._replace(data=production.data))
        # Marked as lasting so that it is left alone: it goes when its handle is undeclared.
        made = Delivery(production.native.for_readers(), Level.FOREVER)
        made.temp, made.fingerprint = True, production.fingerprint
        made.guarded = source if production.fingerprint else None
        if source.level and not production.packed:
            return made
        script = scripts.Script(scripts.UNPACK_OUTPUT if production.packed else scripts.COPY)
        parts = [Mounted(made, scripts.RAW)]
        parts += guarding.guard_command(script, parts)
        return by_minitask(anonymous, str(script), parts, doubtful=True)

    def _explain(self, message: str) -> None:
        if message not in self._explained:
            self._explained.add(message)
            log.warning("%s", message)

    def prepare(self, placeholder: Delivery) -> None:
        """A worker lacks it after all."""
        if placeholder.native.name not in self._prepared:
            self._prepared.add(placeholder.native.name)
            self.distrust(placeholder)

    def distrust(self, failed: Delivery) -> None:
        """Let no later task share this delivery, or one that is made from it."""
        for identity, delivery in list(self._deliveries.items()):
            if delivery is failed or failed in flatten(delivery.parts):
                del self._deliveries[identity]

    def hold(self, deliveries: Iterable[Delivery]) -> None:
        for delivery in deliveries:
            self._uses[delivery.native.name] += 1

    def drop(self, deliveries: Iterable[Delivery], clear: bool = True) -> None:
        for delivery in deliveries:
            name = delivery.native.name
            self._uses[name] -= 1
            if self._uses[name] <= 0:
                del self._uses[name]
                lasting = delivery.level is Level.FOREVER
                if clear and not lasting and delivery.native.replicas(self.manager) != 0:
                    delivery.native.undeclare(self.manager)

    def forget(self, file: File) -> None:
        """For a handle that is undeclared, and that no task needs any more."""
        if delivery := self._kept.pop(file, None):
            self.drop(filter(None, (delivery, delivery.spread)))
        if isinstance(file, PathFile):
            self.replace_replica(file, None)
        while isinstance(file, TempFile) and file.productions:
            production = file.productions.pop()
            production.handles -= 1
            if production.handles == 0:
                if production.native:
                    production.native.undeclare(self.manager)
                production.native, production.data = None, None
                if isinstance(production.name, Unnameable):  # No later hit can need it again.
                    production.producer = file.production = None

    def replace_replica(self, file: PathFile, name: str | None) -> None:
        if file.replica:
            NativeFile.on_workers(file.replica).undeclare(self.manager)
        file.replica = name

    def on_workers(self, file: File) -> NativeFile | None:
        """The file under the name by which workers hold it, if they may."""
        if isinstance(file, TempFile):
            return file.production.native if file.production else None
        if delivery := self._kept.get(file):
            return delivery.native
        if isinstance(file, PathFile) and file.replica:
            return NativeFile.on_workers(file.replica)
        return None

    def prune(self, native: NativeFile) -> None:
        """Remove it from the workers, unless a task needs it through another declaration."""
        if self._uses[native.name] <= 1:
            native.prune(self.manager)

    def close(self) -> None:
        self._kept.clear()
