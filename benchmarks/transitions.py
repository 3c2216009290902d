"""Travel times on Market-1501, through HTTP. Each identity has only one visit."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import httpx
import numpy as np
import typer

from benchmarks.support.client import UploadedSplit, create_gallery, time_calls_ms, upload_samples
from benchmarks.support.report import Report
from benchmarks.support.training_job import run_market_deployment, wait_for_result
from models.datasets.market1501 import Market1501
from models.datasets.records import Sample, Split

Times = Literal["true", "none", "shuffled", "three-days"]
_IDENTITY_COUNT = 1501
_DAY_SECONDS = 86_400
_RERANKS = "none", "spatiotemporal", "manifold", "spatiotemporal,manifold"
_MIN_MAP_GAINS: dict[Times, float] = {"shuffled": -0.3, "three-days": 3}


def _transform_parts(split: Split, transform: Callable[[list[Sample]], list[Sample]]) -> Split:
    train, probes, gallery = map(transform, (split.train, split.probes, split.gallery))
    return replace(split, train=train, probes=probes, gallery=gallery)


def _alter_times(split: Split, times: Times) -> Split:
    """With `three-days`, each person's images in each camera move to one of three days."""
    samples, rng = [*split.train, *split.probes, *split.gallery], np.random.default_rng(0)
    seconds = np.array([sample.seconds for sample in samples])
    if times == "shuffled":
        seconds = rng.permutation(seconds)
    elif times == "three-days":
        # Identity 0 marks distractors, which are not one person.
        visits = [
            (sample.identity or -1 - index, sample.camera) for index, sample in enumerate(samples)
        ]
        indices = np.unique(visits, axis=0, return_inverse=True)[1]
        seconds += _DAY_SECONDS * rng.integers(3, size=len(samples))[indices]
    altered_samples: dict[Sample, Sample] = {
        sample: replace(sample, seconds=None if times == "none" else value)
        for sample, value in zip(samples, seconds.tolist(), strict=True)
    }
    return _transform_parts(split, lambda part: [altered_samples[sample] for sample in part])


def _refit_by_linking(client: httpx.Client, split: Split, model: str) -> str:
    """Return an empty gallery whose travel times linking has fitted to `split.train`."""
    gallery = create_gallery(client, model)
    order, gallery_query = (
        np.random.default_rng(0).permutation(len(split.train)),
        {"gallery": gallery},
    )
    upload_samples(client, "/gallery", [split.train[index] for index in order], gallery=gallery)
    wait_for_result(
        client, client.post("/people/link", params=gallery_query), partial(time.sleep, 1)
    )
    for camera in {sample.camera for sample in split.train}:
        client.delete(f"/cameras/{camera}", params=gallery_query).raise_for_status()
    return gallery


def _report_latency(report: Report, uploaded_split: UploadedSplit) -> None:
    times: dict[str, list[float]] = {rerank: [] for rerank in _RERANKS}
    for start in range(10):
        for rerank, latencies in times.items():
            search = partial(uploaded_split.get_ranking, k=10, rerank=rerank)
            latencies.extend(time_calls_ms(search, uploaded_split.probes[start:500:10]))
    baseline_ms, spatiotemporal_ms, manifold_ms, combined_ms = (
        float(np.median(values)) for values in times.values()
    )
    report.add("GET /match: median ms", baseline_ms)
    report.add("added by spatiotemporal: ms", spatiotemporal_ms - baseline_ms, max_value=1)
    report.add("added by spatiotemporal to manifold: ms", combined_ms - manifold_ms, max_value=1)


def main(
    root: Path,
    weights: Path,
    minutes: float = 10,
    times: Times = "true",
    people: int = _IDENTITY_COUNT,
    k: int = 1000,
) -> None:
    """Train once with `times`. Compare the `none` rows of a run with true times and one without.

    After true times, the same network is also searched with shuffled and three-day times, for
    which linking refits the travel times. Pass those as `times` to train on them too.
    """
    report, [split] = Report(), Market1501(times=True).read_splits(root)
    if people < _IDENTITY_COUNT:
        split = _transform_parts(
            split, lambda part: [sample for sample in part if 0 < sample.identity <= people]
        )
    mean_ap = {}
    with run_market_deployment(root, weights, split=_alter_times(split, times)) as deployment:
        client = deployment.client
        result, seconds = deployment.train(
            partial(time.sleep, 2), method="self-train", max_minutes=minutes
        )
        report.add("the job, activation included: minutes", seconds / 60)
        uploaded_split = UploadedSplit(client, deployment.split, result["model"])
        for rerank in _RERANKS[:: 2 if times == "none" else 1]:
            scores = uploaded_split.compute_scores(k, rerank)
            mean_ap[rerank] = 100 * scores.mean_ap
            has_target = times == "true" and rerank == "spatiotemporal"
            name = f"times {times}, rerank {rerank}"
            report.add(f"{name}: rank-1", 100 * scores.cmc[0], min_value=96 if has_target else None)
            report.add(f"{name}: mAP", mean_ap[rerank], min_value=86 if has_target else None)
        if times == "true":
            _report_latency(report, uploaded_split)
            for alteration, min_gain in _MIN_MAP_GAINS.items():
                altered_split = _alter_times(split, alteration)
                gallery = _refit_by_linking(client, altered_split, result["model"])
                uploaded_split = UploadedSplit(client, altered_split, gallery=gallery)
                gain = (
                    100 * uploaded_split.compute_scores(k, "spatiotemporal").mean_ap
                    - mean_ap["none"]
                )
                report.add(f"refitted to times {alteration}: gain in mAP", gain, min_value=min_gain)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
