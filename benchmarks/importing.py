"""Compares `reid import` of Market-1501's gallery with direct uploads of the same files."""

import json
import statistics
import time
from pathlib import Path

import typer

from benchmarks.support.client import create_gallery, measure_ingest_rate, run_fresh_service
from benchmarks.support.report import Report
from models.datasets.records import Sample
from tests.support.service import run_reid_checked


def main(root: Path, weights: Path, turns: int = 2) -> None:
    """The command's time includes process startup and listing the directory."""
    directory, raw_rates, import_rates = root / "bounding_box_test", [], []
    samples = [
        Sample(path, 0, int(path.name.split("_c")[1][0])) for path in directory.glob("*.jpg")
    ]
    with run_fresh_service(weights) as client:
        measure_ingest_rate(client, samples[:500])
        for _ in range(turns):
            raw_rates.append(measure_ingest_rate(client, samples))
            options = "--url", client.base_url, "--gallery", create_gallery(client)
            start_time = time.perf_counter()
            counts = json.loads(run_reid_checked("import", directory, "--json", *options))
            import_rates.append(
                (counts["added"] + counts["repeated"]) / (time.perf_counter() - start_time)
            )
    report = Report()
    report.add("raw ingest: images/s", statistics.mean(raw_rates))
    report.add("reid import: images/s", statistics.mean(import_rates))
    report.add("ratio", statistics.mean(import_rates) / statistics.mean(raw_rates), min_value=0.8)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
