"""What `vinecache name` does once its options are known. It needs no click."""

import gc
import sys
from collections.abc import Sequence

from vinecache.cli import complain
from vinecache.cli.naming_output import ProgressLine, echo_json, echo_line
from vinecache.errors import VinecacheError, one_line
from vinecache.naming.algorithms import DEFAULT, new_hasher
from vinecache.naming.namer import Namer
from vinecache.naming.names import Cachename, Unnameable

Result = Cachename | Unnameable | OSError | VinecacheError


def print_names(arguments: Sequence[str], algorithm: str = DEFAULT, as_json: bool = False) -> None:
    urls = [each for each in arguments if "://" in each and _has_scheme(each)]
    shown = {each: each for each in arguments}
    others = {"-", *urls}
    paths = [each for each in shown if each not in others]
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
    gc.freeze()  # Or leaving takes milliseconds, spent on collecting what was imported.
    if any("error" in record for record in records):
        sys.exit(1)


def _has_scheme(argument: str) -> bool:
    import re

    return bool(re.match(r"[A-Za-z][\w+.-]*://", argument))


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
