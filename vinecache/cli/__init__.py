"""`vinecache`: argument handling and output only."""

import importlib
import os
import sys

import click

import vinecache
from vinecache.errors import VinecacheError, one_line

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


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(vinecache.__version__, message="vinecache %(version)s")
def cli() -> None:
    """A content-addressed workflow cache for TaskVine.

    \b
    Example:
      vinecache name env/ data.csv
    """


def complain(error: BaseException) -> None:
    click.echo(f"vinecache: {one_line(error)}", err=True)


def main() -> None:
    try:
        cli(prog_name="vinecache")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (VinecacheError, OSError) as error:
        complain(error)
        sys.exit(1)
