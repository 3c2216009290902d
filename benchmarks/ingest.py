"""Compares median ingest throughput with torchreid's FeatureExtractor, in alternating runs."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import typer

from benchmarks.support import torchreid_baseline
from benchmarks.support.client import (
    measure_ingest_rate,
    run_fresh_service,
    time_calls_ms,
    upload_samples,
)
from benchmarks.support.report import Report
from models.datasets.market1501 import Market1501
from models.datasets.records import Sample
from models.extractors.runtime import has_bfloat16

_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64)


def _measure_torchreid_rate(
    torchreid: torchreid_baseline.TorchreidExtractor, samples: Sequence[Sample], batch_size: int
) -> float:
    [elapsed_ms] = time_calls_ms(
        lambda size: torchreid.extract_features(samples, size), [batch_size]
    )
    return float(1000 * len(samples) / elapsed_ms)


def _compare_throughput(
    report: Report, name: str, checkpoint: Path, samples: Sequence[Sample], target: float | None
) -> None:
    torchreid, subset = (
        torchreid_baseline.TorchreidExtractor(name, checkpoint),
        samples[: len(samples) // 8],
    )
    best_batch_size = max(
        _BATCH_SIZES,
        key=lambda n: max(_measure_torchreid_rate(torchreid, samples[:128], n) for _ in range(2)),
    )
    with run_fresh_service(checkpoint) as client:
        service_vectors = [
            item["vector"] for item in upload_samples(client, "/embed", samples[:64])
        ]
        rounds = [
            (
                _measure_torchreid_rate(torchreid, subset, best_batch_size),
                measure_ingest_rate(client, samples),
            )
            for _ in range(5)
        ]
        serial_rate = measure_ingest_rate(client, subset, batch_size=1, connections=1)
        concurrent_rate = measure_ingest_rate(client, subset, batch_size=1, connections=8)
    torchreid_rate, service_rate = map(median, zip(*rounds, strict=True))
    report.add(f"{name}: torchreid at batch {best_batch_size}, images/s", torchreid_rate)
    report.add(f"{name}: POST /gallery, images/s", service_rate)
    report.add(f"{name}: ratio", service_rate / torchreid_rate, min_value=target)
    report.add(
        f"{name}: torchreid at batch 1, images/s", _measure_torchreid_rate(torchreid, subset, 1)
    )
    report.add(f"{name}: one file per request, 1 connection, images/s", serial_rate)
    report.add(f"{name}: one file per request, 8 connections, images/s", concurrent_rate)
    cosines = (np.array(service_vectors) * torchreid.extract_features(samples[:64])).sum(axis=1)
    report.add(f"{name}: minimum cosine of 64 to torchreid's", cosines.min(), min_value=0.999)


def main(market: Path, weights: Path) -> None:
    """WEIGHTS is an OSNet x0.25 checkpoint. The wider networks use seeded random weights."""
    report, samples = Report(), Market1501().read_splits(market)[0].gallery
    target = 5.0 if has_bfloat16() else 2.5
    with TemporaryDirectory() as directory:
        for name, weights_path, count, min_speedup in (
            ("osnet_x0_25", weights, 6000, target),
            ("osnet_x1_0", None, 2000, target),
            ("osnet_ain_x1_0", None, 2000, None),
        ):
            checkpoint = torchreid_baseline.save_checkpoint(
                name, weights_path, Path(directory, f"{name}.pth")
            )
            _compare_throughput(report, name, checkpoint, samples[-count:], min_speedup)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
