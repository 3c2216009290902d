"""Measures match decisions on PETS09-S2L1, which has 10 people in 4 cameras, without training.

A search is of other cameras at a false-match rate of 1%, unless its name specifies otherwise.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import typer

from benchmarks.support.client import create_gallery, run_fresh_service
from benchmarks.support.pets import Crop, post_crops, read_crops
from benchmarks.support.report import Report

_GALLERY_SIZES = 2, 3, 5, 7
_GALLERIES_PER_SIZE = 4
# Every third crop is a probe.
_CROP_STEP = 3
_BATCH_SIZE = 200


class _Footage:
    """The footage in the default gallery, which also supplies the probes of other galleries."""

    def __init__(self, client: httpx.Client, crops: Sequence[Crop]) -> None:
        self.client, self.crops, self.vectors = client, crops, []
        self.records: list[dict[str, Any]] = []
        for start in range(0, len(crops), _BATCH_SIZE):
            batch = crops[start : start + _BATCH_SIZE]
            self.records += post_crops(client, "/gallery", batch)
            files = [("files", ("crop", crop.data)) for crop in batch]
            response = client.post("/embed", files=files).raise_for_status().json()
            self.vectors += [item["vector"] for item in response["items"]]
        self.model = response["model"]
        self.people = sorted({crop.person for crop in crops})
        self.person_by_track = {crop.track: crop.person for crop in crops}

    def create_gallery(self, people: Collection[str], *, is_labelled: bool = False) -> str:
        """Store the precomputed vectors of `people` in a new gallery, and return its name."""
        items = [
            {name: record[name] for name in ("camera", "track", "captured_at")}
            | {"vector": vector, "identity": crop.person if is_labelled else None}
            for crop, record, vector in zip(self.crops, self.records, self.vectors, strict=True)
            if crop.person in people
        ]
        gallery = create_gallery(self.client, self.model)
        body = {"gallery": gallery, "model": self.model, "items": items}
        self.client.post("/vectors", json=body).raise_for_status()
        return gallery

    def build_query(self, kind: str, index: int) -> dict[str, Any]:
        """Return a batch query. An uploaded crop has neither a track nor a time."""
        record = self.records[index]
        if kind == "uploaded crop":
            return {"vector": self.vectors[index], "camera": record["camera"]}
        return {"probe_track": record["track_id"]} if kind == "track" else {"image": record["id"]}

    def search_people(
        self, kind: str, gallery: str, people: Collection[str], *, is_cross_camera: bool = True
    ) -> list[tuple[str, bool]]:
        """Search with each track or crop of `people`. Return (decision, rank 1 is correct)."""
        indices = [index for index, crop in enumerate(self.crops) if crop.person in people]
        if kind == "track":
            indices = [*{self.crops[index].track: index for index in indices}.values()]
        else:
            indices = indices[::_CROP_STEP]
        outcomes = []
        for camera in {self.crops[index].camera for index in indices}:
            batch = [index for index in indices if self.crops[index].camera == camera]
            queries = [self.build_query(kind, index) for index in batch]
            response = self.client.post(
                "/match/batch",
                params={"gallery": gallery, "exclude_camera": [camera] if is_cross_camera else []},
                json={"model": self.model, "queries": queries},
            )
            for index, result in zip(
                batch, response.raise_for_status().json()["items"], strict=True
            ):
                person = self.person_by_track[result["matches"][0]["track"]]
                outcomes.append((result["decision"], person == self.crops[index].person))
        return outcomes


def _measure_true_matches(report: Report, footage: _Footage, gallery: str, prefix: str) -> None:
    for kind, min_percent in (("track", 70), ("stored crop", 30), ("uploaded crop", 30)):
        outcomes = footage.search_people(kind, gallery, footage.people)
        report.add(f"{prefix}, {kind}: rank-1, %", 100 * np.mean([item[1] for item in outcomes]))
        percent = 100 * outcomes.count(("match", True)) / len(outcomes)
        report.add(f"{prefix}, {kind}: found, %", percent, min_value=min_percent)


def _measure_false_matches(
    report: Report,
    footage: _Footage,
    subsets: Sequence[Collection[str]],
    *,
    is_labelled: bool = False,
) -> None:
    """Search a gallery of each subset of the people with all other people as probes."""
    prefix = f"{len(subsets[0])} {'labelled ' * is_labelled}people"
    galleries = [footage.create_gallery(people, is_labelled=is_labelled) for people in subsets]
    for kind, is_cross_camera in (
        ("track", True),
        ("uploaded crop", True),
        ("uploaded crop", False),
    ):
        decisions = [
            decision
            for gallery, people in zip(galleries, subsets, strict=True)
            for decision, _ in footage.search_people(
                kind, gallery, {*footage.people} - {*people}, is_cross_camera=is_cross_camera
            )
        ]
        name = f"{prefix}, {kind}{'' if is_cross_camera else ', all cameras'}"
        calibrated_count = len(decisions) - decisions.count("uncalibrated")
        if kind == "track":
            report.add(f"{prefix}: uncalibrated, %", 100 * (1 - calibrated_count / len(decisions)))
        percent = 100 * decisions.count("match") / max(calibrated_count, 1)
        report.add(f"{name}: false matches, %", percent, max_value=2)


def main(frames: Path, boxes: Path, weights: Path) -> None:
    report, rng = Report(), np.random.default_rng(0)
    with run_fresh_service(weights) as client:
        footage = _Footage(client, read_crops(frames, boxes))
        leave_one_out_sets = [{*footage.people} - {person} for person in footage.people]
        _measure_true_matches(report, footage, "default", "no labels")
        _measure_false_matches(report, footage, leave_one_out_sets)
        _measure_true_matches(
            report, footage, footage.create_gallery(footage.people, is_labelled=True), "labelled"
        )
        _measure_false_matches(report, footage, leave_one_out_sets, is_labelled=True)
        for size in _GALLERY_SIZES:
            subsets = [
                rng.permutation(footage.people)[:size].tolist() for _ in range(_GALLERIES_PER_SIZE)
            ]
            _measure_false_matches(report, footage, subsets)
    report.finish()


if __name__ == "__main__":
    typer.run(main)
