"""Which code is the user's own, and the versions of the rest.

importlib.metadata would read the file list of every distribution. This reads one, usually.
"""

import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES

import vinecache
from vinecache.naming.algorithms import digest_of, new_hasher
from vinecache.naming.files import hash_file

Versions = dict[str, str]  # Such as {"package numpy": "2.1.0"}.

PYTHON = f"{sys.implementation.name} {sys.version.split()[0]}"
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SITE_FOLDERS = ("site-packages", "dist-packages")
_COMPILED = tuple(EXTENSION_SUFFIXES)
_REQUIREMENT = re.compile(r"^Requires-Dist: *([\w.-]+)(?!.*\bextra *==)", re.MULTILINE)


def versions_of_namespace(namespace: dict[str, object]) -> Versions | None:
    """For a module's globals. None if it is the user's own."""
    name, path = namespace.get("__name__"), namespace.get("__file__")
    if not isinstance(name, str) or name == "__main__":
        return None
    return versions_of(name, path if isinstance(path, str) else None)


@cache
def versions_of(module: str, path: str | None) -> Versions | None:
    """What identifies the module at `path`, or None if it is the user's own."""
    top = module.partition(".")[0]
    if top == "vinecache":
        return {"package vinecache": vinecache.__version__}
    if path is None:  # Built in, made by its parent, or a namespace package.
        if top in sys.stdlib_module_names:
            return {}
        parent = sys.modules.get(module.rpartition(".")[0])
        inherited = versions_of_namespace(vars(parent)) if parent else None
        return None if hasattr(sys.modules.get(module), "__path__") else inherited
    path = os.path.abspath(path)
    root = _import_root(module, path)
    if path.startswith(_STANDARD_LIBRARY) and os.path.basename(root) not in _SITE_FOLDERS:
        return {}
    relative = os.path.relpath(path, root)
    if owner := _owner(root, relative):
        return _with_requirements(root, owner)
    if os.path.basename(root) in _SITE_FOLDERS and not os.path.islink(os.path.join(root, top)):
        return {f"package {top}": _code_digest(os.path.join(root, relative.split(os.sep)[0]))}
    if path.endswith(_COMPILED):
        return {f"extension {module}": hash_file(path, "blake3")[0].hex()}
    return None


def _import_root(module: str, path: str) -> str:
    """The entry of sys.path under which the module was found."""
    parts = path.split(os.sep)
    for depth in range(len(parts) - 1, 0, -1):
        if parts[depth - 1] in _SITE_FOLDERS:
            return os.sep.join(parts[:depth])
    depth = module.count(".") + 1 + parts[-1].startswith("__init__.")
    return os.sep.join(parts[:-depth]) or os.sep


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


@cache
def _distributions(root: str) -> dict[str, str]:
    """Name -> metadata folder. Beside the user's sources, .egg-info marks an editable install."""
    kinds = (".dist-info", ".egg-info") if os.path.basename(root) in _SITE_FOLDERS else ".dist-info"
    try:
        entries = sorted(os.listdir(root))
    except OSError:
        return {}
    return {_normal(e.partition("-")[0]): e for e in entries if e.endswith(kinds)}


def _read(*path: str) -> str:
    try:
        with open(os.path.join(*path), encoding="utf-8", errors="replace") as stream:
            return stream.read()
    except OSError:
        return ""


def _owner(root: str, relative: str) -> str | None:
    """The distribution that installed the file. The likeliest names are tried first."""
    top = relative.split(os.sep)[0].partition(".")[0]
    known, guess = _distributions(root), _normal(top).strip("_")
    for name in sorted(known, key=lambda name: (name != guess, guess not in name)):
        if known[name].endswith(".egg-info"):
            if top in _read(root, known[name], "top_level.txt").split():
                return name
        elif f"\n{relative}," in "\n" + _read(root, known[name], "RECORD"):
            return name
    return None


@cache
def _with_requirements(root: str, first: str) -> Versions:
    """A package computes with what it requires, so those versions count too."""
    versions: Versions = {}
    pending = [(root, first)]
    while pending:
        root, name = pending.pop()
        if f"package {name}" in versions:
            continue
        folder = os.path.join(root, _distributions(root)[name])
        headers = (_read(folder, "METADATA") or _read(folder, "PKG-INFO")).partition("\n\n")[0]
        stated = re.search(r"^Version: *(\S+)", headers, re.MULTILINE)
        versions[f"package {name}"] = (stated[1] if stated else folder) + _local_build(folder)
        for required in map(_normal, _REQUIREMENT.findall(headers)):
            roots = (at for at in (root, *sys.path) if required in _distributions(at))
            if found := next(roots, None):
                pending.append((found, required))
    return versions


def _local_build(folder: str) -> str:
    """`pip install .` installs new code under an old version, so then the files' hashes count."""
    if not os.path.exists(os.path.join(folder, "direct_url.json")):
        return ""
    lines = _read(folder, "RECORD").splitlines()
    files = sorted(line for line in lines if not re.search(r"^\.\.|\.dist-info/|\.pyc,", line))
    return "+" + digest_of("blake3", "\n".join(files).encode()).hex()[:32]


@cache
def _code_digest(path: str) -> str:
    """For a package that was installed without metadata."""
    hasher = new_hasher("blake3")
    for file in sorted(_code_files(path)):
        hasher.update(os.fsencode(file[len(path) :]) + b"\0" + hash_file(file, "blake3")[0])
    return hasher.hexdigest()


def _code_files(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    for folder, _, names in os.walk(path):
        yield from (os.path.join(folder, n) for n in names if n.endswith((".py", *_COMPILED)))
