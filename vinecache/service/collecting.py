"""Putting a published name at a path of the user's, for scripts that do not use TaskVine."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress

from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename
from vinecache.service.client import Remote
from vinecache.service.wire import Ticket
from vinecache.store.scratch import remove
from vinecache.store.store import Missing, Store


def collect(
    name: Cachename,
    destination: str,
    store: Store,
    tickets: Sequence[Ticket],
    private: bool,
    replace: bool,
) -> None:
    """The destination appears whole or not at all. What the store has needs no service."""
    parent, leaf = os.path.split(destination.rstrip("/"))
    target = os.path.join(os.path.realpath(parent), leaf)
    if leaf in ("", ".", ".."):
        raise VinecacheError(f"{destination}: give the path to create, not the folder to put it in")
    _check(name, destination, target, replace)
    try:
        staging = tempfile.mkdtemp(prefix=".vinecache-", dir=os.path.dirname(target))
    except OSError as error:
        raise VinecacheError(f"{destination}: {error.strerror}") from None
    new, old = f"{staging}/new", f"{staging}/old"
    try:
        _obtain(name, new, store, tickets, private)
        _check(name, destination, target, replace)
        if os.path.isdir(new) and os.path.lexists(target):
            os.rename(target, old)
        os.rename(new, target)
    finally:
        if os.path.lexists(old) and not os.path.lexists(target):
            os.rename(old, target)
        remove(staging)


def _check(name: Cachename, destination: str, target: str, replace: bool) -> None:
    if not os.path.lexists(target):
        return
    if not replace:
        raise VinecacheError(f"{destination}: exists already; --force replaces it")
    if os.path.isdir(target) and not os.path.islink(target):
        if name.kind != "dir":
            raise VinecacheError(f"{destination}: is a directory, which a file cannot replace")
        if os.path.commonpath([target, os.getcwd()]) == target:
            raise VinecacheError(f"{destination}: holds the working directory")


def _obtain(
    name: Cachename, path: str, store: Store, tickets: Sequence[Ticket], private: bool
) -> None:
    store.folders.prepare()
    with store.folders.pinned(name):
        try:
            store.materialise(name, path, private)
        except Missing:
            _fetch_from_any(name, store, tickets)
            store.materialise(name, path, private, just_fetched=True)
        else:
            if tickets and (record := store.record(name)):
                with suppress(VinecacheError):
                    Remote(tickets[0]).report_reuse(name, record.size)
    store.space.trim()


def _fetch_from_any(name: Cachename, store: Store, tickets: Sequence[Ticket]) -> None:
    from vinecache.service.fetch import fetch  # Slow to import, and a hit needs none of it.

    errors = []
    for remote in map(Remote, tickets):
        try:
            return fetch(name, remote, store)
        except VinecacheError as error:
            errors.append(error)
            with suppress(VinecacheError):
                remote.report_failure(name, error)
    if errors:
        raise errors[0]
    raise VinecacheError(
        f"{name}: is not on this node, and no daemon is known; publish it, or give --ticket"
    )
