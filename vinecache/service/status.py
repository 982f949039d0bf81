"""The status page: one document, with no script and nothing to load."""

import heapq
import os
import time
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template

from aiohttp import web

from vinecache.naming.origins.origin import redacted
from vinecache.service.catalog import Offer
from vinecache.service.state import State
from vinecache.service.viewers import refusal
from vinecache.store.sizes import format_size

_NODES = 50
_ENTRIES = 10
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
    return page.substitute(
        uptime=_duration(time.time() - state.activity.started),
        cards=_join(_cards(state)),
        nodes=_nodes(state),
        entries=_entries(state),
        misses=_misses(state),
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


def _nodes(state: State) -> Markup:
    everyone = list(state.activity.nodes.values())
    rows = [
        (
            _join([node.host, " ", _tag("small", node.address)]),
            f"{node.hits:,} / {node.hits + node.misses:,}",
            format_size(node.bytes_reused),
            format_size(node.bytes_served + node.bytes_from_origins),
            _ago(node.last_seen),
        )
        for node in sorted(everyone[-_NODES:], key=lambda node: (node.host, node.address))
    ]
    heads = ("Node", "Hits", "Reused", "Fetched", "Seen")
    return _table("Nodes", len(everyone), "figures", heads, rows)


def _entries(state: State) -> Markup:
    offers = state.catalog.offers()
    rows = [
        (
            _join([_source(offer), " ", _tag("small", _short(str(offer.name)))]),
            f"{offer.tree.files if offer.tree else 1:,}",
            format_size(offer.size or 0),
        )
        for offer in heapq.nlargest(_ENTRIES, offers, key=lambda offer: offer.size or 0)
    ]
    return _table("Largest entries", len(offers), "figures", ("Entry", "Files", "Size"), rows)


def _misses(state: State) -> Markup:
    rows = []
    for miss in reversed(state.activity.misses.copy()):
        label = miss.label
        if miss.kind != "task":
            offer = state.catalog.get(label)
            label = _source(offer) if offer else _short(label)
        kind = _tag(f"span {miss.kind}", miss.kind)
        rows.append((kind, _tag("code", label), miss.reason, _ago(miss.time)))
    return _table("Recent misses", len(rows), "misses", ("Kind", "What", "Why", "When"), rows)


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


def _source(offer: Offer) -> str:
    origin, places = offer.origin, offer.places
    if origin:
        return redacted(origin["url"])
    name = os.path.basename(places[0].path).decode(errors="backslashreplace") if places else ""
    return name + ("/" if offer.tree else "")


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
