"""Starting one of our modules in a new interpreter."""

import os
import sys


def python_command(module: str) -> list[str]:
    """Runs a module of ours, which nothing in the working directory can shadow."""
    return [sys.executable, "-P", "-m", module]


def python_environment() -> dict[str, str]:
    """Finds this copy of vinecache, also if the script found it through `sys.path`."""
    root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    if os.path.basename(root) in ("site-packages", "dist-packages"):
        return dict(os.environ)
    path = filter(None, (os.environ.get("PYTHONPATH"), root))
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path)}
