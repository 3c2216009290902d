"""`auto` without labels on small sets, against its untrained network and camera-centring."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from benchmarks.gpu.harness import export_backbone
from benchmarks.support import pets
from benchmarks.support.report import Report
from models.arrays import Floats, Integers, l2_normalize
from models.datasets.market1501 import Market1501
from models.datasets.records import Sample
from models.datasets.viper import Viper
from models.evaluation.metrics import Labels, score_rankings
from models.extractors.base import Extractor
from models.extractors.spec import DESCRIPTORS
from models.learning.auto.estimator import Auto
from models.learning.examples import Descriptor
from models.learning.head import UNKNOWN

_BATCH_SIZE = 8
_SHARED_COUNT = 60
_UNSHARED_COUNTS = (80, 130)
_TEST_COUNT = 220
_PETS_TRAINING_FRAMES = 400
_MAX_LOSS = 1


@dataclass(frozen=True)
class _Dataset:
    descriptors: list[Descriptor]
    identities: Integers
    cameras: Integers
    tracks: Integers

    def select_descriptors(self, rows: Integers) -> list[Descriptor]:
        return [Descriptor(item.values[rows], item.parts) for item in self.descriptors]


def _describe_images(extractors: list[Extractor], images: list[Image.Image]) -> list[Descriptor]:
    descriptors = []
    for extractor in extractors:
        batches = batched(map(extractor.prepare, images), _BATCH_SIZE, strict=False)
        values = np.concatenate([extractor.describe(np.stack(batch)) for batch in batches])
        descriptors.append(Descriptor(values, extractor.parts))
    return descriptors


def _load_camera_pair(
    extractors: list[Extractor], samples: Sequence[Sample], camera_indices: tuple[int, int]
) -> _Dataset:
    """Keep one image of each identity in each of two cameras."""
    cameras = np.unique([sample.camera for sample in samples])[list(camera_indices)]
    paths_by_key = {
        (sample.identity, sample.camera): sample.path
        for sample in samples
        if sample.camera in cameras
    }
    images = [Image.open(path).convert("RGB") for path in paths_by_key.values()]
    identities, camera_ids = np.array(list(paths_by_key)).T
    return _Dataset(
        _describe_images(extractors, images),
        identities,
        np.unique(camera_ids, return_inverse=True)[1],
        np.full(len(images), UNKNOWN),
    )


def _load_pets(extractors: list[Extractor], crops: list[pets.Crop]) -> _Dataset:
    images = [Image.open(io.BytesIO(crop.data)).convert("RGB") for crop in crops]
    keys = np.array([(crop.person, crop.camera, f"{crop.camera} {crop.track}") for crop in crops])
    columns = (np.unique(column, return_inverse=True)[1] for column in keys.T)
    return _Dataset(_describe_images(extractors, images), *columns)


def _iterate_splits(
    dataset: _Dataset, split_count: int, *, has_unshared: bool
) -> Iterator[tuple[Integers, Integers]]:
    """Yield training and test rows. With `has_unshared`, most identities have one camera."""
    identities, cameras = dataset.identities, dataset.cameras
    for rng in map(np.random.default_rng, range(split_count)):
        paired_identities = rng.permutation(
            np.intersect1d(identities[cameras == 0], identities[cameras == 1])
        )
        test_count = _TEST_COUNT if has_unshared else len(paired_identities) // 2
        is_test = np.isin(identities, paired_identities[:test_count])
        is_training = ~is_test
        if has_unshared:
            is_training = np.isin(identities, paired_identities[test_count:][:_SHARED_COUNT])
            for camera, unshared_count in enumerate(_UNSHARED_COUNTS):
                is_used = np.isin(identities, identities[is_test | is_training])
                rows = rng.permutation(np.flatnonzero(~is_used & (cameras == camera)))
                is_training[rows[:unshared_count]] = True
        yield np.flatnonzero(is_training), np.flatnonzero(is_test)


def _score_vectors(dataset: _Dataset, rows: Integers, vectors: Floats) -> tuple[float, float]:
    """Return the rank-1 and mAP of each of `rows` against those of the other cameras."""
    labels = Labels(dataset.identities[rows], dataset.cameras[rows])
    cosines = np.where(labels.cameras[:, None] == labels.cameras, -2, vectors @ vectors.T)
    scores = score_rankings(np.argsort(-cosines), labels, labels, drop_same_camera=True)
    return 100 * scores.cmc[0], 100 * scores.mean_ap


def _report_dataset(
    report: Report, name: str, dataset: _Dataset, splits: list[tuple[Integers, Integers]]
) -> None:
    network, results = dataset.descriptors[-1], []
    for train_rows, test_rows in splits:
        embeddings = [
            l2_normalize(network.values[test_rows, : network.parts[0]].astype(np.float32))
        ]
        for estimator in (Auto(learn=False), Auto(rounds=0), Auto()):
            estimator.fit(
                dataset.select_descriptors(train_rows),
                cameras=dataset.cameras[train_rows],
                tracks=dataset.tracks[train_rows],
            )
            descriptors = dataset.select_descriptors(test_rows)
            embeddings.append(estimator.transform(descriptors, cameras=dataset.cameras[test_rows]))
        results.append([_score_vectors(dataset, test_rows, vectors) for vectors in embeddings])
    for metric, values in zip(("rank-1", "mAP"), np.mean(results, axis=0).T, strict=True):
        untrained_score, centred_score, no_pairs_score, trained_score = values
        report.add(f"{name}, untrained: {metric}", untrained_score)
        report.add(f"{name}, camera-centring alone: {metric}", centred_score)
        report.add(f"{name}, auto with rounds=0: {metric}", no_pairs_score)
        report.add(f"{name}, auto: {metric}", trained_score, min_value=untrained_score - _MAX_LOSS)


def main(
    viper: Path, market: Path, pets_frames: Path, pets_boxes: Path, weights: Path, count: int = 3
) -> None:
    """Report means over `count` random splits. PETS has one split, by time."""
    report, viper_split = Report(), Viper().read_splits(viper)[0]
    with export_backbone(str(weights)) as network:
        extractors = [spec.open(network.directory) for spec in DESCRIPTORS.values()]
        extractors.append(network.spec.open(network.directory.parent))
        viper_samples = viper_split.train + viper_split.probes + viper_split.gallery
        market_samples = Market1501().read_splits(market)[0].train
        for name, samples, cameras, has_unshared in (
            ("VIPeR", viper_samples, (0, 1), False),
            ("Market-1501, cameras 1 and 2", market_samples, (0, 1), True),
            ("Market-1501, cameras 3 and 6", market_samples, (2, 5), True),
        ):
            dataset = _load_camera_pair(extractors, samples, cameras)
            splits = list(_iterate_splits(dataset, count, has_unshared=has_unshared))
            _report_dataset(report, name, dataset, splits)
        crops = pets.read_crops(pets_frames, pets_boxes)
        is_early = np.array([crop.frame < _PETS_TRAINING_FRAMES for crop in crops])
        split = np.flatnonzero(is_early), np.flatnonzero(~is_early)
        _report_dataset(report, "PETS", _load_pets(extractors, crops), [split])
    report.finish()


if __name__ == "__main__":
    typer.run(main)
