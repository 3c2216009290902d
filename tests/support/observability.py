"""Reads a service's metrics and its log."""

import json

from prometheus_client.parser import text_string_to_metric_families


def scrape_metrics(client):
    text = client.get("/metrics").raise_for_status().text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def sum_metric(client, name, **labels):
    """Return the sum of the samples of the metric `name` that have `labels`."""
    named_samples = [sample for sample in scrape_metrics(client) if sample.name == name]
    return sum(sample.value for sample in named_samples if labels.items() <= sample.labels.items())


def filter_log_records(log, **fields):
    """Return the records in `log` that contain `fields`. Every complete line must be JSON."""
    records = map(json.loads, log.split("\n")[:-1])
    return [record for record in records if fields.items() <= record.items()]
