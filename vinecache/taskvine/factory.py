"""`Factory`, able to start `vinecache-worker`."""

import os
import shutil
import sys
from typing import Any

import ndcctools.taskvine as stock

WORKER = "vinecache-worker"


class Factory(stock.Factory):
    """Local workers are ours. Elsewhere, ask for them with `worker_binary="vinecache-worker"`."""

    def __init__(
        self,
        batch_type: str = "local",
        manager: Any = None,
        manager_host_port: str | None = None,
        manager_name: str | None = None,
        factory_binary: str | None = None,
        worker_binary: str | None = None,
        *args: Any,
        **options: Any,
    ) -> None:
        if worker_binary is None and batch_type == "local":
            worker_binary = _find(WORKER)
        elif worker_binary and os.sep not in worker_binary:
            worker_binary = _find(worker_binary) or worker_binary
        super().__init__(
            batch_type,
            manager,
            manager_host_port,
            manager_name,
            factory_binary,
            worker_binary,
            *args,
            **options,
        )


def _find(program: str) -> str | None:
    return shutil.which(program, path=os.path.dirname(sys.executable)) or shutil.which(program)
