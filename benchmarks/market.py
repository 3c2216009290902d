"""Market-1501's accuracy through the service, compared with torchreid with the same weights."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer

from benchmarks.support import torchreid_baseline
from benchmarks.support.client import evaluate_service, run_fresh_service, upload_samples
from benchmarks.support.report import Report
from models.datasets.market1501 import Market1501
from models.evaluation.split_scoring import evaluate_embeddings


def main(market: Path, weights: Path, architecture: str = "osnet_x0_25") -> None:
    report, [split] = Report(), Market1501().read_splits(market)
    with TemporaryDirectory() as directory:
        checkpoint = torchreid_baseline.save_checkpoint(
            architecture, weights, Path(directory, "weights.pth")
        )
        torchreid = torchreid_baseline.TorchreidExtractor(architecture, checkpoint)
    probes, gallery = (
        torchreid.extract_features(split.probes),
        torchreid.extract_features(split.gallery),
    )
    cmc, mean_ap = torchreid_baseline.evaluate_features(split, probes, gallery)
    report.add("torchreid: rank-1", 100 * cmc[0])
    report.add("torchreid: mAP", 100 * mean_ap)
    reid_scores = evaluate_embeddings(split, probes, gallery)
    report.add(
        "evaluators, same features: CMC gap", 100 * abs(reid_scores.cmc - cmc).max(), max_value=0.05
    )
    report.add(
        "evaluators, same features: mAP gap",
        100 * abs(reid_scores.mean_ap - mean_ap),
        max_value=0.01,
    )

    with run_fresh_service(weights) as client:
        service_vectors = [
            item["vector"]
            for item in upload_samples(client, "/embed", split.probes + split.gallery)
        ]
        # A match ranked past k counts as a miss, so these mAPs are slight underestimates.
        baseline_scores, manifold_scores, reciprocal_scores = evaluate_service(
            client, split, "none", "manifold", "k-reciprocal", k=1000
        )
    cosines = (np.array(service_vectors) * np.vstack([probes, gallery])).sum(axis=1)
    report.add("cosine to torchreid's float32: mean", cosines.mean())
    report.add("cosine to torchreid's float32: minimum", cosines.min(), min_value=0.999)
    report.add(f"images under 0.999, of {len(cosines)}", (cosines < 0.999).sum())
    for name, scores in (
        ("served", baseline_scores),
        ("manifold", manifold_scores),
        ("k-reciprocal", reciprocal_scores),
    ):
        report.add(f"{name}: rank-1", 100 * scores.cmc[0])
        report.add(f"{name}: mAP", 100 * scores.mean_ap)
    report.add(
        "gap to torchreid: rank-1", 100 * abs(baseline_scores.cmc[0] - cmc[0]), max_value=0.5
    )
    report.add("gap to torchreid: mAP", 100 * abs(baseline_scores.mean_ap - mean_ap), max_value=0.5)
    report.add(
        "manifold's gain: rank-1",
        100 * (manifold_scores.cmc[0] - baseline_scores.cmc[0]),
        min_value=0,
    )
    report.add(
        "manifold's gain: mAP",
        100 * (manifold_scores.mean_ap - baseline_scores.mean_ap),
        min_value=7,
    )
    report.finish()


if __name__ == "__main__":
    typer.run(main)
