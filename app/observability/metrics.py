"""Prometheus metrics of this process. No label contains caller-supplied values."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

_LATENCY_BUCKETS = (
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    5,
    10,
    30,
    120,
)

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

REQUESTS = Histogram(
    "reid_request_seconds",
    "Request duration.",
    ["route", "method", "status"],
    buckets=_LATENCY_BUCKETS,
    registry=REGISTRY,
)
IN_FLIGHT = Gauge("reid_requests_in_flight", "Requests admitted.", ["lane"], registry=REGISTRY)
BYTES_IN_FLIGHT = Gauge(
    "reid_bytes_in_flight", "Bytes reserved for request bodies.", ["lane"], registry=REGISTRY
)
REJECTIONS = Counter(
    "reid_refusals",
    "Requests rejected because of overload or a body timeout.",
    ["lane", "reason"],
    registry=REGISTRY,
)

_STAGES = Histogram(
    "reid_stage_seconds",
    "Time in one stage.",
    ["stage"],
    buckets=_LATENCY_BUCKETS,
    registry=REGISTRY,
)
SLOT_WAIT = _STAGES.labels("turn_wait")
QUEUE_WAIT = _STAGES.labels("queue_wait")
DECODE = _STAGES.labels("decode")
EMBED = _STAGES.labels("embed")
STORE = _STAGES.labels("store")
CATCH_UP = _STAGES.labels("index_catch_up")
SEARCH = _STAGES.labels("search")
RERANK = _STAGES.labels("rerank")
