"""`self-train` on Market-1501 with no labels and no re-ID weights, as a job of the service."""

import time
from functools import partial
from pathlib import Path

import typer

from benchmarks.support.client import UploadedSplit
from benchmarks.support.report import Report
from benchmarks.support.training_job import run_market_deployment


def main(market: Path, minutes: float = 4.5) -> None:
    """Score the trained network and its distilled student through `GET /match`."""
    report = Report()
    with run_market_deployment(market, None) as deployment:
        wait = partial(time.sleep, 1)
        result, seconds = deployment.train(wait, method="self-train", max_minutes=minutes)
        training_report = result["training"]["report"]
        print(training_report["hardware"])
        report.add("the job, activation included: minutes", seconds / 60, max_value=5)
        for stage in training_report["stages"]:
            report.add(f"{stage['name']}: seconds", stage["seconds"])
            report.add(f"{stage['name']}: images", stage["images"])
        student = result["model"]
        teacher = deployment.client.get(f"/models/{student}").json()["parent"]
        for name, model in (("student", student), ("teacher", teacher)):
            scores = UploadedSplit(deployment.client, deployment.split, model).compute_scores(1000)
            is_teacher = name == "teacher"
            report.add(
                f"{name}: rank-1", 100 * scores.cmc[0], min_value=92.5 if is_teacher else None
            )
            report.add(f"{name}: mAP", 100 * scores.mean_ap, min_value=82.7 if is_teacher else None)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
