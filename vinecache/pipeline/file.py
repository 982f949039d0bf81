"""Pipelines from TOML files."""

import contextlib
import os
import sys
import tomllib
from collections.abc import Callable, Iterable
from typing import Any

from vinecache.pipeline.model import PipelineError, Step, table, text, unknown
from vinecache.pipeline.pipeline import Pipeline
from vinecache.settings import StrPath

MAX_FILE_SIZE = 4 << 20

_TOP_KEYS = ("sources", "steps", "resources", "structure", "results", "upstream")
_SOURCE_KEYS = ("path", "pattern", "type", "identity")
_RESOURCE_KEYS = ("path", "value", "variable", "identity")
_STEP_KEYS = ("command", "function", *Step._fields[1:])

# Module -> the folder of the pipeline file that brought it in. The next load imports them afresh.
_imported: dict[str, str] = {}


def load(path: StrPath) -> Pipeline:
    """The pipeline in a TOML file. Its paths are relative to the file's folder."""
    _forget_modules()
    return _load(os.fspath(path), ())


def _forget_modules(but_those_of: str | None = None) -> None:
    for name, root in list(_imported.items()):
        if root != but_those_of:
            del _imported[name]
            sys.modules.pop(name, None)


def _load(path: str, later_phases: tuple[str, ...]) -> Pipeline:
    try:
        if os.path.realpath(path) in later_phases:
            raise PipelineError("is its own upstream")
        return _build(path, _parse(path), (*later_phases, os.path.realpath(path)))
    except PipelineError as error:
        raise PipelineError(f"{path}: {error}") from None


def _parse(path: str) -> dict[str, Any]:
    with open(path, "rb") as stream:
        data = stream.read(MAX_FILE_SIZE + 1)
    if len(data) > MAX_FILE_SIZE:
        raise PipelineError(f"a pipeline file may hold at most {MAX_FILE_SIZE >> 20} MiB")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PipelineError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    except ValueError as error:
        raise PipelineError(str(error)) from None
    except RecursionError:
        raise PipelineError("its values are nested too deeply") from None


def _build(path: str, top: dict[str, Any], phases: tuple[str, ...]) -> Pipeline:
    _fields("", top, _TOP_KEYS)
    folder, file = os.path.split(path)
    upstream = None
    if "upstream" in top:
        upstream = _load(os.path.join(folder, text("upstream", top["upstream"])), phases)
    pipeline = Pipeline(
        file.removesuffix(".toml"),
        folder,
        results=text("results", top.get("results", "results")),
        structure=top.get("structure"),
        upstream=upstream,
    )
    pipeline.files.append(path)
    for name, value in table("sources", top.get("sources", {})).items():
        fields = _fields(f"sources.{name}", value, _SOURCE_KEYS)
        pipeline.source(name, text(f"sources.{name}.path", fields.pop("path", None)), **fields)
    for name, value in table("resources", top.get("resources", {})).items():
        pipeline.resource(name, **_fields(f"resources.{name}", value, _RESOURCE_KEYS))
    if not table("steps", top.get("steps", {})):
        raise PipelineError("steps: there are none; add a [steps.NAME] table")
    for name, value in top["steps"].items():
        fields = _fields(f"steps.{name}", value, _STEP_KEYS)
        if ("command" in fields) == ("function" in fields):
            raise PipelineError(f"steps.{name}: needs either a command or a function")
        if "function" in fields:
            task = _import(f"steps.{name}.function", fields.pop("function"), pipeline)
        else:
            task = fields.pop("command")
        pipeline.step(name, task, **fields)
    return pipeline


def _fields(key: str, value: object, valid: Iterable[str]) -> dict[str, Any]:
    fields = table(key, value)
    for field in fields:
        if field not in valid:
            raise unknown(f"{key}.{field}" if key else field, "key", field, valid)
    return fields


def _import(key: str, reference: object, pipeline: Pipeline) -> Callable[..., object]:
    import importlib

    from vinecache.memo.functions import Fingerprinter
    from vinecache.pipeline.modules import own_modules

    module_name, _, attribute = text(key, reference).partition(":")
    if not attribute:
        raise PipelineError(f'{key}: write it as "module:function"')
    _forget_modules(but_those_of=pipeline.root)  # Another phase's folder may use the same names.
    sys.path[:] = [pipeline.root, *(path for path in sys.path if path != pipeline.root)]
    before = set(sys.modules)
    # Bytecode is dated in whole seconds, so it could hide a quick edit.
    was_off, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        importlib.invalidate_caches()
        with contextlib.redirect_stdout(sys.stderr):
            module = importlib.import_module(module_name)
            # This imports what the function does, which must be watched and forgotten as well.
            Fingerprinter().anonymous(getattr(module, attribute, None))
    except (Exception, SystemExit) as error:
        raise PipelineError(f"{key}: {type(error).__name__}: {error}") from None
    finally:
        sys.dont_write_bytecode = was_off
        for name, file in own_modules().items():
            if name not in before:
                _imported[name] = pipeline.root
                pipeline.files.append(file)
    function: Callable[..., object] | None = getattr(module, attribute, None)
    if not callable(function):
        functions = [name for name, value in vars(module).items() if callable(value)]
        raise unknown(key, "function", attribute, functions)
    return function
