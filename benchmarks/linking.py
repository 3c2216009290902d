"""Accuracy of POST /people/link and POST /identify on PETS09-S2L1, and of linking Market-1501."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import httpx
import numpy as np
import typer
from sklearn.metrics import pair_confusion_matrix

from benchmarks.support.client import create_gallery, run_fresh_service
from benchmarks.support.pets import FRAMES_PER_SECOND, Crop, post_crops, read_crops
from benchmarks.support.report import Report
from benchmarks.support.training_job import MarketDeployment, run_market_deployment, wait_for_result
from tests.support.api_calls import list_all_items

cli = typer.Typer()


def _upload_crops(client: httpx.Client, crops: Sequence[Crop]) -> None:
    for offset in range(0, len(crops), 200):
        post_crops(client, "/gallery", crops[offset : offset + 200])


def _compute_pair_scores[Key](
    expected: Mapping[Key, Any], actual: Mapping[Key, int | None]
) -> tuple[float, float]:
    """Return pairwise precision and recall. An item without a group is a group of its own."""
    groups = [actual.get(key) or -1 - index for index, key in enumerate(expected)]
    [_, false_positives], [false_negatives, true_positives] = pair_confusion_matrix(
        list(expected.values()), groups
    )
    return (
        true_positives / (true_positives + false_positives),
        true_positives / (true_positives + false_negatives),
    )


def _read_track_people(client: httpx.Client) -> dict[str, int | None]:
    return {image["track"]: image["person_id"] for image in list_all_items(client)}


def _compute_dwell_seconds(crops: Sequence[Crop]) -> float:
    """Return the length of the union of the tracks of `crops`."""
    frames = defaultdict(list)
    for crop in crops:
        frames[crop.track].append(crop.frame)
    covered_frames = {frame for track in frames.values() for frame in range(min(track), max(track))}
    return len(covered_frames) / FRAMES_PER_SECOND


def _measure_link_job(report: Report, client: httpx.Client, crops: Sequence[Crop]) -> None:
    _upload_crops(client, crops)
    result = wait_for_result(client, client.post("/people/link"), lambda: time.sleep(0.1))
    expected, actual = {crop.track: crop.person for crop in crops}, _read_track_people(client)
    precision, recall = _compute_pair_scores(expected, actual)
    report.add("link: threshold", result["threshold"])
    report.add("link: people", result["person_count"], min_value=9, max_value=11)
    report.add("link: precision", precision, min_value=0.98)
    report.add("link: recall", recall, min_value=0.9)
    errors = []
    for person in list_all_items(client, "/people"):
        names = {track for track, person_id in actual.items() if person_id == person["id"]}
        true_crops = [crop for crop in crops if crop.person == expected[min(names)]]
        if names == {crop.track for crop in true_crops}:
            errors.append(abs(person["dwell_seconds"] / _compute_dwell_seconds(true_crops) - 1))
    report.add("link: people with exactly their own tracks", len(errors))
    report.add("link: their greatest dwell error, %", 100 * max(errors), max_value=10)


def _measure_suggestions(report: Report, client: httpx.Client, crops: Sequence[Crop]) -> None:
    _upload_crops(client, crops)
    wait_for_result(client, client.post("/suggestions"), lambda: time.sleep(0.1))
    tracks = {image["id"]: image["track"] for image in list_all_items(client)}
    items = list_all_items(client, "/suggestions")
    actual = {tracks[image_id]: item["id"] for item in items for image_id in item["images"]}
    precision, recall = _compute_pair_scores({crop.track: crop.person for crop in crops}, actual)
    report.add("suggestions: groups", len(items))
    report.add("suggestions: precision", precision)
    report.add("suggestions: recall", recall)


def _measure_identify(report: Report, client: httpx.Client, crops: Sequence[Crop]) -> None:
    responses = defaultdict(list)
    for _, frame_crops in groupby(crops, lambda crop: (crop.frame, crop.camera)):
        for item in post_crops(client, "/identify", list(frame_crops)):
            responses[item["track"]].append(item["person_id"])
    expected, final_ids = {crop.track: crop.person for crop in crops}, _read_track_people(client)
    last_ids = {track: person_ids[-1] for track, person_ids in responses.items()}
    first_ids = {
        track: next(filter(None, person_ids), None) for track, person_ids in responses.items()
    }
    for name, actual in (
        ("at the end", final_ids),
        ("last response", last_ids),
        ("first id", first_ids),
    ):
        precision, recall = _compute_pair_scores(expected, actual)
        id_count, has_target = len(set(actual.values()) - {None}), actual is final_ids
        report.add(f"identify, {name}: ids", id_count, max_value=14 if has_target else None)
        report.add(
            f"identify, {name}: precision", precision, min_value=0.95 if has_target else None
        )
        report.add(f"identify, {name}: recall", recall)
    frame_delays = [
        person_ids.count(None) + 1 for person_ids in responses.values() if any(person_ids)
    ]
    report.add("identify: median frames until a track has an id", float(np.median(frame_delays)))
    report.add("identify: most frames until a track has an id", max(frame_delays))
    report.add("identify: tracks without an id at the end", [*final_ids.values()].count(None))


@cli.command("pets")
def measure_pets(frames: Path, boxes: Path, model: str) -> None:
    """BOXES is a CSV file of view, frame, track, person, x, y, width and height."""
    report, crops = Report(), read_crops(frames, boxes)
    with run_fresh_service(model) as client:
        for measure in (_measure_link_job, _measure_suggestions, _measure_identify):
            client.params = {}
            client.params = {"gallery": create_gallery(client)}
            measure(report, client, crops)
    report.finish()


def _measure_market(report: Report, deployment: MarketDeployment, name: str) -> None:
    client, query = deployment.client, {"gallery": deployment.gallery}
    expected = {image_id: sample.identity for image_id, sample in deployment.samples.items()}
    for path in ("/suggestions", "/people/link"):
        _, seconds = deployment.wait_for_job(
            client.post(path, params=query), lambda: time.sleep(0.1)
        )
        if path == "/suggestions":
            items = list_all_items(client, path, **query)
            actual = {image_id: item["id"] for item in items for image_id in item["images"]}
        else:
            actual = {item["id"]: item["person_id"] for item in list_all_items(client, **query)}
        precision, recall = _compute_pair_scores(expected, actual)
        report.add(f"{name}, {path}: groups", len(set(actual.values())))
        report.add(f"{name}, {path}: precision", precision)
        report.add(f"{name}, {path}: recall", recall)
        report.add(f"{name}, {path}: seconds", seconds)


@cli.command("market")
def measure_market(
    market: Path,
    weights: Path,
    self_train_minutes: Annotated[float, typer.Option(help="Measure again after training.")] = 0,
) -> None:
    """Link Market-1501's training images, which have cameras but no tracks or times."""
    report = Report()
    with run_market_deployment(market, weights) as deployment:
        _measure_market(report, deployment, "untrained")
        if self_train_minutes:
            deployment.train(
                lambda: time.sleep(1), method="self-train", max_minutes=self_train_minutes
            )
            _measure_market(report, deployment, "after self-train")
    report.finish()


if __name__ == "__main__":
    cli()
