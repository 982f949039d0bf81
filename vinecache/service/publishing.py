"""Offering paths and URLs through the daemon."""

import os
from collections.abc import Sequence
from contextlib import closing

from vinecache.errors import TransientError, VinecacheError
from vinecache.naming.namer import Namer
from vinecache.naming.names import Cachename
from vinecache.naming.origins.origin import Origin, local_path, redacted
from vinecache.naming.tree import Tree
from vinecache.service import daemon

Named = tuple[Cachename, str, Origin | Tree | None]


def publish(sources: Sequence[str], namer: Namer, checksum: str | None = None) -> list[Cachename]:
    """All are named first, so that one bad source leaves nothing offered and no daemon started."""
    named = _name_all(sources, namer, checksum)
    daemon.ensure_running(namer.cache_dir)
    if (running := daemon.connect(namer.cache_dir)) is None:
        raise TransientError("the daemon has just been stopped")
    with closing(running):
        for name, path, detail in named:
            if isinstance(detail, Origin):
                running.offer_origin(detail, fan_out=False)
            elif isinstance(detail, Tree):
                running.offer_tree(detail, path, fan_out=False)
            else:
                running.offer_file(name, path, fan_out=False)
        running.flush()
    return [name for name, _, _ in named]


def withdraw(sources: Sequence[str], cache_dir: str) -> list[str]:
    """Gives those that were not on offer."""
    if (running := daemon.connect(cache_dir)) is None:
        return list(sources)
    with closing(running):
        return [source for source in dict.fromkeys(sources) if not running.withdraw(source)]


def _name_all(sources: Sequence[str], namer: Namer, checksum: str | None) -> list[Named]:
    named: dict[str, Named] = {}
    urls: list[str] = []
    files: list[str] = []
    for source in dict.fromkeys(sources):
        path = local_path(source) if "://" in source else source
        if path and os.path.isdir(path):
            tree = namer.tree(path)
            named[source] = tree.name, path, tree
        else:
            (urls if "://" in source else files).append(source)
    origins = namer.origins([(url, checksum) for url in urls]) if urls else []
    for url, origin in zip(urls, origins, strict=True):
        if isinstance(origin, VinecacheError):
            raise origin
        if not isinstance(origin.name, Cachename):
            reason = origin.name.reason.removeprefix(f"{redacted(url)}: ")
            raise VinecacheError(f"{redacted(url)}: has no name ({reason}); give its --checksum")
        named[url] = origin.name, url, origin
    for file, name in zip(files, namer.paths(files), strict=True):
        if isinstance(name, Exception):
            raise name
        named[file] = name, file, None
    return [named[source] for source in sources]
