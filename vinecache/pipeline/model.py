"""What a pipeline declares, as values, and the checks that need nothing but one declaration."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from vinecache.errors import VinecacheError
from vinecache.naming.documents import MAX_NESTING
from vinecache.pipeline.shell import OWN_VARIABLES

OUTPUT = "out"
USES = ("entity", "structure")

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class PipelineError(VinecacheError):
    """A mistake in a pipeline. The message starts with the key at fault."""


class MissingData(Exception):
    """Raised by a step to say that it can never give a result for these inputs."""


class Step(NamedTuple):
    task: str | Callable[..., object]  # A shell command or a function.
    each: Mapping[str, str] = _NOTHING  # Parameter -> parent, one entity at a time.
    all: Mapping[str, str] = _NOTHING  # Parameter -> parent, whole.
    config: Mapping[str, Any] = _NOTHING
    operational: Mapping[str, Any] = _NOTHING
    version: str = ""
    resources: Sequence[str] = ()
    uses: Sequence[str] = ()
    missing_data_exit: int | None = None

    @property
    def parents(self) -> dict[str, str]:
        """In the order of their parameters, which is the order of a record's inputs."""
        return dict(sorted({**self.each, **self.all}.items()))


class Resource(NamedTuple):
    """Something outside the DAG that a step reads: a file or folder, or a value."""

    path: str | None = None
    value: Any = None
    identity: str | None = None


def unknown(key: str, what: str, given: str, valid: Iterable[str]) -> PipelineError:
    import difflib

    nearest = difflib.get_close_matches(given, list(valid), n=1, cutoff=0)
    hint = f"the nearest is {nearest[0]!r}" if nearest else "none is declared"
    return PipelineError(f"{key}: unknown {what} {given!r}; {hint}")


def file_name(key: str, name: object) -> str:
    """Names of steps and parameters become names of files."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w .+-]*", name):
        raise PipelineError(
            f"{key}: {name!r} is not a name; start with a letter, digit or _, "
            "and go on with those, spaces, '.', '+' or '-'"
        )
    if len(name.encode()) > 200:
        raise PipelineError(f"{key}: a name may be at most 200 bytes long")
    return name


def text(key: str, value: object) -> str:
    if value is None:
        raise PipelineError(f"{key}: is missing")
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise PipelineError(f"{key}: must be text that is not empty and holds no NUL")
    return value


def table(key: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise PipelineError(f"{key}: must be a table with text for keys")
    return dict(sorted(value.items()))


def plain(key: str, value: object, depth: int = 0) -> Any:
    """A copy that shows a step no more than is hashed: tuples become lists, tables are sorted."""
    if depth > MAX_NESTING // 2:
        raise PipelineError(f"{key[:80]}: may be nested at most {MAX_NESTING // 2} deep")
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        return [plain(f"{key}[{index}]", item, depth + 1) for index, item in enumerate(value)]
    if isinstance(value, Mapping):
        items = table(key, value).items()
        return {name: plain(f"{key}.{name}", item, depth + 1) for name, item in items}
    raise PipelineError(
        f"{key}: a value of type {type(value).__name__} has no canonical form; "
        "give text, a number, a boolean, or a list or table of those"
    )


def checked_step(name: str, step: Step) -> Step:
    key = f"steps.{name}"
    if not callable(step.task):
        text(f"{key}.command", step.task)
    if type(step.version) not in (str, int):
        raise PipelineError(f"{key}.version: must be text or a whole number")
    status = step.missing_data_exit
    if status is not None and (type(status) is not int or not 0 < status < 126):
        raise PipelineError(f"{key}.missing_data_exit: must be a whole number from 1 to 125")
    step = step._replace(
        each=_references(f"{key}.each", step.each),
        all=_references(f"{key}.all", step.all),
        config=plain(f"{key}.config", table(f"{key}.config", step.config)),
        operational=plain(f"{key}.operational", table(f"{key}.operational", step.operational)),
        version=str(step.version),
        resources=_names(f"{key}.resources", step.resources),
        uses=_names(f"{key}.uses", step.uses),
    )
    for use in step.uses:
        if use not in USES:
            raise unknown(f"{key}.uses", "value", use, USES)
    if "entity" in step.uses and not step.each:
        raise PipelineError(f"{key}.uses: only a step with `each` has an entity")
    _check_parameters(key, step)
    return step


def _references(key: str, value: object) -> dict[str, str]:
    return {
        file_name(key, parameter): text(f"{key}.{parameter}", parent)
        for parameter, parent in table(key, value).items()
    }


def _names(key: str, value: object) -> list[str]:
    if not isinstance(value, list | tuple):
        raise PipelineError(f"{key}: must be a list of names")
    return sorted({text(key, item) for item in value})


def _check_parameters(key: str, step: Step) -> None:
    fields: dict[str, str] = {}
    for field in ("each", "all", "resources", "config", "operational", "uses"):
        for name in getattr(step, field):
            if name in fields:
                raise PipelineError(f"{key}.{field}: {name!r} is also in {key}.{fields[name]}")
            if name == OUTPUT and field in ("each", "all", "resources"):
                raise PipelineError(f"{key}.{field}: {OUTPUT!r} is the name of the step's output")
            fields[name] = field
    if callable(step.task):
        _check_signature(key, step.task, list(fields))
        return
    for field in ("config", "operational"):
        for name, value in getattr(step, field).items():
            check_variable(f"{key}.{field}.{name}", name, value)


def check_variable(key: str, name: str, value: object) -> None:
    if not (name.isascii() and name.isidentifier()):
        raise PipelineError(f"{key}: a command cannot read this variable; use A-Z, a-z, 0-9 and _")
    if re.fullmatch(OWN_VARIABLES, name):
        raise PipelineError(f"{key}: bash sets a variable of that name itself; choose another")
    if isinstance(value, str) and "\0" in value:
        raise PipelineError(f"{key}: an environment variable cannot hold a NUL")


def _check_signature(key: str, function: Callable[..., object], given: list[str]) -> None:
    import inspect

    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):  # Annotations may name what is not defined.
        import annotationlib

        options["annotation_format"] = annotationlib.Format.FORWARDREF
    try:
        signature = inspect.signature(function, **options)
    except ValueError:  # Some built-ins have none.
        return
    try:
        signature.bind_partial(**dict.fromkeys(given))
    except TypeError as error:
        raise PipelineError(f"{key}: the function {error}") from None
    try:
        signature.bind(**dict.fromkeys(given))
    except TypeError as error:
        raise PipelineError(
            f"{key}: the function is {error}; give it as an input or in config, "
            "or declare it as a resource"
        ) from None
