"""The gateway's Prometheus metrics, which the server reports with its own."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

REGISTRY = CollectorRegistry()

REQUESTS = Counter(
    "hropedb_gateway_requests",
    "Requests that a replica was given, by how they ended.",
    ("replica", "ending"),
    registry=REGISTRY,
)
PROMPT_TOKENS = Counter(
    "hropedb_gateway_prompt_tokens",
    "Prompt tokens, cached or not, as the replica counted them.",
    ("replica",),
    registry=REGISTRY,
)
CACHED_TOKENS = Counter(
    "hropedb_gateway_cached_tokens",
    "Prompt tokens that the replica found in its cache.",
    ("replica",),
    registry=REGISTRY,
)
FIRST_TOKEN_SECONDS = Histogram(
    "hropedb_gateway_first_token_seconds",
    "Time from sending a streamed request to the first event with output.",
    ("replica",),
    registry=REGISTRY,
    buckets=(0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120),
)
HEALTHY = Gauge(
    "hropedb_gateway_replica_healthy",
    "0 from a replica's failure until it next serves a request, and otherwise 1.",
    ("replica",),
    registry=REGISTRY,
    multiprocess_mode="mostrecent",
)
FAILURES = Counter(
    "hropedb_gateway_failures",
    "Failures of a part of the gateway, after which the request went on.",
    ("part",),
    registry=REGISTRY,
)
RECORDED = Counter("hropedb_gateway_recorded", "Exchanges that were stored.", registry=REGISTRY)
DROPPED = Counter(
    "hropedb_gateway_recordings_dropped",
    "Exchanges that were not stored, because the queue was full or the store failed.",
    registry=REGISTRY,
)

for _part in ("optimizer", "recorder", "response_owners"):
    FAILURES.labels(_part)
