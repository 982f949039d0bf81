"""The process in which function steps run. It never imports the user's script."""

import json
import os
import pickle
import sys
import traceback

from vinecache.pipeline.jobs import CALL, LOG, MISSING_DATA_STATUS, WORK
from vinecache.pipeline.model import OUTPUT, MissingData
from vinecache.pipeline.modules import own_modules


def call(folder: str) -> int:
    """The exit status. After a failure, the last line of the log is its cause."""
    from pathlib import Path

    with open(f"{folder}/{LOG}", "ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.chdir(f"{folder}/{WORK}")
    try:
        with open(f"{folder}/{CALL}", "rb") as stream:
            search_path, mounts, entity = pickle.load(stream)
            sys.path[:] = dict.fromkeys(search_path + sys.path)
            parcel = pickle.Unpickler(stream)
            function, arguments = parcel.load(), parcel.load()
        paths = {mount: Path(folder, WORK, mount) for mount in mounts}
        value = function(**arguments, **paths, **entity)
        if value is not None:
            try:
                data = _as_bytes(value)
            except (TypeError, ValueError) as error:
                return _fail(f"it must return bytes, text or what JSON can hold: {error}", 1)
            Path(folder, WORK, OUTPUT).write_bytes(data)
    except MissingData as error:
        return _fail(str(error) or "the step says so", MISSING_DATA_STATUS)
    except (Exception, SystemExit) as error:
        sys.stdout.flush()
        traceback.print_tb(error.__traceback__ and error.__traceback__.tb_next)
        return _fail(f"{type(error).__name__}: {error}", 1)
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


def _as_bytes(value: object) -> bytes:
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape")
    return json.dumps(value).encode() + b"\n"


def _fail(cause: str, status: int) -> int:
    sys.stdout.flush()
    print("\n" + " ".join(cause.splitlines()), file=sys.stderr)
    return status


def serve() -> None:
    """Read folders from standard input. Answer each with a status, and whether any of the user's
    modules is loaded: another step must not find it as this one has left it."""
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb", buffering=0) as replies:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        environment, modules, has_own = dict(os.environ), len(sys.modules), False
        for line in requests:
            status = call(json.loads(line))
            if len(sys.modules) != modules:
                modules, has_own = len(sys.modules), bool(own_modules())
            replies.write(b"%d %d\n" % (status, has_own))
            if os.environ != environment:  # One job must not shape the result of the next.
                os.environ.clear()
                os.environ.update(environment)
