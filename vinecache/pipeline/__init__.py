"""Incremental pipelines: a hash for every step, and staleness for every entity."""

from vinecache.pipeline.file import load
from vinecache.pipeline.model import MissingData, PipelineError
from vinecache.pipeline.pipeline import Pipeline
from vinecache.pipeline.reader import EntityRecord, Run
from vinecache.pipeline.report import Counts, Note, Report
from vinecache.pipeline.sources import Source

__all__ = [
    "Counts",
    "EntityRecord",
    "MissingData",
    "Note",
    "Pipeline",
    "PipelineError",
    "Report",
    "Run",
    "Source",
    "load",
]
