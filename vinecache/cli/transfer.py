"""`vinecache publish` and `vinecache fetch`"""

import click

from vinecache.cli.naming_output import ProgressLine, echo_json, echo_line, hash_option
from vinecache.errors import VinecacheError
from vinecache.naming.names import Cachename
from vinecache.service import daemon
from vinecache.service.wire import read_ticket
from vinecache.settings import cache_dir


@click.command()
@click.argument(
    "sources", metavar="PATH|URL...", type=click.Path(readable=False), nargs=-1, required=True
)
@click.option("--checksum", metavar="sha256:HEX", help="What a single URL must hold.")
@click.option("--remove", is_flag=True, help="Stop offering these.")
@hash_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def publish(
    sources: tuple[str, ...], checksum: str | None, remove: bool, algorithm: str, as_json: bool
) -> None:
    """Offer files, directories or URLs to `vinecache fetch`, and print their names.

    Nothing is copied: the daemon serves them from where they lie until it stops. If none runs,
    one is started on loopback.

    \b
    Example:
      vinecache publish env/ data.csv
    """
    if checksum and (len(sources) > 1 or "://" not in sources[0]):
        raise click.UsageError("--checksum needs exactly one URL")
    from vinecache.naming.namer import Namer
    from vinecache.naming.origins.origin import redacted
    from vinecache.service import publishing

    def shown(source: str) -> str:
        return redacted(source) if "://" in source else source

    if remove:
        if unknown := publishing.withdraw(sources, cache_dir()):
            raise VinecacheError(f"{shown(unknown[0])}: is not published")
        return
    with Namer(algorithm=algorithm) as namer, ProgressLine() as namer.progress:
        names = publishing.publish(sources, namer, checksum)
    pairs = list(zip(map(str, names), map(shown, sources), strict=True))
    if as_json:
        echo_json([{"name": name, "argument": label} for name, label in pairs])
    else:
        for name, label in pairs:
            echo_line(name, label)


@click.command()
@click.argument("name")
@click.argument("destination", metavar="DEST", type=click.Path(readable=False))
@click.option(
    "--ticket",
    metavar="FILE",
    type=click.Path(readable=False),
    help="The default is any in the cache folder.",
)
@click.option("--link", is_flag=True, help="Make read-only hard links instead of a copy.")
@click.option("--force", is_flag=True, help="Replace DEST if it exists.")
def fetch(name: str, destination: str, ticket: str | None, link: bool, force: bool) -> None:
    """Put what was published as NAME at DEST, verified, moving only what this node lacks.

    \b
    Example:
      vinecache fetch "$NAME" env
    """
    from vinecache.service.collecting import collect
    from vinecache.store.locations import node_store

    wanted = Cachename.parse(name)
    tickets = [read_ticket(ticket)] if ticket else daemon.tickets(cache_dir())
    collect(wanted, destination, node_store(), tickets, private=not link, replace=force)
