"""Documents that describe work, and their one byte form. docs/names.md specifies it."""

import struct
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from vinecache.errors import VinecacheError
from vinecache.naming.algorithms import constructor, digest_of
from vinecache.naming.names import Cachename, Unnameable

MAX_NESTING = 100

_TASK = "vinecache s6:task 1"
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class TaskDocument(NamedTuple):
    """Everything that a task can see, and so everything that its outputs may depend on."""

    command: str
    inputs: Mapping[str, Cachename | Unnameable] = _NOTHING  # By mount name.
    outputs: Sequence[str] = ()  # A set: their order is not visible.
    environment: Mapping[str, str | None] = _NOTHING  # None unsets a variable.
    salt: str = ""  # Stands for what the task sees and we do not.
    contexts: Sequence[Cachename | Unnameable] = ()  # Ordered: each wraps the one before.
    features: Sequence[str] = ()  # A set. They choose the workers, and so the software.
    facts: Mapping[str, str] = _NOTHING  # Function and argument fingerprints, mount flags.

    @classmethod
    def from_mapping(cls, fields: Mapping[str, Any]) -> "TaskDocument":
        """A document from plain data, such as JSON. Cachenames may be text."""
        for key in fields:
            if key not in cls._fields:
                raise VinecacheError(
                    f"a task document has no field {key!r}; it has {', '.join(cls._fields)}"
                )
        if "command" not in fields:
            raise VinecacheError("a task document needs a command")
        document = cls(**fields)
        for field, value in zip(cls._fields, document, strict=True):
            default = cls._field_defaults.get(field, "")
            if isinstance(default, str):
                wanted, good = "text", isinstance(value, str)
            elif isinstance(default, Mapping):
                wanted, good = "a mapping", isinstance(value, Mapping)
            else:
                wanted = "a list of text"
                good = isinstance(value, list | tuple) and all(
                    isinstance(item, str) or field == "contexts" for item in value
                )
            if not good:
                raise VinecacheError(f"a task document's {field} must be {wanted}")
        return document._replace(
            inputs={mount: _as_name(name) for mount, name in document.inputs.items()},
            contexts=[_as_name(name) for name in document.contexts],
        )

    def digest(self, algorithm: str) -> str | Unnameable:
        """In hex. Unnameable if an input or a context is."""
        for mount, name in self.inputs.items():
            if isinstance(name, Unnameable):
                return Unnameable(f"input {mount}: {name.reason}")
        for name in self.contexts:
            if isinstance(name, Unnameable):
                return Unnameable(f"execution context: {name.reason}")
        # `canonical` of the list of these fields. Most are empty, and every hit pays for a call.
        command, inputs, outputs, environment, salt, contexts, features, facts = self
        form = (
            f"{_TASK}[{_form(command, 1)}"
            f"{_form({mount: str(name) for mount, name in inputs.items()}, 1) if inputs else '{}'}"
            f"{_form(sorted(set(outputs)), 1)}"
            f"{_form(environment, 1) if environment else '{}'}"
            f"{_form(salt, 1)}"
            f"{_form(list(map(str, contexts)), 1) if contexts else '[]'}"
            f"{_form(sorted(set(features)), 1) if features else '[]'}"
            f"{_form(facts, 1)}]"
        )
        return constructor(algorithm)(form.encode("latin-1")).hexdigest()


def _as_name(name: object) -> Cachename | Unnameable:
    return name if isinstance(name, Cachename | Unnameable) else Cachename.parse(str(name))


def output_name(algorithm: str, document_hex: str, output: str) -> Cachename:
    digest = digest_of(algorithm, canonical("output 1", [document_hex, output]))
    return Cachename("task", algorithm, digest.hex())


def canonical(domain: str, value: object) -> bytes:
    """The one byte form of `value`. `domain` says what it is, with a version: "task 1"."""
    # Text stands in for bytes until the end, one character a byte: it is much quicker to build.
    return f"vinecache {_form(domain, 0)}{_form(value, 0)}".encode("latin-1")


def _form(value: object, depth: int) -> str:
    if isinstance(value, str):
        if not value.isascii():
            value = value.encode("utf-8", "surrogatepass").decode("latin-1")
        return "s" + str(len(value)) + ":" + value
    if depth > MAX_NESTING:
        raise VinecacheError(f"a document may be nested at most {MAX_NESTING} deep")
    # Plain text is spelled out in place: a call for each item would double the cost of a key.
    if isinstance(value, (list, tuple)):
        if not value:
            return "[]"
        items = [
            f"s{len(item)}:{item}"
            if type(item) is str and item.isascii()
            else _form(item, depth + 1)
            for item in value
        ]
        return f"[{''.join(items)}]"
    if isinstance(value, (dict, MappingProxyType, Mapping)):
        if not value:
            return "{}"
        pairs = [
            f"s{len(key)}:{key}s{len(item)}:{item}"
            if type(key) is type(item) is str and key.isascii() and item.isascii()
            else _form(key, depth + 1) + _form(item, depth + 1)
            for key, item in value.items()
        ]
        return f"{{{''.join(sorted(pairs))}}}"
    if value is None:
        return "n"
    if isinstance(value, bool):
        return "t" if value else "f"
    if isinstance(value, int):
        return f"i{value:x};"
    if isinstance(value, float):
        return "r" + (struct.pack(">d", value).hex() if value == value else "7ff8000000000000")
    if isinstance(value, bytes):
        return f"b{len(value)}:{value.decode('latin-1')}"
    raise VinecacheError(f"a document cannot hold a {type(value).__name__}")
