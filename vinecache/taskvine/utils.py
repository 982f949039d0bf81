"""As `ndcctools.taskvine.utils`. A function that uses these needs no vinecache on its worker."""

from typing import Any

from ndcctools.taskvine import utils


def __getattr__(name: str) -> Any:
    return getattr(utils, name)
