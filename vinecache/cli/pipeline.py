"""`vinecache run` and `vinecache graph`."""

import functools
import gc
import itertools
import json
import sys
from typing import Any

import click

from vinecache.cli import complain
from vinecache.errors import VinecacheError
from vinecache.memo.changes import printable
from vinecache.pipeline import Note, Report, load
from vinecache.pipeline.records import label

_MOST_NOTES = 20

_file = click.argument("file", default="pipeline.toml", type=click.Path())


@click.command()
@_file
@click.option("--json", "as_json", is_flag=True, help="Print the counts as JSON.")
@click.option(
    "--port", type=click.IntRange(0, 65535), help="Run on TaskVine workers (0: any port)."
)
@click.option("-j", "--jobs", type=click.IntRange(1), help="Local jobs at a time [default: cores].")
@click.option("-n", "--dry-run", is_flag=True, help="Say what would run and why; change nothing.")
@click.option("--force", multiple=True, metavar="STEP", help="Run this step even if it is current.")
@click.option("--watch", is_flag=True, help="Run again whenever a file arrives or changes.")
def run(file: str, as_json: bool, watch: bool, **options: Any) -> None:
    """Bring the results of a pipeline file up to date.

    \b
    Example:
      vinecache run pipeline.toml --dry-run
      vinecache run pipeline.toml
    """
    gc.set_threshold(100_000)  # Records are many, and hold no cycles.
    try:
        if watch:
            _watch(file, as_json, options)
        report = load(file).run(**options)
    except KeyboardInterrupt:
        click.echo("vinecache: interrupted; finished work is kept", err=True)
        sys.exit(130)
    _print(report, as_json, options["dry_run"])
    sys.exit(0 if report.ok else 1)


def _watch(file: str, as_json: bool, options: dict[str, Any]) -> None:
    from vinecache.pipeline.watch import Watch, inputs, wait

    pipeline = None
    while True:
        # Each is watched from before it is read, so that no edit falls in between.
        watches = [Watch([file, *(pipeline.files if pipeline else ())].copy)]
        try:
            pipeline = load(file)
            watches.append(Watch(functools.partial(inputs, pipeline)))
            _print(pipeline.run(**options), as_json, options["dry_run"])
            options["force"] = ()
        except BrokenPipeError:
            raise
        except (VinecacheError, OSError) as error:
            if pipeline is None:
                raise
            complain(error)
        wait(watches)


def _print(report: Report, as_json: bool, dry_run: bool) -> None:
    if as_json:
        summary: dict[str, object] = {"steps": {s: c._asdict() for s, c in report.steps.items()}}
        if dry_run:
            summary["work"] = [note._asdict() for note in report.work]
        click.echo(json.dumps(summary))
    else:
        for note in report.work if dry_run else ():
            click.echo(_line(note))
        width = max(map(len, report.steps))
        for step, (ran, cached, settled, failed) in report.steps.items():
            click.echo(
                f"{step:{width}}  {ran} {'to run' if dry_run else 'ran'}, {cached} cached, "
                f"{settled} settled, {failed} failed"
            )
    for kind, notes in (("settled", report.settled), ("failed", report.failures)):
        for step, group in itertools.groupby(notes, lambda note: note.step):
            for note in itertools.islice(group, _MOST_NOTES):
                click.echo(f"vinecache: {kind}: {_line(note)}", err=True)
            if rest := sum(1 for _ in group):
                click.echo(f"vinecache: {kind}: {step}: and {rest} more", err=True)


def _line(note: Note) -> str:
    return printable(f"{label(note.step, note.entity)}: {note.reason}")


@click.command()
@_file
@click.option("--format", "form", type=click.Choice(["mermaid", "dot"]), default="mermaid")
def graph(file: str, form: str) -> None:
    """Draw a pipeline, with each step marked as current or stale.

    \b
    Example:
      vinecache graph pipeline.toml --format dot | dot -Tsvg > pipeline.svg
    """
    from vinecache.pipeline.graph import Graph

    drawn = Graph.of(load(file))
    click.echo("\n".join(drawn.dot() if form == "dot" else drawn.mermaid()))
