"""Prometheus metrics. No label holds a name, so there are only so many series."""

import os
from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
    multiprocess,
)

from hropedb.gateway import metrics as gateway_metrics

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""Workers that start with this variable set add their counts up."""

_registry = CollectorRegistry()
ProcessCollector(registry=_registry)
_registry.register(gateway_metrics.REGISTRY)

_REQUESTS = Histogram(
    "hropedb_request_seconds",
    "Time from a request's head to the end of its answer.",
    ("method", "route", "status"),
    registry=_registry,
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30),
)
WRITES = Counter("hropedb_writes", "Commits that were tried.", registry=_registry)
TRANSACTIONS = Counter("hropedb_transactions", "Transactions that they took.", registry=_registry)
UPKEEP = Counter(
    "hropedb_upkeep_runs", "Runs of background work.", ("task", "outcome"), registry=_registry
)


@cache
def requests(method: str, route: str, status: int) -> Histogram:
    return _REQUESTS.labels(method, route, status)


def report() -> bytes:
    if SHARED_FOLDER not in os.environ:
        return generate_latest(_registry)
    everyone = CollectorRegistry()
    multiprocess.MultiProcessCollector(everyone)  # type: ignore[no-untyped-call]
    return generate_latest(everyone)
