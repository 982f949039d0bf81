"""`vinecache diff`"""

import os
import re
import sys
from contextlib import suppress

import click

from vinecache.cli import complain
from vinecache.cli.naming_output import ProgressLine, echo_json, echo_line, hash_option
from vinecache.errors import VinecacheError
from vinecache.naming.listing import Entry, Kind
from vinecache.naming.namer import Namer
from vinecache.naming.names import Cachename
from vinecache.naming.tree import Tree, differences
from vinecache.settings import cache_dir

_START_OF_A_NAME = re.compile(r"(dir|file|url|task)-[a-z0-9]+-[0-9a-f]{8,}")


@click.command()
@click.argument("first", metavar="A", type=click.Path(readable=False))
@click.argument("second", metavar="B", type=click.Path(readable=False))
@hash_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def diff(first: str, second: str, algorithm: str, as_json: bool) -> None:
    """List the entries in which two directories differ.

    A and B are paths, or cachenames of directories that `vinecache ls` shows. A name may be
    cut short after 8 digits.

    Each entry is added, removed, changed (its bytes or link text), mode (only its executable bit)
    or kind (say, a file became a link). The exit status is 0 if they are the same, 1 if they
    differ, and 2 on trouble.

    \b
    Example:
      vinecache diff env/ env-new/
    """
    try:
        stored = {each: tree for each in (first, second) if (tree := _stored(each))}
        algorithm = next((tree.name.basis for tree in stored.values()), algorithm)
        with Namer(algorithm=algorithm) as namer, ProgressLine() as namer.progress:
            a, b = (stored.get(each) or namer.tree(each) for each in (first, second))
        found = list(differences(a, b))
    except (OSError, VinecacheError) as error:
        complain(error)
        sys.exit(2)
    if as_json:
        echo_json(
            [
                {
                    "path": os.fsdecode(each.path),
                    "change": each.change,
                    "before": _described(each.before),
                    "after": _described(each.after),
                }
                for each in found
            ]
        )
    else:
        for each in found:
            kinds = {entry.kind for entry in (each.before, each.after) if entry}
            echo_line(f"{each.change:7}", each.path + b"/" * (kinds == {Kind.DIRECTORY}))
    sys.exit(1 if found else 0)


def _stored(argument: str) -> Tree | None:
    """None if it is a path, as all is that exists or is no cachename."""
    if os.path.lexists(argument) or "/" in argument or not _START_OF_A_NAME.match(argument):
        return None
    from vinecache.store.locations import node_store
    from vinecache.store.scratch import names_in
    from vinecache.store.store import Missing, Store

    stores = node_store(), Store(os.path.join(cache_dir(), "store"))
    try:
        names = {Cachename.parse(argument)}
    except VinecacheError:
        held = (text for store in stores for text in names_in(store.folders.records.directory))
        names = {Cachename.parse(text) for text in held if text.startswith(argument)}
    if len(names) > 1:
        raise VinecacheError(f"{argument}: {len(names)} stored names start so; see `vinecache ls`")
    for store in stores if names else ():
        with suppress(Missing):
            return store.tree(*names)
    raise VinecacheError(f"{argument}: is in neither store of this host; see `vinecache ls`")


def _described(entry: Entry | None) -> dict[str, str] | None:
    if entry is None:
        return None
    if entry.kind is Kind.LINK:
        return {"kind": "link", "text": os.fsdecode(entry.value)}
    return {"kind": entry.kind.name.lower(), "digest": entry.value.hex()}
