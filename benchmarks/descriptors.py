"""Compares each descriptor's throughput with its NumPy reference on the same core count."""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import typer
from PIL import Image
from threadpoolctl import threadpool_limits

from benchmarks.support.client import measure_ingest_rate, run_fresh_service, time_calls_ms
from benchmarks.support.report import Report
from models.arrays import Doubles, Pixels
from models.cpu_count import CPU_COUNT
from models.datasets.market1501 import Market1501
from models.datasets.records import Sample
from models.extractors.spec import DESCRIPTORS
from tests.models.extractors.gog_reference import compute_gog
from tests.models.extractors.lomo_reference import compute_lomo
from tests.models.extractors.whos_reference import compute_whos


def _limit_to_one_thread() -> None:
    threadpool_limits(1)


def _measure_rates(
    name: str, reference: Callable[[Pixels], Doubles], samples: Sequence[Sample]
) -> list[float]:
    """Return the median images/s, over five runs, of the reference, kernel and service."""
    extractor = DESCRIPTORS[name].open(Path())
    batch = np.stack([extractor.prepare(Image.open(sample.path)) for sample in samples[:120]])
    round_rates = []
    with (
        run_fresh_service(name) as client,
        ProcessPoolExecutor(CPU_COUNT, None, _limit_to_one_thread) as pool,
    ):
        for _ in range(5):
            [reference_ms] = time_calls_ms(
                lambda images: list(pool.map(reference, images)), [batch]
            )
            [kernel_ms] = time_calls_ms(extractor.describe, [batch])
            rates = 1000 * len(batch) / np.array([reference_ms, kernel_ms])
            round_rates.append((*rates, measure_ingest_rate(client, samples)))
    return [median(rates) for rates in zip(*round_rates, strict=True)]


def main(market: Path) -> None:
    report = Report()
    samples = Market1501().read_splits(market)[0].gallery[-2000:]
    for name, reference in (("gog", compute_gog), ("lomo", compute_lomo), ("whos", compute_whos)):
        reference_rate, kernel_rate, service_rate = _measure_rates(name, reference, samples)
        min_kernel_rate, min_service_rate, min_speedup = (
            (None, 250, 10) if name == "gog" else (1000, None, None)
        )
        report.add(f"{name}: NumPy in {CPU_COUNT} processes, images/s", reference_rate)
        report.add(
            f"{name}: describe on one core, images/s", kernel_rate, min_value=min_kernel_rate
        )
        report.add(f"{name}: POST /gallery, images/s", service_rate, min_value=min_service_rate)
        report.add(
            f"{name}: POST /gallery over NumPy",
            service_rate / reference_rate,
            min_value=min_speedup,
        )
    report.finish()


if __name__ == "__main__":
    typer.run(main)
