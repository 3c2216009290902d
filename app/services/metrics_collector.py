"""Collects the queue, job and index metrics on each Prometheus scrape."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import get_args

import sqlalchemy as sa
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.database.connection import OUTAGE_ERRORS
from app.database.gpu_workers import resolve_queue
from app.database.jobs import UNFINISHED_STATUSES, Queue
from app.database.tables import jobs
from app.observability.metrics import REGISTRY
from app.services.context import Context


def _collect_job_counts(context: Context) -> Metric:
    """Count the unfinished jobs. One with the queue `auto` counts where it is routed now."""
    query = sa.select(resolve_queue(), jobs.c.status).where(jobs.c.status.in_(UNFINISHED_STATUSES))
    with context.database.read() as connection:
        counts = Counter((queue, status) for queue, status in connection.execute(query))
    family = GaugeMetricFamily("reid_jobs", "Unfinished jobs.", labels=["queue", "status"])
    for labels in product(get_args(Queue), UNFINISHED_STATUSES):
        family.add_metric(labels, counts[labels])
    return family


class _ServiceCollector(Collector):
    def __init__(self, context: Context) -> None:
        self._context = context

    def collect(self) -> Iterator[Metric]:
        context, gauge = self._context, GaugeMetricFamily
        sizes, depth = context.index_synchronizer.get_index_sizes(), context.embedder.queue_depth
        yield from REGISTRY.collect()
        yield gauge("reid_embedder_queue_depth", "Images waiting to be embedded.", depth)
        yield gauge("reid_indexes", "Indexes in memory.", len(sizes))
        yield gauge("reid_index_vectors", "Vectors in those indexes.", sum(sizes))
        is_database_up = True
        try:
            lag = context.index_synchronizer.get_replication_lag()
            yield gauge("reid_index_lag_writes", "Writes not yet applied to the indexes.", lag)
            yield _collect_job_counts(context)
        except OUTAGE_ERRORS:
            is_database_up = False
        yield gauge("reid_database_up", "Whether the database responded.", is_database_up)


def render_metrics(context: Context) -> bytes:
    """Return all metrics in the Prometheus text format."""
    return generate_latest(_ServiceCollector(context))
