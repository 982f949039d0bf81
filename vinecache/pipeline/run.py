"""A run, from plan to published results."""

import contextlib
import tempfile
from collections.abc import Callable
from typing import NamedTuple

from vinecache.memo.results import Results
from vinecache.naming.namer import Namer
from vinecache.pipeline.evaluate import Evaluation
from vinecache.pipeline.execute import Executor
from vinecache.pipeline.hashes import ALGORITHM
from vinecache.pipeline.interrupts import Interrupts
from vinecache.pipeline.layout import Layout
from vinecache.pipeline.ledger import Ledger
from vinecache.pipeline.owners import Owners
from vinecache.pipeline.plan import Plan
from vinecache.pipeline.publish import Publisher
from vinecache.pipeline.reasons import note_in_history
from vinecache.pipeline.records import State
from vinecache.pipeline.report import Report
from vinecache.pipeline.sandbox import clear_abandoned
from vinecache.pipeline.sources import KEPT_CHANGING
from vinecache.pipeline.work import Attempts

PASSES = 3  # A run starts over when an input changed between being named and being copied.


class Options(NamedTuple):
    port: int | None
    jobs: int | None
    forced: frozenset[str]
    dry_run: bool
    title: str  # For `vinecache explain`.


def run(
    make_plan: Callable[[Namer], Plan], layout: Layout, cache_dir: str, options: Options
) -> Report:
    with contextlib.ExitStack() as stack:
        interrupts = Interrupts()
        stack.enter_context(interrupts.caught())
        namer = stack.enter_context(contextlib.closing(Namer(cache_dir, ALGORITHM)))
        plan = make_plan(namer)
        Owners(layout, plan)  # Refuses now what publishing would refuse after all the work.
        results = stack.enter_context(contextlib.closing(Results(cache_dir, ALGORITHM)))
        previous = stack.enter_context(contextlib.closing(Ledger.open(layout.ledger)))
        attempts = Attempts()
        if options.dry_run:
            evaluation = Evaluation(plan, namer, results, previous, options.forced, attempts)
            evaluation.run(attempts.pretend, None)
            return evaluation.report

        clear_abandoned()
        stream = stack.enter_context(tempfile.TemporaryFile())
        executor = Executor(results, attempts, interrupts, layout, options.port, options.jobs)
        with contextlib.closing(executor):
            for passes_left in reversed(range(PASSES)):
                executor.begin(plan)
                evaluation = Evaluation(plan, namer, results, previous, options.forced, attempts)
                evaluation.run(executor.perform, stream)
                report = evaluation.report
                if not passes_left or not any(KEPT_CHANGING in n.reason for n in report.failures):
                    break
                attempts.outcomes = {
                    key: outcome
                    for key, outcome in attempts.outcomes.items()
                    if outcome[0] is State.FAILED
                }
                stream.seek(0)
                stream.truncate()
                plan = make_plan(namer)
        attempts.outcomes.clear()
        Publisher(layout, namer, results).publish(plan, stream)
        with contextlib.suppress(OSError):
            note_in_history(report, cache_dir, options.title)
        return report
