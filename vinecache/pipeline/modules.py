"""Sending a function to the process that runs it."""

import io
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Mapping


def own_modules() -> dict[str, str]:
    """Module -> file, for the loaded modules that are the user's and not installed."""
    folders = {*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")}
    installed = tuple(os.path.join(folder, "") for folder in folders)
    files = {name: vars(module).get("__file__") for name, module in _loaded().items()}
    return {
        name: file
        for name, file in files.items()
        if isinstance(file, str)
        and file.endswith(".py")
        and not file.startswith(installed)
        and name.partition(".")[0] not in ("vinecache", "__main__")
    }


def _loaded() -> dict[str, object]:
    return {
        name: module
        for name, module in list(sys.modules.items())
        if type(module) is type(sys) and module.__name__ == name
    }


def pickled(function: Callable[..., object], arguments: Mapping[str, object]) -> bytes:
    """The user's code goes by value: it is what was fingerprinted, whatever the files hold now."""
    import cloudpickle

    from vinecache.pipeline.pickling import Pickler

    names = own_modules().keys() - cloudpickle.list_registry_pickle_by_value()
    for name in names:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        Pickler(data := io.BytesIO()).dump((function, arguments))
    finally:
        for name in names:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return data.getvalue()
