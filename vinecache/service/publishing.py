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


def publish(sources: Sequence[str], namer: Namer, checksum: str | None = None) -> list[Cachename]:
    """All are named first, so that one bad source leaves nothing offered and no daemon started."""
    urls = [source for source in sources if "://" in source and not _is_directory_url(source)]
    origins = dict(zip(urls, namer.origins([(url, checksum) for url in urls]), strict=True))
    named = [_named(source, origins.get(source), namer) for source in sources]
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


def _is_directory_url(url: str) -> bool:
    return os.path.isdir(local_path(url) or "")


def _named(
    source: str, origin: Origin | VinecacheError | None, namer: Namer
) -> tuple[Cachename, str, Origin | Tree | None]:
    if isinstance(origin, VinecacheError):
        raise origin
    if origin is not None:
        if not isinstance(origin.name, Cachename):
            reason = origin.name.reason.removeprefix(f"{redacted(source)}: ")
            raise VinecacheError(f"{redacted(source)}: has no name ({reason}); give its --checksum")
        return origin.name, source, origin
    path = (local_path(source) if "://" in source else None) or source
    if os.path.isdir(path):
        tree = namer.tree(path)
        return tree.name, path, tree
    return namer.path(path), path, None
