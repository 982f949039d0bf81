"""The status page: one document, with no script and nothing to load."""

import heapq
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template
from urllib.parse import unquote

from aiohttp import web

from vinecache.service.activity import Miss, Node
from vinecache.service.catalog import Offer
from vinecache.service.state import State
from vinecache.service.viewers import refusal
from vinecache.store.sizes import format_size

_NODES = 50
_ENTRIES = 10
_NODES_A_MISS = 3
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
}


class Markup(str):
    """Text that `_tag` made. All other text is escaped."""


def respond(state: State, request: web.BaseRequest) -> web.Response:
    if request.path != "/":
        return web.Response(status=404, text="the status page is at /")
    if reason := refusal(request):
        return web.Response(status=403, text=reason)
    body = render(state).encode(errors="backslashreplace")
    return web.Response(body=body, content_type="text/html", charset="utf-8", headers=_HEADERS)


def render(state: State) -> str:
    page = Template(files(__package__).joinpath("status.html").read_text("utf-8"))
    nodes = list(state.activity.nodes.values())
    title = _titler(nodes)
    return page.substitute(
        uptime=_duration(time.time() - state.activity.started),
        cards=_join(_cards(state)),
        nodes=_nodes(nodes, title),
        entries=_entries(state),
        misses=_misses(state, title),
    )


def _cards(state: State) -> Iterable[Markup]:
    activity, (served, downloaded, reused) = state.activity, state.ledger.counters()
    workflow = activity.workflow
    moved = served + downloaded + (workflow.bytes_pushed if workflow else 0)
    saved = max(reused, workflow.bytes_saved if workflow else 0)
    note = f"{format_size(moved)} moved, {format_size(downloaded)} of it from origins"
    yield _card("Transfers saved", format_size(saved), note)
    yield _rate("Byte hit rate", saved, moved, "were on their node already")
    if workflow:
        hits, misses = workflow.task_hits, workflow.task_misses
        note = f"{format_size(workflow.bytes_hashed)} hashed to find out"
        yield _card("Task time saved", _duration(workflow.seconds_saved), note)
        yield _rate(
            "Task hit rate", hits, misses, f"{hits:,} of {hits + misses:,} did not run again"
        )


def _card(title: str, figure: str, note: str, share: float | None = None) -> Markup:
    meter = Markup() if share is None else _meter(share)
    return _tag("div card", _tag("h2", title), _tag("b", figure), meter, _tag("p", note))


def _rate(title: str, hits: int, misses: int, note: str) -> Markup:
    if not hits + misses:
        return _card(title, "\N{EN DASH}", "none yet")
    percent = 100 * hits // (hits + misses)  # Rounded down: 100% means all.
    return _card(title, f"{percent}%", note, hits / (hits + misses))


def _titler(nodes: Iterable[Node]) -> Callable[[Node], str]:
    """Calls a node by its host, and on a host with several by what differs in their folders."""
    folders = defaultdict(set)
    for node in nodes:
        folders[node.host].add(node.folder)
    shared = {
        host: os.path.commonprefix(list(found)).rfind("/") + 1  # noqa: RUF071
        for host, found in folders.items()
        if len(found) > 1
    }

    def title(node: Node) -> str:
        folder = node.folder[shared[node.host] :] if node.host in shared else ""
        return unquote(f"{node.host}:{folder}" if folder else node.host)

    return title


def _nodes(everyone: list[Node], title: Callable[[Node], str]) -> Markup:
    rows = [
        (
            _join([title(node), " ", _tag("small", node.address)]),
            f"{node.hits:,} / {node.hits + node.misses:,}",
            format_size(node.bytes_reused),
            format_size(node.bytes_served + node.bytes_from_origins),
            _ago(node.last_seen),
        )
        for node in sorted(everyone[-_NODES:], key=lambda node: (title(node), node.address))
    ]
    heads = ("Node", "Hits", "Reused", "Fetched", "Seen")
    return _table("Nodes", len(everyone), "figures", heads, rows)


def _entries(state: State) -> Markup:
    offers = [offer for offer in state.catalog.offers() if not _is_pack(offer)]
    rows = [
        (
            _join([_source(offer), " ", _tag("small", _short(str(offer.name)))]),
            f"{offer.tree.files if offer.tree else 1:,}",
            format_size(offer.size or 0),
        )
        for offer in heapq.nlargest(_ENTRIES, offers, key=lambda offer: offer.size or 0)
    ]
    return _table("Largest entries", len(offers), "figures", ("Entry", "Files", "Size"), rows)


def _misses(state: State, title: Callable[[Node], str]) -> Markup:
    alike: dict[tuple[str, str, str], list[Miss]] = defaultdict(list)
    for miss in reversed(state.activity.misses.copy()):
        alike[miss.kind, miss.label, miss.reason].append(miss)
    rows = []
    for (kind, label, reason), misses in alike.items():
        if kind != "task":
            offer = state.catalog.get(label)
            label = _source(offer) if offer else _short(label)
        nodes = sorted({title(miss.node) for miss in misses if miss.node})
        where = ", ".join(nodes[:_NODES_A_MISS])
        if len(nodes) > _NODES_A_MISS:
            where += f" and {len(nodes) - _NODES_A_MISS} more"
        times = f"{len(misses)} times" if len(misses) > max(len(nodes), 1) else ""
        what = _join([_tag("code", label), " ", _tag("small", times)])
        rows.append((_tag(f"span {kind}", kind), what, reason, where, _ago(misses[0].time)))
    heads = ("Kind", "What", "Why", "Where", "When")
    return _table("Recent misses", len(rows), "misses", heads, rows)


def _table(
    title: str, total: int, style: str, heads: Sequence[str], rows: Sequence[Sequence[str]]
) -> Markup:
    count = f"{total:,}" if total == len(rows) else f"{len(rows)} of {total:,}"
    heading = _tag("h2", title, " ", _tag("small", count))
    if not rows:
        return _tag("section", heading, _tag("p", "None yet."))
    head = _tag("tr", *(_tag("th", text) for text in heads))
    body = (_tag("tr", *(_tag("td", cell) for cell in row)) for row in rows)
    return _tag("section", heading, _tag(f"table {style}", head, *body))


def _tag(element: str, *children: str) -> Markup:
    """`element` is a tag's name, and after a space perhaps its class."""
    name, _, style = element.partition(" ")
    attribute = f' class="{escape(style)}"' if style else ""
    return Markup(f"<{name}{attribute}>{_join(children)}</{name}>")


def _join(parts: Iterable[str]) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else escape(part) for part in parts))


def _meter(share: float) -> Markup:
    return Markup(f'<div class="meter"><i style="width:{share:.1%}"></i></div>')


def _is_pack(offer: Offer) -> bool:
    return bool(offer.newest and offer.newest.is_pack)


def _source(offer: Offer) -> str:
    if offer.origin:
        return offer.source
    name = os.path.basename(offer.source.rstrip("/"))
    return name + ("/" if offer.tree else "/ (packed)" if _is_pack(offer) else "")


def _short(name: str) -> str:
    kind, basis, digits, *_ = name.split("-")
    return f"{kind}-{basis}-{digits[:8]}"


def _ago(moment: float) -> str:
    return f"{_duration(max(round(time.time() - moment), 0))} ago"


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:,} h {minutes} min" if hours else f"{minutes} min {seconds} s"
