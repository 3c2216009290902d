"""VIPeR's rank-1 without training, through the service."""

from pathlib import Path

import numpy as np
import typer

from benchmarks.support.client import evaluate_service, run_fresh_service
from benchmarks.support.report import Report
from models.datasets.records import read_partitions
from models.datasets.viper import Viper


def main(viper: Path, splits: Path, weights: Path) -> None:
    report = Report()
    all_splits = Viper().read_splits(viper, partitions=read_partitions(splits))
    for name, model, target in (("gog", "gog", 17.5), ("OSNet", str(weights), 37.0)):
        with run_fresh_service(model) as client:
            runs = [
                evaluate_service(client, split, "none", "manifold", k=20) for split in all_splits
            ]
        baseline_cmc, reranked_cmc = 100 * np.mean(
            [[scores.cmc for scores in run] for run in runs], axis=0
        )
        report.add(f"{name}: rank-1", baseline_cmc[0], min_value=target)
        report.add(f"{name}: rank-10", baseline_cmc[9])
        report.add(f"{name}: rank-1 with rerank=manifold", reranked_cmc[0])
    report.finish()


if __name__ == "__main__":
    typer.run(main)
