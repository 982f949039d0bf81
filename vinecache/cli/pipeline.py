"""`vinecache run` and `vinecache graph`."""

import functools
import gc
import itertools
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

import click

from vinecache.cli import complain
from vinecache.errors import VinecacheError
from vinecache.memo.changes import printable
from vinecache.pipeline import Counts, Note, Pipeline, Report, load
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

    They go to results/STEP beside the file. Each input file of a step is counted once: it ran,
    was cached (an earlier result is reused), failed, or is settled (skipped for lack of data).

    \b
    Example:
      vinecache run pipeline.toml --dry-run
      vinecache run pipeline.toml
    """
    gc.set_threshold(100_000)  # Records are many, and hold no cycles.
    try:
        if watch:
            _watch(file, as_json, options)
        pipeline = load(file)
        report = pipeline.run(**options)
    except KeyboardInterrupt:
        click.echo("vinecache: interrupted; finished work is kept", err=True)
        sys.exit(130)
    _print(pipeline, report, as_json, options["dry_run"])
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
            _print(pipeline, pipeline.run(**options), as_json, options["dry_run"])
            options["force"] = ()
        except BrokenPipeError:
            raise
        except (VinecacheError, OSError) as error:
            if pipeline is None:
                raise
            complain(error)
        wait(watches)


def _print(pipeline: Pipeline, report: Report, as_json: bool, dry_run: bool) -> None:
    if as_json:
        summary: dict[str, object] = {"steps": {s: c._asdict() for s, c in report.steps.items()}}
        if dry_run:
            summary["work"] = [note._asdict() for note in report.work]
        click.echo(json.dumps(summary))
    else:
        for note in report.work if dry_run else ():
            click.echo(_line(note))
        click.echo("\n".join(_summary(pipeline.layout.results, report, dry_run)))
    for kind, notes in (("settled", report.settled), ("failed", report.failures)):
        for step, group in itertools.groupby(notes, lambda note: note.step):
            for note in itertools.islice(group, _MOST_NOTES):
                click.echo(f"vinecache: {kind}: {_line(note)}", err=True)
            if rest := sum(1 for _ in group):
                click.echo(f"vinecache: {kind}: {step}: and {rest} more", err=True)


def _summary(results: str, report: Report, dry_run: bool) -> Iterator[str]:
    tallies = {step: _tally(counts, dry_run) for step, counts in report.steps.items()}
    left, middle = max(map(len, tallies)), max(map(len, tallies.values()))
    shown = min(os.path.relpath(results), results, key=len)
    for step, tally in tallies.items():
        path, counts = f"{results}/{step}", report.steps[step]
        place = f"-> {printable(shown)}/{step}{'/' * os.path.isdir(path)}"
        placed = not dry_run and counts.ran + counts.cached
        yield f"{step:{left}}  {tally:{middle}}  {place if placed else ''}".rstrip()
    if report.settled:
        yield "Settled: skipped for lack of data, until its input changes or arrives."
    if dry_run:
        yield "This was a dry run: nothing ran, and no result was changed."
    elif report.failures:
        yield "What failed is tried again by the next run."


def _tally(counts: Counts, dry_run: bool) -> str:
    words = ("to run" if dry_run else "ran", "cached", "settled", "failed")
    found = [f"{count} {word}" for count, word in zip(counts, words, strict=True) if count]
    return ", ".join(found)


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
