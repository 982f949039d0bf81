"""`vinecache watch`"""

import os
from typing import Any

import click

from vinecache.cli.naming_output import ProgressLine, echo_json, echo_line, hash_option
from vinecache.errors import VinecacheError, one_line
from vinecache.naming.local import ask
from vinecache.naming.namer import Namer
from vinecache.settings import cache_dir


@click.command()
@click.argument("directories", metavar="[DIR]...", type=click.Path(readable=False), nargs=-1)
@click.option("--remove", is_flag=True, help="Stop watching these directories.")
@hash_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def watch(directories: tuple[str, ...], remove: bool, algorithm: str, as_json: bool) -> None:
    """Have the daemon follow edits to directories, so that naming them needs no walk.

    Starts the daemon if none runs; `vinecache stop` ends it, and all watches. With no directory,
    lists those that are watched.

    \b
    Example:
      vinecache watch env/
    """
    if remove and not directories:
        raise click.UsageError("--remove needs a directory")
    watches = []
    for directory in directories:
        if not remove:
            watches.append(_add(directory, algorithm))
        elif not _ask_if_running("unwatch", os.fsencode(os.path.realpath(directory))):
            raise VinecacheError(f"{directory}: is not watched")
    if not directories:
        watches = _ask_if_running("list") or []
    if as_json:
        echo_json(watches)
    else:
        for each in watches:
            echo_line(_state(each), each["path"])


def _add(directory: str, algorithm: str) -> Any:
    from vinecache.service.daemon import ensure_running

    # Here rather than in the daemon, to show progress, and to start none for a bad directory.
    with Namer(algorithm=algorithm) as namer, ProgressLine() as namer.progress:
        namer.tree(directory)
    ensure_running(namer.cache_dir)
    try:
        return ask(namer.cache_dir, "watch", os.fsencode(os.path.realpath(directory)), algorithm)
    except OSError as error:
        raise VinecacheError(f"{directory}: the daemon did not answer: {one_line(error)}") from None


def _ask_if_running(*request: object) -> Any:
    try:
        return ask(cache_dir(), *request, timeout=30)
    except (FileNotFoundError, ConnectionRefusedError):
        return None


def _state(each: dict[str, Any]) -> str:
    if each["problem"]:
        return f"paused ({each['problem']})"
    if each["swept"]:
        return f"watching ({each['swept']} of {each['directories']} directories by stat)"
    return "watching"
