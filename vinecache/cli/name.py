"""`vinecache name`"""

import gc
import re
import sys

import click

from vinecache.cli import complain
from vinecache.cli.naming_output import ProgressLine, echo_json, echo_line, hash_option
from vinecache.errors import VinecacheError, one_line
from vinecache.naming.algorithms import new_hasher
from vinecache.naming.namer import Namer
from vinecache.naming.names import Cachename, Unnameable

Result = Cachename | Unnameable | OSError | VinecacheError


@click.command()
@click.argument("arguments", metavar="PATH|URL|-...", nargs=-1, required=True)
@hash_option
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def name(arguments: tuple[str, ...], algorithm: str, as_json: bool) -> None:
    """Print the cachenames of files, directories, URLs or standard input.

    An argument that has no name gets one line on standard error, and the exit status is 1.

    \b
    Example:
      vinecache name env/ data.csv https://example.org/data.tar.gz
    """
    gc.freeze()  # Or leaving takes milliseconds, spent on collecting what was imported.
    urls = [each for each in arguments if "://" in each and re.match(r"[A-Za-z][\w+.-]*://", each)]
    shown = {each: each for each in arguments}
    paths = list(shown.keys() - urls - {"-"})
    results: dict[str, Result] = {}
    with Namer(algorithm=algorithm) as namer, ProgressLine() as namer.progress:
        results.update(zip(paths, namer.paths(paths), strict=True))
        if "-" in arguments:
            results["-"] = _standard_input(algorithm)
        if urls:
            from vinecache.naming.origins.origin import redacted

            for url, origin in zip(urls, namer.origins([(url, None) for url in urls]), strict=True):
                results[url] = origin if isinstance(origin, VinecacheError) else origin.name
                shown[url] = redacted(url)

    records = []
    for argument in arguments:
        result, label = results[argument], shown[argument]
        if isinstance(result, Unnameable):
            result = VinecacheError(f"{label}: has no name: {result.reason}")
        if isinstance(result, Exception):
            complain(result)
            records.append({"argument": label, "name": None, "error": one_line(result)})
        elif as_json:
            records.append({"argument": label, "name": str(result)})
        else:
            echo_line(str(result), label)
    if as_json:
        echo_json(records)
    if any("error" in record for record in records):
        sys.exit(1)


def _standard_input(algorithm: str) -> Result:
    if sys.stdin is None:
        return VinecacheError("-: standard input is closed")
    hasher = new_hasher(algorithm)
    try:
        while chunk := sys.stdin.buffer.read(1 << 18):
            hasher.update(chunk)
    except OSError as error:
        return OSError(error.errno, error.strerror, "-")
    return Cachename("file", algorithm, hasher.hexdigest())
