"""Runs TaskVine's own code with our classes, without copying it or changing it for others."""

from types import FunctionType
from typing import Any


def rebound(function: Any, **names: Any) -> Any:
    """The same function, in which these global names mean something else."""
    twin = FunctionType(
        function.__code__,
        {**function.__globals__, **names},
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    twin.__doc__ = function.__doc__
    return twin
