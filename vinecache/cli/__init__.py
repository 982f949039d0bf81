"""`vinecache`: argument handling and output only."""

import gc
import os
import sys

from vinecache.errors import VinecacheError, one_line
from vinecache.naming.algorithms import ALGORITHMS, DEFAULT

# Command -> its module in this package. Each is imported only when it is asked for.
COMMANDS = {
    "name": "name",
    "diff": "diff",
    "watch": "watch",
    "serve": "daemon",
    "stop": "daemon",
    "publish": "transfer",
    "fetch": "transfer",
    "status": "store",
    "ls": "store",
    "gc": "store",
    "fsck": "store",
    "explain": "memo",
    "forget": "memo",
    "run": "pipeline",
    "graph": "pipeline",
}


def complain(error: BaseException) -> None:
    _flush()
    if sys.stderr:
        print(f"vinecache: {one_line(error)}", file=sys.stderr)


def main() -> None:
    try:
        try:
            _run(sys.argv[1:])
        finally:
            _flush()
    except KeyboardInterrupt:
        sys.exit("\nAborted!")  # As click says it.
    except (VinecacheError, OSError) as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # What could not be written is dropped.
        if isinstance(error, BrokenPipeError):
            sys.exit(141)
        complain(error)
        sys.exit(1)


def _run(words: list[str]) -> None:
    # Importing click would be half of the time of a plain `name`, so that is parsed here.
    match words:
        case ["name", "--hash", algorithm, *arguments] if algorithm in ALGORITHMS:
            pass
        case ["name", *arguments]:
            algorithm = DEFAULT
        case _:
            arguments = []
    if arguments and not any(map(_is_option, arguments)):
        gc.disable()  # Imports and listings make many objects, and no cycles.
        from vinecache.cli.name_listing import print_names

        print_names(arguments, algorithm)
    else:
        from vinecache.cli.group import cli

        cli(words, prog_name="vinecache")


def _is_option(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _flush() -> None:
    if sys.stdout:
        sys.stdout.flush()
