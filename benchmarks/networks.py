"""`self-train` and `supervised` on Market-1501, as a job of the running service."""

import time
from functools import partial
from pathlib import Path

import typer

from benchmarks.support.client import UploadedSplit
from benchmarks.support.report import Report
from benchmarks.support.training_job import run_market_deployment

# The rank-1 and mAP of `self-train` from OSNet, by minutes. The first are those of `auto`.
_TARGETS = {3: (74.7, 46.4), 10: (86, 68), 30: (90, 76)}

cli = typer.Typer()
cli.callback()(lambda: None)  # Keeps `market` a subcommand.


@cli.command()
def market(
    root: Path, weights: Path | None = None, method: str = "self-train", minutes: float = 30
) -> None:
    """Train on Market-1501, with labels only for `supervised`. The default model is `gog`."""
    report, is_labelled = Report(), method == "supervised"
    targets = [scores for limit, scores in _TARGETS.items() if limit <= minutes]
    min_rank1, min_map = targets[-1] if targets and weights and not is_labelled else (None, None)
    with run_market_deployment(root, weights, labelled=is_labelled) as deployment:
        result, seconds = deployment.train(
            partial(time.sleep, 2), method=method, max_minutes=minutes
        )
        scores = UploadedSplit(deployment.client, deployment.split, result["model"]).compute_scores(
            1000
        )
    report.add("rank-1", 100 * scores.cmc[0], min_value=min_rank1)
    report.add("mAP", 100 * scores.mean_ap, min_value=min_map)
    report.add("the job, activation included: minutes", seconds / 60, max_value=minutes)
    report.add("peak memory of all processes: GB", max(deployment.memory_samples_gb), max_value=6)
    training_report = result["training"]["report"]
    for name in ("height", "frozen_fraction", "steps", "epochs"):
        report.add(name, training_report[name])
    for name, value in training_report["history"][-1].items():
        report.add(f"at the end: {name}", value)
    report.finish()


if __name__ == "__main__":
    cli()
