"""Runs the suites named on the command line, or all, and rewrites their part of the docs."""

import importlib
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from bench import report

SUITES = (
    "naming",
    "urls",
    "delivery",
    "delivery_shapes",
    "dispatch",
    "service",
    "memo",
    "pipeline",
)


def run(suite, scratch):
    rows = []
    for row in importlib.import_module(f"bench.{suite}").run(Path(scratch)):
        print(report.line(row), flush=True)
        rows.append(row)
    report.publish(suite, rows)


def main(chosen):
    if unknown := [suite for suite in chosen if suite not in SUITES]:
        sys.exit(f"bench: no suite {unknown[0]!r}; there are {', '.join(SUITES)}")
    with tempfile.TemporaryDirectory(prefix="vinecache-bench-") as scratch:
        os.environ["VINECACHE_DIR"] = f"{scratch}/cache"
        os.environ["VINECACHE_NODE_DIR"] = f"{scratch}/node"
        for suite in chosen or SUITES:
            # A process of its own, or its children would inherit earlier suites' peak memory.
            process = multiprocessing.get_context("fork").Process(target=run, args=(suite, scratch))
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(f"bench: the suite {suite} failed")
    report.chart()


main(sys.argv[1:])
