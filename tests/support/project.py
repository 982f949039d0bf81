"""A folder with a pipeline in it, and the ways that tests look at it."""

import json
import os
import subprocess
import time
from pathlib import Path

from vinecache.pipeline import Pipeline

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE = (EXAMPLES / "pipeline_toml/pipeline.toml").read_text()


class Project:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def pipeline(self, name="pipeline", **options):
        """With the folder `books` as its source."""
        pipeline = Pipeline(name, self.root, **options)
        pipeline.source("books", "books")
        return pipeline

    def counting(self, command="wc -w < text > out", name="pipeline", **options):
        pipeline = self.pipeline(name)
        pipeline.step("count", command, each={"text": "books"}, **options)
        pipeline.step("total", "cat ./counts/* | paste -sd+ - > out", all={"counts": "count"})
        return pipeline

    def results(self):
        top = self.root / "results"
        files = (path for path in top.rglob("*") if path.is_file())
        return {str(path.relative_to(top)): path.read_text().strip() for path in files}

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(["vinecache", *arguments], cwd=self.root, text=True, **options)

    def cli(self, *arguments):
        command = ["vinecache", *arguments]
        return subprocess.run(command, cwd=self.root, text=True, capture_output=True)


def counts(report):
    """Step -> (ran, cached, settled, failed), from a report or a line of JSON."""
    if isinstance(report, str):
        return {step: tuple(n.values()) for step, n in json.loads(report)["steps"].items()}
    return {step: tuple(numbers) for step, numbers in report.steps.items()}


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Inventory:
    """A source in memory, which fails when told to."""

    type = "rows"

    def __init__(self, rows, identity="inventory"):
        self.rows = rows
        self.identity = identity
        self.fault = None
        self.batches = []
        self.after_load = lambda: None

    def entities(self):
        if self.fault == "listing fails":
            raise ConnectionError("the database is down")
        return [] if self.fault == "lists nothing" else [*self.rows, *self.rows]

    def load(self, entities):
        self.batches.append(len(entities))
        if self.fault == "loading fails":
            raise ConnectionError("the database is down")
        wanted = [] if self.fault == "loads nothing" else entities
        loaded = {entity: self.rows[entity] for entity in wanted if self.rows[entity] is not None}
        self.after_load()
        return loaded


def cache_files(folder):
    return [p for p in Path(os.environ["VINECACHE_DIR"], folder).rglob("*") if p.is_file()]
