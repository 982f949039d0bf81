"""Incremental pipelines: a hash for every step, and staleness for every entity."""

import importlib
from typing import TYPE_CHECKING

from vinecache.pipeline.model import MissingData, PipelineError
from vinecache.pipeline.report import Counts, Note, Report

if TYPE_CHECKING:
    from vinecache.pipeline.file import load
    from vinecache.pipeline.pipeline import Pipeline
    from vinecache.pipeline.reader import EntityRecord, Run
    from vinecache.pipeline.sources import Source
else:
    _MODULES = {
        "load": "file",
        "Pipeline": "pipeline",
        "EntityRecord": "reader",
        "Run": "reader",
        "Source": "sources",
    }

    def __getattr__(name):
        # On first use: on a worker, each job of a function step imports this package anew.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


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
