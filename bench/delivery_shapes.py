"""The runs of `bench.delivery` on other shapes of input, and on both kinds of worker."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from bench import inputs
from bench.delivery import SIDES, compare
from bench.harness import Row

STATES = {"cold": None, "unchanged": None}


def run(scratch: Path) -> Iterable[Row]:
    scratch /= "shapes"  # Of its own, since a file is added to each tree.
    shapes = {
        "a 1 kB file": lambda: inputs.big_file(scratch, 1000),
        "a 1 MB file": lambda: inputs.big_file(scratch, 1_000_000),
        "a sparse file of 256 MiB": lambda: inputs.sparse_file(scratch, 256 << 20),
        "a tree 250 levels deep": lambda: inputs.deep_tree(scratch),
        "20,000 empty files": lambda: inputs.empty_files(scratch),
        "100 files of 1 to 4 MB": lambda: inputs.medium_files(scratch, 100),
    }
    for label, make in shapes.items():
        source = witness = make()
        if source.is_dir():
            (witness := source / "witness").write_text("what the task reads")
        yield from compare(scratch, label, source, witness, STATES, list(SIDES))
    label = "the same, not in the page cache"
    yield from compare(scratch, label, source, witness, STATES, list(SIDES), inputs.evict)
    shutil.rmtree(scratch)
