"""`auto`: VIPeR through `reid benchmark`, and Market-1501 as a job of the running service."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from benchmarks.support.client import UploadedSplit, time_calls_ms, upload_samples
from benchmarks.support.report import Report
from benchmarks.support.training_job import run_benchmark_command, run_market_deployment

cli = typer.Typer()


@cli.command()
def viper(root: Path, splits: Path, weights: Path) -> None:
    """Report the mean rank-1 over the splits, without and with OSNet features."""
    report = Report()
    targets = {("gog", "1/3"): 36, ("OSNet", "1/3"): 48, ("OSNet", "1"): 62}
    with TemporaryDirectory() as directory:

        def measure_rank1(*options: object) -> float:
            arguments = "viper", root, "--splits", splits, "--method", "auto"
            return float(run_benchmark_command(directory, *arguments, *options)["rank1"])

        for name, model in (("gog", "gog"), ("OSNet", weights)):
            centred_rank1 = measure_rank1(
                "--model", model, "--label-ratio", 0, "--set", "learn=false"
            )
            report.add(f"from {name}, camera-centring alone: rank-1", centred_rank1)
            for ratio in ("0", "1/3", "1"):
                rank1 = measure_rank1("--model", model, "--label-ratio", ratio)
                report.add(
                    f"from {name}, {ratio} labelled: rank-1",
                    rank1,
                    min_value=targets.get((name, ratio)),
                )
    report.finish()


@cli.command()
def market(root: Path, weights: Path | None = None) -> None:
    """Train on the shuffled, unlabelled training images, then activate on the test gallery."""
    report = Report()
    with run_market_deployment(root, weights) as deployment:
        client, split = deployment.client, deployment.split
        test_split = UploadedSplit(client, split)
        initial_scores = test_split.compute_scores(1000)
        match_latencies: list[float] = []

        def record_match_latency() -> None:
            time.sleep(0.25)
            match_latencies.extend(
                time_calls_ms(
                    lambda probe: test_split.get_ranking(probe, 10),
                    test_split.probes[len(match_latencies) :][:1],
                )
            )

        result, training_seconds = deployment.train(record_match_latency)
        response = client.post(
            f"/models/{result['model']}/activate", params={"gallery": test_split.gallery}
        )
        _, activation_seconds = deployment.wait_for_job(response, record_match_latency)
        trained_scores, reranked_scores = (
            test_split.compute_scores(1000),
            test_split.compute_scores(1000, "manifold"),
        )
        embed_latencies = time_calls_ms(
            lambda sample: upload_samples(client, "/embed", [sample], gallery=test_split.gallery),
            split.probes[:100],
        )

    report.add("before: rank-1", 100 * initial_scores.cmc[0])
    report.add("before: mAP", 100 * initial_scores.mean_ap)
    report.add("after: rank-1", 100 * trained_scores.cmc[0], min_value=72 if weights else 63)
    report.add("after: mAP", 100 * trained_scores.mean_ap, min_value=45 if weights else 34)
    report.add("after, rerank=manifold: rank-1", 100 * reranked_scores.cmc[0])
    report.add("after, rerank=manifold: mAP", 100 * reranked_scores.mean_ap)
    report.add(f"training job on {len(split.train)} images: s", training_seconds)
    report.add("switching the test gallery: s", activation_seconds)
    report.add("both: s", training_seconds + activation_seconds, max_value=None if weights else 300)
    report.add(
        "peak memory of all processes: GB",
        max(deployment.memory_samples_gb),
        max_value=None if weights else 4,
    )
    report.add("GET /match during the jobs: median ms", float(np.median(match_latencies)))
    report.add("GET /match during the jobs: p99 ms", float(np.percentile(match_latencies, 99)))
    report.add("POST /embed of one file afterwards: median ms", float(np.median(embed_latencies)))
    report.finish()


if __name__ == "__main__":
    cli()
