"""`vinecache status`, `ls`, `gc` and `fsck`."""

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import click

from vinecache.errors import VinecacheError
from vinecache.memo.results import Results
from vinecache.store.locations import node_store
from vinecache.store.scratch import names_in
from vinecache.store.sizes import format_size, parse_size
from vinecache.store.store import Store

Command = TypeVar("Command", bound=Callable[..., None])


class Side(NamedTuple):
    label: str
    store: Store
    limit: int
    results: Results | None = None


def _options(command: Command) -> Command:
    command = click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command)
    return click.option(
        "--store",
        "which",
        type=click.Choice(["node", "manager"]),
        help="Only the workers' store (VINECACHE_NODE_DIR) or the manager's (VINECACHE_DIR).",
    )(command)


def _sides(which: str | None) -> Iterator[Side]:
    if which != "manager":
        store = node_store()
        yield Side("node", store, store.space.limit or 0)
    if which != "node":
        with contextlib.closing(Results()) as results:
            yield Side("manager", results.store, results.limit, results)


def _print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


@click.command()
@_options
def status(which: str | None, as_json: bool) -> None:
    """Show how full the stores are.

    \b
    Example:
      vinecache status --store node --json
    """
    report = {}
    for label, store, limit, results in _sides(which):
        names = set(names_in(store.folders.records.directory))
        used = results.usage() if results else store.space.measure()
        counts = {"entries": len(names)}
        if results:
            counts["results"] = results.count()
        else:
            counts["in_use"] = len(names.intersection(map(str, store.folders.names_in_use())))
        report[label] = {"path": store.root, "bytes": used, "limit": limit, **counts}
        if not as_json:
            details = ", ".join(f"{n} {what.replace('_', ' ')}" for what, n in counts.items())
            size = f"{format_size(used)} of {format_size(limit)}"
            click.echo(f"{label:<8} {size}, {details}  {store.root}")
    if as_json:
        _print_json(report)


@click.command()
@_options
def ls(which: str | None, as_json: bool) -> None:
    """List what the stores hold, the most recently used first. `*` marks what is in use.

    \b
    Example:
      vinecache ls --store node
    """
    from vinecache.cli.store_listing import entries, table

    rows = [row for side in _sides(which) for row in entries(side.label, side.store, side.results)]
    if as_json:
        # An entry a line. Asked to indent, the encoder is several times slower.
        click.echo("[" + ",\n ".join(map(json.dumps, rows)) + "]")
    else:
        click.echo("\n".join(table(rows)))


@click.command()
@click.option("--size", help="Shrink to this, such as 10G or 0. Default: each store's bound.")
@_options
def gc(size: str | None, which: str | None, as_json: bool) -> None:
    """Evict the least recently used entries, and remove what killed processes left.

    \b
    Example:
      vinecache gc --store node --size 10G
    """
    if size is not None and which is None:
        raise VinecacheError("--size needs --store node, or --store manager to evict task results")
    report = {}
    for label, store, limit, results in _sides(which):
        target = limit if size is None else parse_size(size, store.root)
        entries = freed = 0
        if results or os.path.isdir(store.root):
            entries, freed = (results or store).collect(target)
        report[label] = {"entries": entries, "bytes": freed}
        if not as_json:
            click.echo(f"{label:<8} evicted {entries} entries, freed {format_size(freed)}")
    if as_json:
        _print_json(report)


@click.command()
@click.option("--repair", is_flag=True, help="Remove what is wrong, so that it is fetched again.")
@_options
def fsck(repair: bool, which: str | None, as_json: bool) -> None:
    """Hash everything in the stores. Exits 1 if something is wrong and was not repaired.

    \b
    Example:
      vinecache fsck --repair
    """
    from vinecache.store import fsck as checking

    report = {}
    found = False
    for label, store, _, results in _sides(which):
        problems = [f"{path}: {cause}" for path, cause in checking.fsck(store, repair)]
        if results:
            problems += results.check(repair)
        found = found or bool(problems)
        report[label] = {"problems": problems, "repaired": repair and bool(problems)}
        if not as_json:
            for problem in problems:
                click.echo(problem)
            verdict = f"{len(problems)} problems, {'' if repair else 'not '}repaired"
            if not problems:
                used = os.path.isdir(store.root) or (results and results.count())
                verdict = "sound" if used else f"no store at {store.root}"
            click.echo(f"{label:<8} {verdict}")
    if as_json:
        _print_json(report)
    if found and not repair:
        sys.exit(1)
