"""SPA from VIPeR to Market-1501 without its labels, as jobs of the running service."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks.support.client import UploadedSplit, create_gallery, upload_samples
from benchmarks.support.report import Report
from benchmarks.support.training_job import run_market_deployment
from models.datasets.viper import Viper

_STAGES = ["both", "strans", "neither", "strain"]


def _report_training(report: Report, variant: str, training_report: dict[str, Any]) -> None:
    report.add(f"{variant}: height", training_report["height"])
    for stage in training_report["stages"]:
        report.add(f"{variant}: steps of {stage['name']}", stage["steps"])
    if translation_report := training_report.get("translation"):
        report.add(
            f"{variant}: translations rejected",
            int(translation_report["fault"] is not None),
            max_value=0,
        )
        for name, key in (("features", "mmd"), ("style", "style")):
            source_mmd, translated_mmd = (
                translation_report[f"{key}_before"],
                translation_report[f"{key}_after"],
            )
            report.add(f"{variant}: squared MMD of {name}, before", source_mmd)
            report.add(
                f"{variant}: squared MMD of {name}, after", translated_mmd, max_value=source_mmd
            )
        report.add(
            f"{variant}: fraction that retrieve their original",
            translation_report["self_retrieval"],
        )


def main(
    viper: Path,
    market: Path,
    weights: Path,
    minutes: float = 15,
    variants: Annotated[list[str], typer.Option("--stages")] = _STAGES,
    height: int | None = None,
    sheets: Annotated[
        Path | None, typer.Option(exists=True, help="A directory for the sample sheets.")
    ] = None,
) -> None:
    """The source is the training half of VIPeR's first split.

    After `strans`, `neither` trains on the source for the same number of steps.
    """
    report, source_steps = Report(), None
    with run_market_deployment(market, weights) as deployment:
        client, source = deployment.client, create_gallery(deployment.client)
        upload_samples(
            client, "/gallery", Viper().read_splits(viper)[0].train, gallery=source, labelled=True
        )
        for variant in variants:
            deployment.memory_samples_gb.clear()
            result, seconds = deployment.train(
                partial(time.sleep, 2),
                method="spa",
                source=source,
                stages=variant,
                max_minutes=minutes,
                height=height,
                source_steps=source_steps if variant == "neither" else None,
                extractors=[deployment.initial_model],
            )
            scores = UploadedSplit(client, deployment.split, result["model"]).compute_scores(1000)
            is_full_method = variant == "both"
            report.add(
                f"{variant}: rank-1",
                100 * scores.cmc[0],
                min_value=83 if is_full_method else None,
            )
            for rank in (5, 10):
                report.add(f"{variant}: rank-{rank}", 100 * scores.cmc[rank - 1])
            report.add(
                f"{variant}: mAP", 100 * scores.mean_ap, min_value=60 if is_full_method else None
            )
            report.add(
                f"{variant}: the job, activation included: minutes", seconds / 60, max_value=60
            )
            report.add(
                f"{variant}: peak memory of all processes: GB", max(deployment.memory_samples_gb)
            )
            _report_training(report, variant, training_report := result["training"]["report"])
            if variant == "strans":
                source_steps = training_report["stages"][-1]["steps"]
            sample_sheets = client.get(f"/jobs/{result['training']['job']}/samples").json()["items"]
            if sheets and sample_sheets:
                (sheets / f"{variant}.png").write_bytes(
                    client.get(sample_sheets[-1]["url"]).content
                )
    report.finish()


if __name__ == "__main__":
    typer.run(main)
