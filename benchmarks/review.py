"""Compares `auto` on VIPeR when trained on review queue answers and on random pairs.

Answers come from the ground truth. The gallery is a split's shuffled, unlabelled training half, and
the test half is in another gallery. A random pair is an image and its nearest in the other camera.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import httpx
import numpy as np
import typer

from benchmarks.support.client import (
    UploadedSplit,
    create_gallery,
    run_fresh_service,
    upload_samples,
)
from benchmarks.support.report import Report
from benchmarks.support.training_job import wait_for_result
from models.datasets.records import Sample, Split, read_partitions
from models.datasets.viper import Viper

_ANSWER_COUNTS = 100, 300

Pairs = list[tuple[int, int]]


class _ReviewSession:
    def __init__(self, client: httpx.Client, split: Split) -> None:
        self._client, self._split, self._rng = client, split, np.random.default_rng(0)
        self._gallery_params = {"gallery": create_gallery(client)}
        shuffled_samples = [split.train[index] for index in self._rng.permutation(len(split.train))]
        items = upload_samples(
            client, "/gallery", shuffled_samples, gallery=self._gallery_params["gallery"]
        )
        self._samples: dict[int, Sample] = dict(
            zip((item["id"] for item in items), shuffled_samples, strict=True)
        )
        self.answers: dict[frozenset[int], bool] = {}

    def _get_json(self, path: str, **query: Any) -> Any:
        return self._client.get(path, params=self._gallery_params | query).raise_for_status().json()

    def get_queued_pairs(self) -> Pairs:
        return [
            (item["first"]["id"], item["second"]["id"])
            for item in self._get_json("/review")["items"]
        ]

    def sample_random_pairs(self) -> Pairs:
        image_id = int(self._rng.choice(list(self._samples)))
        result = self._get_json(
            "/match", image=image_id, k=1, exclude_camera=self._samples[image_id].camera
        )
        return [(image_id, result["matches"][0]["id"])]

    def answer_pairs(
        self, answer_count: int, select_pairs: Callable[[_ReviewSession], Pairs]
    ) -> None:
        while len(self.answers) < answer_count:
            for first_id, second_id in select_pairs(self)[: answer_count - len(self.answers)]:
                is_same = self._samples[first_id].identity == self._samples[second_id].identity
                body = {
                    "first": first_id,
                    "second": second_id,
                    "answer": "same" if is_same else "different",
                }
                self._client.post(
                    "/review/answers", params=self._gallery_params, json=body
                ).raise_for_status()
                self.answers[frozenset((first_id, second_id))] = is_same

    def train_and_score_model(self) -> float:
        """Train and activate a model, which then selects the next pairs. Return its test rank-1."""
        response = self._client.post("/train", json=self._gallery_params | {"activate": "always"})
        model = wait_for_result(self._client, response, lambda: time.sleep(0.1))["model"]
        return float(100 * UploadedSplit(self._client, self._split, model).compute_scores(1).cmc[0])


def main(
    viper: Path,
    splits: Path,
    weights: Path,
    count: Annotated[int, typer.Option(help="The number of splits to use.")] = 5,
) -> None:
    report, metrics = Report(), dict[str, list[float]]()
    with run_fresh_service(weights) as client:
        for split in Viper().read_splits(viper, partitions=read_partitions(splits)[:count]):
            metrics.setdefault("no answers: rank-1", []).append(
                _ReviewSession(client, split).train_and_score_model()
            )
            for name, select_pairs in (
                ("queue", _ReviewSession.get_queued_pairs),
                ("random", _ReviewSession.sample_random_pairs),
            ):
                session = _ReviewSession(client, split)
                for answer_count in _ANSWER_COUNTS:
                    session.answer_pairs(answer_count, select_pairs)
                    measurements = {
                        "same": sum(session.answers.values()),
                        "rank-1": session.train_and_score_model(),
                    }
                    for kind, value in measurements.items():
                        metrics.setdefault(f"{name}, {answer_count} answers: {kind}", []).append(
                            value
                        )
    for name, values in metrics.items():
        report.add(name, float(np.mean(values)))
    for answer_count in _ANSWER_COUNTS:
        queue_rank1, random_rank1 = (
            metrics[f"{strategy}, {answer_count} answers: rank-1"]
            for strategy in ("queue", "random")
        )
        gains = np.subtract(queue_rank1, random_rank1)
        report.add(f"{answer_count} answers: the queue's gain", gains.mean(), min_value=0)
        report.add(
            f"{answer_count} answers: its standard error", gains.std(ddof=1) / len(gains) ** 0.5
        )
    report.finish()


if __name__ == "__main__":
    typer.run(main)
