"""Incremental pipelines."""
