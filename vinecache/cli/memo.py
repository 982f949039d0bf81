"""`vinecache explain` and `vinecache forget`."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from vinecache.errors import VinecacheError

if TYPE_CHECKING:
    from vinecache.memo.explain import Run

_LABELS_SHOWN = 5
_SHORTEST_KEY = 8


@click.command()
@click.argument("text", default="")
@click.option("--all", "everything", is_flag=True, help="List every task, with its key.")
@click.option("--json", "as_json", is_flag=True, help="Print every task and change as JSON.")
def explain(text: str, everything: bool, as_json: bool) -> None:
    """Say why each task of the last run ran, and which failed.

    With TEXT, only the tasks whose command or function name contains it.

    \b
    Example:
      vinecache explain
      vinecache explain --json simulate
    """
    from vinecache.memo.explain import last_run
    from vinecache.memo.history import History
    from vinecache.memo.results import Results

    results = Results()
    run = last_run(History(results.cache_dir), results.store)
    if run is None:
        raise VinecacheError(f"{results.cache_dir}: no run with memoization is on record")
    chosen = run._replace(
        tasks=[task for task in run.tasks if text in task.label],
        failures=[failure for failure in run.failures if text in failure.label],
    )
    if as_json:
        click.echo(_json(chosen, len(run.tasks)))
    elif text and not (chosen.tasks or chosen.failures):
        raise VinecacheError(
            f"{text!r} is in no command or function name that ran or failed in {_heading(run)}"
        )
    else:
        click.echo("\n".join([_heading(run), *_sections(chosen, everything)]))


def _json(run: "Run", ran: int) -> str:
    tasks = []
    for task in run.tasks:
        changes = [
            change._asdict() | {"files": [{"path": p, "change": how} for p, how in change.files]}
            for change in task.changes
        ]
        tasks.append(task._asdict() | {"changes": changes})
    failures = [{"label": failure.label, "how": failure.how} for failure in run.failures]
    return json.dumps(run._asdict() | {"ran": ran, "tasks": tasks, "failures": failures})


def _heading(run: "Run") -> str:
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run.started))
    state = "" if run.ended else " (killed, or still running)"
    failed = f", {len(run.failures)} failed" if run.failures else ""
    recorded = "" if run.ended else f" ({run.recorded} finished and recorded)"
    counts = f"{len(run.tasks)} had to run{recorded}, {run.hits} cached{failed}"
    return f"{run.program or 'python'}, {started}{state}: {counts}"


def _sections(run: "Run", everything: bool) -> Iterator[str]:
    from vinecache.memo.changes import some

    def ran() -> Iterator[tuple[str, str]]:
        for task in run.tasks:
            key = f"{(task.key or '-')[:12]:12}  " if everything else ""
            sources = some([change.source for change in task.changes if change.source])
            yield task.reason, key + task.label + (f"  <- {sources}" if sources else "")

    yield from _grouped(ran(), everything)
    yield from _grouped(((f"failed: {one.how}", one.label) for one in run.failures), everything)


def _grouped(tasks: Iterable[tuple[str, str]], everything: bool) -> Iterator[str]:
    """Each reason with the labels that share it, the commonest first, and mere effects last."""
    from vinecache.memo.explain import REMAKE

    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for reason, label in tasks:
        groups[reason][label] += 1
    for reason, labels in sorted(groups.items(), key=lambda g: (g[0] == REMAKE, -g[1].total())):
        yield from ("", reason)
        shown = labels.most_common(None if everything else _LABELS_SHOWN)
        yield from (f"  {label}" + (f"  ({n} tasks)" if n > 1 else "") for label, n in shown)
        if hidden := labels.total() - sum(count for _, count in shown):
            yield f"  and {hidden} more (--all lists them)"


@click.command()
@click.argument("texts", metavar="[TEXT|KEY]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Forget every result.")
@click.option("--dry-run", is_flag=True, help="List the results, and forget none.")
@click.option("--json", "as_json", is_flag=True, help="Print their keys and labels as JSON.")
def forget(texts: tuple[str, ...], everything: bool, dry_run: bool, as_json: bool) -> None:
    """Forget recorded results, so that their tasks run again.

    Chooses the tasks whose command or function name contains TEXT, or whose key starts with KEY
    (8 digits or more). This also lifts the distrust that an audit left.

    \b
    Example:
      vinecache forget simulate
      vinecache forget --all
    """
    from vinecache.memo.results import Results

    if bool(texts) == everything or "" in texts:
        raise click.UsageError("say which results to forget, or give --all")
    keys = tuple(text for text in texts if len(text) >= _SHORTEST_KEY)
    results = Results()
    chosen = results.select(
        lambda key, label: everything or key.startswith(keys) or any(t in label for t in texts)
    )
    if texts and not chosen:
        raise VinecacheError(f"no recorded result matches {' or '.join(map(repr, texts))}")
    if not dry_run:
        results.forget(chosen)
    if as_json:
        click.echo(json.dumps([{"key": key, "label": label} for key, label in chosen.items()]))
    elif dry_run:
        click.echo("".join(f"{key[:12]}  {label}\n" for key, label in chosen.items()), nl=False)
    else:
        click.echo(f"Forgot {len(chosen)} result{'' if len(chosen) == 1 else 's'}.")
