"""Measures the false match rate and true match rate of /match on Market-1501.

Half of the probes' identities are removed from the test gallery, whose images have no labels.
Calibration runs without labels, and then with labelled training identities added.
"""

from pathlib import Path
from typing import Any

import httpx
import numpy as np
import typer

from benchmarks.support.client import create_gallery, run_fresh_service, upload_samples
from benchmarks.support.report import Report
from models.datasets.market1501 import Market1501
from models.datasets.records import Sample

_RATES = 0.01, 0.1
_CALIBRATION_IDENTITIES = 250


def _match_probes(
    client: httpx.Client, probes: dict[int, Sample], *, is_cross_camera: bool = False, **query: Any
) -> list[Any]:
    results: dict[int, Any] = {}
    for camera in {sample.camera for sample in probes.values()}:
        probe_ids = [probe for probe, sample in probes.items() if sample.camera == camera]
        params = {"k": 1, "exclude_camera": [camera] if is_cross_camera else [], **query}
        body = {"queries": [{"probe": probe} for probe in probe_ids]}
        response = client.post("/match/batch", params=params, json=body).raise_for_status()
        results |= zip(probe_ids, response.json()["items"], strict=True)
    return [results[probe] for probe in probes]


def _measure_decisions(
    report: Report,
    client: httpx.Client,
    gallery: str,
    probes: dict[int, Sample],
    gallery_samples: dict[int, Sample],
) -> None:
    is_enrolled = np.isin(
        [probe.identity for probe in probes.values()],
        [sample.identity for sample in gallery_samples.values()],
    )
    for rate in _RATES:
        results = _match_probes(client, probes, gallery=gallery, false_match_rate=rate)
        [basis] = {result["basis"] for result in results}
        is_matched = np.array([result["decision"] == "match" for result in results])
        false_match_percent, prefix = (
            100 * is_matched[~is_enrolled].mean(),
            f"{basis}, at {rate:.0%}",
        )
        if basis == "labels":
            report.add(
                f"{prefix}: false matches, %",
                false_match_percent,
                min_value=50 * rate,
                max_value=200 * rate,
            )
        else:
            report.add(f"{prefix}: false matches, %", false_match_percent, max_value=200 * rate)
        is_correct = _mask_correct_top_matches(results, probes, gallery_samples)
        report.add(
            f"{prefix}: true matches, %", 100 * (is_matched & is_correct)[is_enrolled].mean()
        )
        if basis == "labels" and rate == _RATES[0]:
            probabilities = np.array([result["probability"] for result in results])
            report.add("labels: mean probability, %", 100 * probabilities.mean())
            report.add("labels: top match is correct, %", 100 * is_correct.mean())

        # The standard protocol excludes same-camera matches, which are easy.
        cross_camera_results = _match_probes(
            client, probes, is_cross_camera=True, gallery=gallery, false_match_rate=rate
        )
        is_matched = np.array([result["decision"] == "match" for result in cross_camera_results])
        true_matches = is_matched & _mask_correct_top_matches(
            cross_camera_results, probes, gallery_samples
        )
        report.add(
            f"{prefix}, other cameras: false matches, %",
            100 * is_matched[~is_enrolled].mean(),
            max_value=200 * rate,
        )
        report.add(
            f"{prefix}, other cameras: true matches, %",
            100 * true_matches[is_enrolled].mean(),
            min_value=4,
        )


def _mask_correct_top_matches(
    results: list[Any], probes: dict[int, Sample], gallery_samples: dict[int, Sample]
) -> Any:
    top_identities = [gallery_samples[result["matches"][0]["id"]].identity for result in results]
    return np.equal(top_identities, [probe.identity for probe in probes.values()])


def main(market: Path, weights: Path) -> None:
    report, [split], rng = Report(), Market1501().read_splits(market), np.random.default_rng(0)
    identities = rng.permutation(np.unique([sample.identity for sample in split.probes]))
    impostor_identities = set(identities[::2].tolist())
    enrolled_samples = [
        sample for sample in split.gallery if sample.identity not in impostor_identities
    ]
    calibration_identities = set(
        rng.permutation(np.unique([sample.identity for sample in split.train]))[
            :_CALIBRATION_IDENTITIES
        ].tolist()
    )
    labelled_samples = [
        sample for sample in split.train if sample.identity in calibration_identities
    ]
    with run_fresh_service(weights) as client:

        def upload_shuffled(path: str, samples: list[Sample], **options: Any) -> dict[int, Sample]:
            shuffled_samples = [samples[index] for index in rng.permutation(len(samples))]
            return dict(
                zip(
                    (
                        item["id"]
                        for item in upload_samples(client, path, shuffled_samples, **options)
                    ),
                    shuffled_samples,
                    strict=True,
                )
            )

        gallery = create_gallery(client)
        gallery_samples = upload_shuffled("/gallery", enrolled_samples, gallery=gallery)
        probes = upload_shuffled("/probes", split.probes, gallery=gallery)
        _measure_decisions(report, client, gallery, probes, gallery_samples)
        gallery_samples |= upload_shuffled(
            "/gallery", labelled_samples, gallery=gallery, labelled=True
        )
        _measure_decisions(report, client, gallery, probes, gallery_samples)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
