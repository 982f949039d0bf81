"""Marks for some of a test's cases."""

import pytest


def slow(*cases):
    """A tuple is one case of several parameters."""
    spread = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*values, marks=pytest.mark.slow) for values in spread]
