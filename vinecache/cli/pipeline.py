"""`vinecache run` and `vinecache graph`."""

import functools
import gc
import itertools
import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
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
            click.echo(printable(f"{label(note.step, note.entity)}: {note.reason}"))
        click.echo("\n".join(_summary(pipeline.layout.results, report, dry_run)))
    blocked = set(report.blocked)
    settled = [note for note in report.settled if note not in blocked]
    for kind, notes in (("failed", report.failures), ("settled", settled)):
        for step, group in itertools.groupby(notes, lambda note: note.step):
            for line in _by_reason(step, group):
                click.echo(f"vinecache: {kind}: {line}", err=True)


def _by_reason(step: str, notes: Iterable[Note]) -> Iterator[str]:
    alike = defaultdict(list)
    for note in notes:
        alike[note.reason].append(note)
    groups = list(alike.values())
    for first, *others in groups[:_MOST_NOTES]:
        more = f" and {len(others)} more" if others else ""
        yield printable(f"{label(step, first.entity)}{more}: {first.reason}")
    if rest := sum(map(len, groups[_MOST_NOTES:])):
        yield f"{step}: and {rest} more"


def _summary(results: str, report: Report, dry_run: bool) -> Iterator[str]:
    blocked = Counter(note.step for note in report.blocked)
    tallies = {step: _tally(n, blocked[step], dry_run) for step, n in report.steps.items()}
    left, middle = max(map(len, tallies)), max(map(len, tallies.values()))
    shown = min(os.path.relpath(results), results, key=len)
    for step, tally in tallies.items():
        path, counts = f"{results}/{step}", report.steps[step]
        place = f"-> {printable(shown)}/{step}{'/' * os.path.isdir(path)}"
        placed = not dry_run and counts.ran + counts.cached
        yield f"{step:{left}}  {tally:{middle}}  {place if placed else ''}".rstrip()
    if len(report.settled) > len(report.blocked):
        yield "Settled: skipped for lack of data, until its input changes or arrives."
    if dry_run:
        yield "This was a dry run: nothing ran, and no result was changed."
    elif report.failures:
        yield "What failed is tried again by the next run."


def _tally(counts: Counts, blocked: int, dry_run: bool) -> str:
    words = ("to run" if dry_run else "ran", "cached", "settled", "failed", "blocked by a failure")
    numbers = (*counts._replace(settled=counts.settled - blocked), blocked)
    found = [f"{count} {word}" for count, word in zip(numbers, words, strict=True) if count]
    return ", ".join(found)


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
