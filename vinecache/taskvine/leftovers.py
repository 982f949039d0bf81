"""What lay in an output directory before this run. It stays on disk, but tasks do not see it."""

import os
from collections.abc import Iterator

from vinecache.naming.listing import Kind, encode, listing_digest
from vinecache.naming.tree import Tree
from vinecache.taskvine.file import Signature, signature

Leftovers = dict[bytes, Signature]  # By relative path.


def entries_of(top: bytes, prefix: bytes = b"") -> Iterator[tuple[bytes, os.DirEntry[bytes]]]:
    with os.scandir(top) as entries:
        for entry in list(entries):
            yield prefix + entry.name, entry
            if entry.is_dir(follow_symlinks=False):
                yield from entries_of(entry.path, prefix + entry.name + b"/")


def found_in(top: str, folder: bytes = b"") -> Leftovers:
    """All that is in the directory, or only one folder of it."""
    start = os.path.join(os.fsencode(top), folder)
    entries = entries_of(start, folder + b"/" if folder else b"")
    found = {path: signature(entry.stat(follow_symlinks=False)) for path, entry in entries}
    return found | {folder: signature(os.lstat(start))} if folder else found


def without(tree: Tree, top: str, leftovers: Leftovers) -> Tree:
    """The tree less its leftovers. One that has been written to since is none."""
    listings: dict[bytes, bytes] = {}
    size, files = tree.size, tree.files
    root = os.fsencode(top) + b"/"

    def filtered(digest: bytes, prefix: bytes) -> bytes | None:
        nonlocal size, files
        kept = []
        for entry in tree.entries(digest):
            path = prefix + entry.name
            if entry.kind is Kind.DIRECTORY:
                if (below := filtered(entry.value, path + b"/")) is not None:
                    kept.append(entry._replace(value=below))
            elif (
                path not in leftovers or signature(os.lstat(root + path))[:3] != leftovers[path][:3]
            ):
                kept.append(entry)
            elif entry.kind is not Kind.LINK:
                size, files = size - leftovers[path][1], files - 1
        if not kept and prefix[:-1] in leftovers:
            return None
        listing = encode(kept)
        listings[digest := listing_digest(tree.name.basis, listing)] = listing
        return digest

    digest = filtered(bytes.fromhex(tree.name.hex), b"")
    assert digest is not None
    return Tree(tree.name._replace(hex=digest.hex()), listings, size, files)
