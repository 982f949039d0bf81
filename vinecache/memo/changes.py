"""How two task documents differ, in words. Pure, given the trees that the documents name."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from vinecache.naming.algorithms import digest_of
from vinecache.naming.documents import TaskDocument
from vinecache.naming.origins.origin import redacted
from vinecache.naming.tree import Tree, differences

Fields = dict[str, str]  # A document, flat: such as {"input data.csv": "file-blake3-..."}.
TreeFinder = Callable[[str], Tree | None]

DEFINITIONS = "definitions behind "  # These change along with the value that they make.
MAX_FILES = 100  # Listed for one tree.

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{0,30}://[^\s'\"]+")
_DIGEST = re.compile(r"[0-9a-f]{32,}")
_SHORT = 16  # Hex digits. These only tell documents apart in explanations; keys use them all.
_MAX_LABEL = 200
_FEW = 3


class Change(NamedTuple):
    field: str  # Such as "input env", "environment variable TZ" or "function helpers.clean".
    change: str  # "added", "removed" or "changed".
    detail: str = ""  # Such as "2.0.1 -> 2.1.0".
    files: tuple[tuple[str, str], ...] = ()  # Inside a tree: path, and how it differs.
    source: str = ""  # An input's path or URL.

    def __str__(self) -> str:
        files = [f"{path} {_FILE_WORDS.get(how, how)}" for path, how in self.files]
        detail = some(files, "at least " if len(files) == MAX_FILES else "") or self.detail
        return f"{self.field} {self.change}" + (f" ({detail})" if detail else "")


_FILE_WORDS = {"mode": "changed its executable bit", "kind": "changed its kind"}


def between(
    before: TaskDocument, after: TaskDocument, find_tree: TreeFinder = lambda name: None
) -> list[Change]:
    return compare(flatten(before), flatten(after), find_tree)


def flatten(document: TaskDocument) -> Fields:
    """Whatever may hold a secret is kept only as a digest."""
    fields = {"command": _concealed(document.command)}
    for mount, name in document.inputs.items():
        fields["input " + mount] = str(name)
    for output in document.outputs:
        fields["output " + output] = ""
    for variable, value in document.environment.items():
        fields["environment variable " + variable] = "" if value is None else _concealed(value)
    if document.salt:
        fields["salt"] = _concealed(document.salt)
    for number, name in enumerate(document.contexts, 1):
        fields[f"execution context {number}"] = str(name)
    for feature in document.features:
        fields["feature " + feature] = ""
    for fact, value in document.facts.items():
        is_version = fact == "python" or fact.startswith("package ")
        if not is_version:
            value = value[:_SHORT] if _DIGEST.fullmatch(value) else _concealed(value)
        fields[f"{fact} (fact)" if fact in fields else fact] = value
    return fields if "".join(fields).isascii() else {printable(k): v for k, v in fields.items()}


def compare(before: Mapping[str, str], after: Mapping[str, str], find: TreeFinder) -> list[Change]:
    """What changed comes first. What was added or removed often only follows from it."""
    changes = []
    for field in sorted({field for field, _ in before.items() ^ after.items()}):
        if field not in before or field not in after:
            changes.append(Change(field, "added" if field in after else "removed"))
        else:
            changes.append(_changed(field, before[field], after[field], find))
    changes = [one for one in changes if not one.field.startswith(DEFINITIONS)] or changes
    return sorted(changes, key=lambda change: change.change != "changed")


def sentence(changes: list[Change], most: int = 5) -> str:
    """One short line. Many inputs that differ in one way are counted."""
    groups: dict[str | int, list[Change]] = {}
    for number, change in enumerate(changes):
        is_input = change.field.startswith("input ")
        groups.setdefault(change.change if is_input else number, []).append(change)
    clauses: list[str] = []
    for how, group in groups.items():
        if len(group) > _FEW:
            mounts = [change.field.removeprefix("input ") for change in group]
            clauses.append(f"{len(group)} inputs {how} ({some(mounts)})")
        else:
            clauses += map(str, group)
    rest = [f"and {len(clauses) - most} more"] if len(clauses) > most else []
    return "; ".join([*clauses[:most], *rest])


def some(items: Sequence[str], bound: str = "") -> str:
    """The first few, and how many more there are."""
    rest = [f"and {bound}{len(items) - _FEW} more"] if len(items) > _FEW else []
    return ", ".join([*items[:_FEW], *rest])


@lru_cache(maxsize=1024)
def safe_label(label: str) -> str:
    """One short line, without the credentials of any URL in it."""
    if "://" in label:
        label = _URL.sub(lambda url: redacted(url[0]), label)
    return printable(label if len(label) <= _MAX_LABEL else label[: _MAX_LABEL - 3] + "...")


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _changed(field: str, before: str, after: str, find: TreeFinder) -> Change:
    if field == "python" or field.startswith("package "):
        return Change(field, "changed", f"{before} -> {after}")
    if before.removesuffix("-x") == after.removesuffix("-x"):
        return Change(field, "changed", "its executable bit")
    if before.startswith("dir-") and after.startswith("dir-"):
        old, new = find(before), find(after)
        if old and new and old.name.basis == new.name.basis:
            files = tuple(
                (printable(difference.path.decode(errors="backslashreplace")), difference.change)
                for difference in islice(differences(old, new), MAX_FILES)
            )
            return Change(field, "changed", files=files)
    return Change(field, "changed")


@lru_cache(maxsize=1024)
def _concealed(text: str) -> str:
    return digest_of("blake3", text.encode(errors="surrogatepass")).hex()[:_SHORT]
