"""Which loaded modules are the user's own."""

import os
import site
import sys
import sysconfig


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
