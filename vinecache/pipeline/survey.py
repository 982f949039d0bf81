"""What a folder holds, by path."""

import os
from collections.abc import Iterator

from vinecache.errors import VinecacheError
from vinecache.naming.listing import Kind
from vinecache.naming.namer import Namer
from vinecache.naming.tree import Tree

FOLDER = "folder"
LINK = "link to "


def contents(tree: Tree, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each path with its content name, FOLDER, or LINK and the link's text."""
    file = f"file-{tree.name.basis}-"
    plain, executable = Kind.FILE, Kind.EXECUTABLE
    for path, (_, kind, value) in tree.walk():
        if kind is plain:
            what = file + value.hex()
        elif kind is executable:
            what = f"{file}{value.hex()}-x"
        else:
            what = LINK + os.fsdecode(value) if kind is Kind.LINK else FOLDER
        yield prefix + os.fsdecode(path), what


def survey(namer: Namer, folder: str, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Much quicker than naming each file. Nothing, if the folder as a whole has no name."""
    try:
        return contents(namer.tree(folder), prefix)
    except (OSError, VinecacheError):
        return iter(())
