"""What `vinecache ls` says of each entry."""

from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, TypedDict

from vinecache.memo.changes import printable
from vinecache.naming.listing import Kind, decode
from vinecache.naming.names import Cachename
from vinecache.store.sizes import format_size
from vinecache.store.store import Store

if TYPE_CHECKING:
    from vinecache.memo.results import Results

_FIRST_ENTRIES = 3
_WIDEST_SOURCE = 60  # A longer one is whole too, but does not widen the column.


class Entry(TypedDict):
    store: str
    name: str
    content: str
    source: str  # Empty if it is not known.
    first_entries: list[str]  # Of a tree.
    bytes: int
    files: int
    last_used: str
    in_use: bool


def entries(label: str, store: Store, results: "Results | None") -> Iterator[Entry]:
    """The most recently used first."""
    records, in_use = store.folders.records, store.folders.names_in_use()
    found = [(used, one) for used, name in records.by_last_use() if (one := records.read(name))]
    sources = results.makers() if results and found else {}
    for _, record in [] if results else found:
        if source := records.source(record.name):
            sources[record.name] = source
            sources.setdefault(record.content, source)  # What a URL gave is an entry too.
    for used, (name, content, size, files) in found:
        yield Entry(
            store=label,
            name=str(name),
            content=str(content),
            source=sources.get(name, ""),
            first_entries=_first_entries(store, content),
            bytes=size,
            files=files,
            last_used=_local_time(used // 10**9),
            in_use=name in in_use,
        )


def table(rows: list[Entry]) -> Iterator[str]:
    sources = [printable(row["source"] or _hint(row["first_entries"])) for row in rows]
    width = min(max(map(len, ["SOURCE", *sources])), _WIDEST_SOURCE)
    line = f"{{:<8}}{{:<16}} {{:>10}} {{:>7}} {{:1}} {{:<{width}}}  {{}}".format
    yield line("STORE", "LAST USED", "SIZE", "FILES", "", "SOURCE", "NAME")
    for row, source in zip(rows, sources, strict=True):
        when, size = row["last_used"][:16].replace("T", " "), format_size(row["bytes"])
        yield line(row["store"], when, size, row["files"], "*" * row["in_use"], source, row["name"])


def _first_entries(store: Store, content: Cachename) -> list[str]:
    listing = content.kind == "dir" and store.listing(content.basis, bytes.fromhex(content.hex))
    return [
        entry.name.decode(errors="backslashreplace") + "/" * (entry.kind is Kind.DIRECTORY)
        for entry in (decode(listing, content.basis)[:_FIRST_ENTRIES] if listing else [])
    ]


def _hint(first_entries: list[str]) -> str:
    return f"(holds {', '.join(first_entries)})" if first_entries else "-"


@lru_cache(maxsize=1)
def _local_time(seconds: int) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat()
