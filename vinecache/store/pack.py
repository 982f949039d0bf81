"""A tree as one tar file, which GNU tar and busybox unpack exactly."""

import os
import stat
from typing import BinaryIO

from vinecache.errors import ChangedError
from vinecache.naming.algorithms import new_hasher
from vinecache.naming.listing import Kind
from vinecache.naming.tree import Tree
from vinecache.settings import StrPath
from vinecache.store.objects import SEAL_NS

_BLOCK = 512
_FIELD = 100  # Longer names and link texts go into a GNU record of their own.
_MODES = {Kind.FILE: 0o400, Kind.EXECUTABLE: 0o500, Kind.DIRECTORY: 0o700, Kind.LINK: 0o777}
_MTIME = b"%011o\0" % (SEAL_NS // 10**9)


def write_pack(tree: Tree, root: StrPath, stream: BinaryIO) -> None:
    """Raises ChangedError unless every file under `root` is what the tree says."""
    prefix = os.fsencode(root) + b"/"
    for relative, (_, kind, value) in tree.walk():
        member = b"./" + relative
        if kind is Kind.DIRECTORY:
            stream.write(_header(member + b"/", b"5", _MODES[kind]))
        elif kind is Kind.LINK:
            stream.write(_header(member, b"2", _MODES[kind], link=value))
        elif _pack_file(prefix + relative, member, _MODES[kind], tree.name.basis, stream) != value:
            raise ChangedError(f"{os.fsdecode(prefix + relative)}: changed since it was named")
    stream.write(bytes(20 * _BLOCK))


def _pack_file(
    path: bytes, member: bytes, mode: int, algorithm: str, stream: BinaryIO
) -> bytes | None:
    """The digest of what was written, or None if there is no such file any more."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        info = os.fstat(descriptor)
        if not stat.S_ISREG(info.st_mode):
            return None
        hasher, left = new_hasher(algorithm), info.st_size
        stream.write(_header(member, b"0", mode, left))
        while left:
            if not (chunk := os.read(descriptor, min(left, 1 << 20))):
                return None
            hasher.update(chunk)
            stream.write(chunk)
            left -= len(chunk)
        stream.write(bytes(-info.st_size % _BLOCK))
        return hasher.digest()
    finally:
        os.close(descriptor)


def _header(name: bytes, kind: bytes, mode: int, size: int = 0, link: bytes = b"") -> bytes:
    # Written here because `tarfile` takes ten times as long for each header.
    extensions = b""
    for text, long_kind in ((link, b"K"), (name, b"L")):
        if len(text) >= _FIELD:
            extensions += _header(b"././@LongLink", long_kind, 0, len(text) + 1)
            extensions += text + bytes(_BLOCK - len(text) % _BLOCK)
    size_field = b"%011o\0" % size if size < 8**11 else b"\x80" + size.to_bytes(11)
    owners = b"0000000\0" * 2
    head = name[:_FIELD].ljust(_FIELD, b"\0") + b"%07o\0" % mode + owners + size_field + _MTIME
    tail = kind + link[:_FIELD].ljust(_FIELD, b"\0") + b"ustar  \0"
    checksum = b"%06o\0 " % (sum(head) + 8 * ord(" ") + sum(tail))
    return extensions + (head + checksum + tail).ljust(_BLOCK, b"\0")
