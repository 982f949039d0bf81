"""Naming a directory tree."""

import os
import stat

from vinecache.errors import VinecacheError
from vinecache.naming.files import hash_file
from vinecache.naming.listing import Entry, Kind, encode, listing_digest
from vinecache.naming.names import Cachename
from vinecache.naming.tree import Tree
from vinecache.settings import StrPath


def scan_tree(path: StrPath | bytes, algorithm: str) -> Tree:
    """The tree as it is now, with no index."""
    listings: dict[bytes, bytes] = {}
    sizes = []

    def visit(directory: bytes) -> bytes:
        entries = []
        for name in os.listdir(directory):
            child = directory + b"/" + name
            mode = os.lstat(child).st_mode
            if stat.S_ISDIR(mode):
                entries.append(Entry(name, Kind.DIRECTORY, visit(child)))
            elif stat.S_ISLNK(mode):
                entries.append(Entry(name, Kind.LINK, os.readlink(child)))
            elif stat.S_ISREG(mode):
                digest, size = hash_file(child, algorithm)
                sizes.append(size)
                entries.append(Entry(name, Kind.EXECUTABLE if mode & 0o100 else Kind.FILE, digest))
            else:
                raise VinecacheError(f"{os.fsdecode(child)}: not a file, directory or link")
        listing = encode(entries)
        digest = listing_digest(algorithm, listing)
        listings[digest] = listing
        return digest

    name = Cachename("dir", algorithm, visit(os.fsencode(path)).hex())
    return Tree(name, listings, sum(sizes), len(sizes))
