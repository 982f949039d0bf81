"""`vinecache name`"""

import click

from vinecache.cli.name_listing import print_names
from vinecache.cli.naming_output import hash_option


@click.command()
@click.argument(
    "arguments", metavar="PATH|URL|-...", type=click.Path(readable=False), nargs=-1, required=True
)
@hash_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def name(arguments: tuple[str, ...], algorithm: str, as_json: bool) -> None:
    """Print the cachenames of files, directories, URLs or standard input.

    An argument that has no name gets one line on standard error, and the exit status is 1.

    \b
    Example:
      vinecache name env/ data.csv https://example.org/data.tar.gz
    """
    print_names(arguments, algorithm, as_json)
