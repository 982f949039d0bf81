"""Prometheus metrics. They are totals only, and so need no token."""

from collections.abc import Iterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector

from vinecache.service.protocol import FAILURE_KINDS
from vinecache.service.state import State


class _Totals(Collector):
    def __init__(self, state: State) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        activity, counters = self._state.activity, self._state.ledger.counters()
        totals = [
            ("served_bytes", "Files and listings sent to nodes", counters.bytes_served),
            ("origin_bytes", "Downloaded by nodes from origins", counters.bytes_from_origins),
            ("reused_bytes", "Found on nodes, and so not moved", counters.bytes_reused),
            ("input_hits", "Inputs that a node had whole", activity.input_hits),
            ("input_misses", "Inputs of which a node lacked something", activity.input_misses),
            ("digest_conflicts", "Reports of a second digest for a name", activity.conflicts),
            ("refused_requests", "Requests without the token", activity.refusals),
        ]
        if workflow := activity.workflow:
            totals += [
                ("task_hits", "Tasks that did not have to run", workflow.task_hits),
                ("task_misses", "Tasks that ran", workflow.task_misses),
                ("hashed_bytes", "Hashed by the manager", workflow.bytes_hashed),
                ("pushed_bytes", "Sent through TaskVine's own port", workflow.bytes_pushed),
            ]
            yield CounterMetricFamily(
                "vinecache_saved_seconds", "Task time saved", workflow.seconds_saved
            )
        for name, meaning, value in totals:
            yield CounterMetricFamily(f"vinecache_{name}", meaning, value)
        failures = CounterMetricFamily("vinecache_failures", "Reported by nodes", labels=["kind"])
        for kind in FAILURE_KINDS:
            failures.add_metric([kind], activity.failures[kind])
        yield failures
        offers = len(self._state.catalog.offers())
        yield GaugeMetricFamily("vinecache_offers", "Names on offer", offers)
        yield GaugeMetricFamily("vinecache_nodes", "Nodes seen", len(activity.nodes))


def respond(state: State, request: web.BaseRequest) -> web.Response:
    registry = CollectorRegistry()
    registry.register(_Totals(state))
    ProcessCollector(registry=registry)
    headers = {"Content-Type": CONTENT_TYPE_LATEST}
    return web.Response(body=generate_latest(registry), headers=headers)
