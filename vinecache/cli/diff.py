"""`vinecache diff`"""

import os
import sys

import click

from vinecache.cli import complain
from vinecache.cli.naming_output import ProgressLine, echo_json, echo_line, hash_option
from vinecache.errors import VinecacheError
from vinecache.naming.listing import Entry, Kind
from vinecache.naming.namer import Namer
from vinecache.naming.tree import differences


@click.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@hash_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def diff(first: str, second: str, algorithm: str, as_json: bool) -> None:
    """List the entries in which two directories differ.

    Each is added, removed, changed (its bytes or link text), mode (only its executable bit) or
    kind (say, a file became a link). The exit status is 0 if they are the same, 1 if they differ,
    and 2 on trouble.

    \b
    Example:
      vinecache diff env/ env-new/
    """
    try:
        with Namer(algorithm=algorithm) as namer, ProgressLine() as namer.progress:
            found = list(differences(namer.tree(first), namer.tree(second)))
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


def _described(entry: Entry | None) -> dict[str, str] | None:
    if entry is None:
        return None
    if entry.kind is Kind.LINK:
        return {"kind": "link", "text": os.fsdecode(entry.value)}
    return {"kind": entry.kind.name.lower(), "digest": entry.value.hex()}
