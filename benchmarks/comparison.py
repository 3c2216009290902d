"""The comparison review on PETS and Market-1501, with answers from the ground truth.

One review runs through HTTP until the model is activated. The seeded trials then give the
service's vectors to the same selection and test, which avoids 200 uploads and trainings.
"""

import csv
import io
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import typer
from PIL import Image

from benchmarks.support.client import create_gallery, run_fresh_service
from benchmarks.support.report import Report
from benchmarks.support.training_job import wait_for_result
from models.arrays import Floats, Integers, l2_normalize
from models.datasets.market1501 import Market1501
from models.evaluation.disagreements import select_disagreements
from models.evaluation.sequential_test import MIN_EVIDENCE, compute_evidence

_BATCH_SIZE = 200
_MAX_TRIALS = 500
_PROJECTED_DIMENSION = 64
_TARGET_ANSWERS = 40

cli = typer.Typer()


@dataclass(frozen=True)
class Crops:
    """Encoded images with their labels. A track is -1 if there is none."""

    files: Sequence[bytes]
    people: Integers
    cameras: Integers
    tracks: Integers

    def post_files(self, client: httpx.Client, path: str, gallery: str) -> list[dict[str, Any]]:
        """Post the crops without their people, and return the response's items."""
        items = []
        for start in range(0, len(self.files), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            fields = {"camera": list(map(str, self.cameras[batch]))}
            if path == "/gallery" and self.tracks.min() >= 0:
                fields["track"] = list(map(str, self.tracks[batch]))
            files = [("files", ("crop", data)) for data in self.files[batch]]
            response = client.post(path, params={"gallery": gallery}, files=files, data=fields)
            items += response.raise_for_status().json()["items"]
        return items


def _review_through_http(
    client: httpx.Client, gallery: str, model: str, people_by_image: dict[int, int]
) -> int:
    """Answer until the review ends and any activation has run. Return the number of answers."""
    gallery_query, answer_count = {"gallery": gallery}, 0
    query = {**gallery_query, "compare": model, "limit": "1"}
    while pairs := client.get("/review", params=query).raise_for_status().json()["items"]:
        first_id, second_id = (pairs[0][field_name]["id"] for field_name in ("first", "second"))
        answer = "same" if people_by_image[first_id] == people_by_image[second_id] else "different"
        body = {"first": first_id, "second": second_id, "answer": answer}
        client.post("/review/answers", params=gallery_query, json=body).raise_for_status()
        answer_count += 1
    comparison = client.get(f"/models/{model}/comparison", params=gallery_query).json()
    if job := comparison["activation_job"]:
        wait_for_result(client, client.get(f"/jobs/{job}"), partial(time.sleep, 0.5))
    return answer_count


def _simulate_outcomes(
    crops: Crops, vectors: tuple[Floats, Floats], rng: np.random.Generator
) -> Integers:
    """Return 1, 0 or -1 for each trial that the first model wins, ties or loses."""
    is_eligible = np.ones(len(crops.people), np.bool_)
    rows = select_disagreements(vectors, crops.cameras, crops.tracks, is_eligible, rng)
    probe_people, first_model_people, second_model_people = crops.people[rows[:_MAX_TRIALS]].T
    return np.asarray(
        (probe_people == first_model_people).astype(np.int64)
        - (probe_people == second_model_people)
    )


def _count_answers(outcomes: Integers) -> float:
    """Return the answer count, at two per trial, until a significant win, or infinity."""
    counts = np.cumsum([outcomes > 0, outcomes < 0], axis=1).T.tolist()
    for trial_count, (win_count, loss_count) in enumerate(counts, 1):
        if (
            max(compute_evidence(win_count, loss_count), compute_evidence(loss_count, win_count))
            >= MIN_EVIDENCE
        ):
            return 2 * trial_count if win_count > loss_count else np.inf
    return np.inf


def _compute_rank1(crops: Crops, vectors: Floats) -> float:
    cosines = np.where(crops.cameras[:, None] == crops.cameras, -1, vectors @ vectors.T)
    return 100 * float(np.mean(crops.people[cosines.argmax(axis=1)] == crops.people))


def _run_comparison(
    crops: Crops, weights: Path, trial_count: int, **training_options: object
) -> None:
    report = Report()
    with run_fresh_service(weights) as client:
        gallery = create_gallery(client)
        image_ids = [item["id"] for item in crops.post_files(client, "/gallery", gallery)]
        baseline_model = client.get(f"/galleries/{gallery}").json()["model"]
        response = client.post("/train", json={"gallery": gallery, **training_options})
        model = wait_for_result(client, response, partial(time.sleep, 0.5))["model"]
        people_by_image = dict(zip(image_ids, crops.people.tolist(), strict=True))
        answer_count = _review_through_http(client, gallery, model, people_by_image)
        is_active = client.get(f"/galleries/{gallery}").json()["model"] == model
        trained_vectors, baseline_vectors = (
            np.array(
                [item["vector"] for item in crops.post_files(client, "/embed", target)], np.float32
            )
            for target in (create_gallery(client, name) for name in (model, baseline_model))
        )
    report.add("cross-camera rank-1 before", _compute_rank1(crops, baseline_vectors))
    report.add("cross-camera rank-1 after", _compute_rank1(crops, trained_vectors))
    report.add("through HTTP: answers", answer_count, max_value=_TARGET_ANSWERS)
    report.add("through HTTP: activated", is_active, min_value=1)

    def project_randomly(rng: np.random.Generator) -> Floats:
        return l2_normalize(
            trained_vectors
            @ rng.standard_normal((trained_vectors.shape[1], _PROJECTED_DIMENSION), np.float32)
        )

    def run_trials(
        create_vectors: Callable[[np.random.Generator], tuple[Floats, Floats]],
    ) -> list[Integers]:
        generators = map(np.random.default_rng, range(trial_count))
        return [_simulate_outcomes(crops, create_vectors(rng), rng) for rng in generators]

    trained_outcomes = run_trials(lambda rng: (trained_vectors, baseline_vectors))
    answer_counts = np.array([*map(_count_answers, trained_outcomes)])
    report.add("better: median answers", float(np.median(answer_counts)), max_value=_TARGET_ANSWERS)
    report.add(
        "better: proven within 40 answers, %", 100 * np.mean(answer_counts <= _TARGET_ANSWERS)
    )
    report.add("better: proven at all, %", 100 * np.isfinite(answer_counts).mean())
    for name, runs in {
        "worse (the two models exchanged)": [-outcomes for outcomes in trained_outcomes],
        "equal (two random projections)": run_trials(
            lambda rng: (project_randomly(rng), project_randomly(rng))
        ),
    }.items():
        rate = 100 * np.isfinite([*map(_count_answers, runs)]).mean()
        report.add(f"{name}: activated, %", rate, max_value=5)
    report.finish()


@cli.command()
def pets(frames: Path, boxes: Path, weights: Path, trials: int = 200) -> None:
    """`frames` has the View_00N directories, and `boxes` is their CSV."""
    with boxes.open(newline="") as file:
        rows = [{name: int(value) for name, value in row.items()} for row in csv.DictReader(file)]
    files = []
    for row in rows:
        with Image.open(frames / f"View_{row['view']:03}/frame_{row['frame']:04}.jpg") as frame:
            box = row["x"], row["y"], row["x"] + row["width"], row["y"] + row["height"]
            frame.crop(box).save(buffer := io.BytesIO(), "PNG")
        files.append(buffer.getvalue())
    labels = (np.array([row[name] for row in rows]) for name in ("person", "view", "track"))
    _run_comparison(Crops(files, *labels), weights, trials)


@cli.command()
def market(
    root: Path, weights: Path, trials: int = 200, people: int = 150, method: str = "auto"
) -> None:
    """Use the training images of the first `people`, shuffled."""
    [split] = Market1501().read_splits(root)
    identities = sorted({sample.identity for sample in split.train})[:people]
    samples = [sample for sample in split.train if sample.identity <= identities[-1]]
    samples = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
    crops = Crops(
        [sample.path.read_bytes() for sample in samples],
        np.array([sample.identity for sample in samples]),
        np.array([sample.camera for sample in samples]),
        np.full(len(samples), -1),
    )
    _run_comparison(crops, weights, trials, method=method)


if __name__ == "__main__":
    cli()
