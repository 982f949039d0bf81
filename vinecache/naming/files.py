"""Hashing one file."""

from vinecache.naming.algorithms import new_hasher
from vinecache.settings import StrPath


def hash_file(path: StrPath | bytes, algorithm: str) -> tuple[bytes, int]:
    """The raw digest and the size, with no index."""
    hasher, size = new_hasher(algorithm), 0
    with open(path, "rb", buffering=0) as stream:
        while chunk := stream.read(1 << 18):
            hasher.update(chunk)
            size += len(chunk)
    return hasher.digest(), size
