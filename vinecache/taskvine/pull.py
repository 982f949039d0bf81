"""Delivery from the service, to our workers: TaskVine is given a URL that the hook answers."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from ndcctools.taskvine import cvine

from vinecache.errors import TransientError
from vinecache.naming.files import hash_file
from vinecache.naming.names import Cachename
from vinecache.service.child import ChildService
from vinecache.service.wire import TICKET_PREFIX, Entry, Level, source_url
from vinecache.taskvine import push, scripts
from vinecache.taskvine.delivery import Delivery, Mounted, peer_flags, wire_name
from vinecache.taskvine.native import NativeFile
from vinecache.taskvine.sources import Source

_SMALL_POOL = 2  # Workers. A pack would leave the manager too, so it would save nothing.


class Puller:
    def __init__(
        self, service: ChildService, pusher: push.Pusher, workers: Callable[[], int]
    ) -> None:
        self._service = service
        self._pusher = pusher
        self._workers = workers
        self._offered = False
        self._packed: set[Cachename] = set()
        self._unlimited: dict[Cachename, Source] = {}  # Trees that any node may pull.

    @cached_property
    def ticket(self) -> Mounted:
        name = TICKET_PREFIX + os.urandom(16).hex()
        delivery = self._pusher.private(self._service.ticket.encode(), name)
        delivery.level = Level.FOREVER  # So that the depot leaves it on the workers.
        # As a link, so that a task that archives its sandbox does not take the token along.
        return Mounted(delivery, scripts.TICKET, cvine.VINE_MOUNT_SYMLINK)

    def deliver(self, source: Source, name: Cachename) -> Delivery:
        if name in self._packed and source.level:
            return self._spread(source)
        return self._pulled(source, name)

    def _pulled(self, source: Source, name: Cachename, is_pack: bool = False) -> Delivery:
        anchor, flags = None, peer_flags(source)
        fan_out = source.file.shareable and source.level > Level.TASK
        if source.tree:
            self._service.offer_tree(source.tree, source.path, fan_out)
            flags = cvine.VINE_PEER_NOSHARE
        elif source.origin:
            self._service.offer_origin(source.origin, fan_out)
        else:
            anchor = None if source.path else self._pusher.stage(source)
            path = anchor.path if anchor else source.path
            label = source.file.label if anchor or is_pack else ""
            self._service.offer_file(name, path, fan_out, label, is_pack)
        self._offered = True
        url = source_url(self._service.ticket.session, Entry(name, source.level))
        native = NativeFile(
            cvine.VINE_URL, url, wire_name(source), source.level, size=source.size, flags=flags
        )
        delivery = Delivery(native, source.level)
        delivery.label, delivery.name, delivery.anchor = source.file.label, name, anchor
        delivery.pulled = delivery.fallible = True
        delivery.source = source
        return delivery

    def _spread(self, source: Source) -> Delivery:
        """The pack is pulled too: TaskVine would send peers for a pushed one before it is there."""
        staged = self._pusher.pack(source)
        digest, size = hash_file(staged.path, "blake3")
        name = Cachename("file", "blake3", digest.hex())
        packed = Source(source.file, Level.WORKFLOW, name, size, path=staged.path)
        pack = self._pulled(packed, name, is_pack=True)
        pack.anchor = staged
        delivery = push.unpacked(source, pack)
        delivery.spread = pack
        return delivery

    def publish(self) -> None:
        """Return once the service knows of everything that workers may now ask it for."""
        if self._offered:
            self._offered = False
            with suppress(TransientError):  # It has died, so these tasks return and are pushed.
                self._service.flush()

    def make_room_for(self, tree: Delivery) -> bool:
        """A second node lacks this tree. True if it now fans out as a pack, over peers."""
        source = tree.source
        assert tree.name and source and source.tree
        if self._workers() > _SMALL_POOL:
            self._packed.add(tree.name)
            return True
        self._service.offer_tree(source.tree, source.path, False)
        self._service.flush()
        self._unlimited[tree.name] = source
        return False

    def limit_if_crowded(self) -> None:
        if self._unlimited and self._workers() > _SMALL_POOL:
            for source in self._unlimited.values():
                assert source.tree is not None
                self._service.offer_tree(source.tree, source.path, True)
            self._unlimited.clear()
