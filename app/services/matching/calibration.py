"""Calibrates a gallery's model on a sample of the gallery's own images."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import sqlalchemy as sa

from app.database.galleries import Gallery
from app.search.index import Index
from app.services.context import Context
from app.services.matching.sampling import (
    SAMPLE_SIZE,
    GalleryComposition,
    GallerySample,
    balance_sample,
    list_cameras,
    mask_unseen_images,
    sample_gallery,
    sample_labelled_ids,
)
from app.services.matching.site_scoring import Camera, SiteScoring
from app.services.matching.track_sample import PooledSample, pool_sample
from app.services.training.label_arrays import Sample, read_sample
from models.arrays import Floats, l2_normalize
from models.calibration.effective_sample import cluster_by_appearance, count_effective_groups
from models.calibration.site_statistics import compute_group_means
from models.calibration.small_site import MIN_DISTINCT_PEOPLE, SmallSite, calibrate_small_site
from models.calibration.thresholds import (
    MIN_IMAGES,
    MIN_PEOPLE,
    Calibration,
    SearchScope,
    estimate_unlabelled_weight,
    fit_calibration,
)
from reid_client.responses import Basis

# Site statistics are used unless more of the images than this are tracks of one frame.
_MAX_UNTRACKED_FRACTION = 0.5
_MIN_TRACK_RELIABILITY = 0.5
_MAX_TRACK_WEIGHT = 1.3
# With fewer labelled identities, the estimate may support lower rates than the labels do.
_SUFFICIENT_IDENTITY_COUNT = 100


@dataclass(frozen=True)
class CameraCalibration:
    """A calibration for the probes of `cameras`.

    Attributes:
        weight: the number of calibration images that one gallery image counts for in a search.
        track_fit: under site statistics, the fit for whole tracks. `fit` is for one frame.
        track_reliability: the mean of 1 - 1 / (number of frames) over the tracks of `track_fit`.
    """

    basis: Basis
    fit: Calibration
    cameras: frozenset[Camera]
    weight: float = 1
    track_fit: Calibration | None = None
    track_reliability: float = 1

    def compute_threshold(
        self, rate: float, scope: SearchScope, vector: Floats, frame_count: int = 1
    ) -> float:
        """Return the threshold for a probe `vector`, which is the mean of `frame_count` frames."""
        scope = SearchScope(self.weight * scope.own, self.weight * scope.other)
        threshold = self.fit.compute_threshold(rate, scope, self.fit.compute_offset(vector))
        if self.track_fit is None or frame_count == 1:
            return threshold
        # Pooling removes noise, which raises an impostor's score too.
        offset = self.track_fit.compute_offset(vector)
        increase = max(self.track_fit.compute_threshold(rate, scope, offset) - threshold, 0)
        weight = (1 - 1 / frame_count) / max(self.track_reliability, _MIN_TRACK_RELIABILITY)
        return threshold + min(weight, _MAX_TRACK_WEIGHT) * increase

    def get_min_rate(self, *, per_search: bool) -> float:
        """Return the lowest false-match rate supported, rounded up to two significant digits."""
        rate = self.fit.min_search_rate if per_search else self.fit.min_pair_rate
        scale: int = 10 ** (1 - math.floor(math.log10(rate)))
        return math.ceil(round(rate * scale, 6)) / scale


@dataclass(frozen=True)
class GalleryCalibrations:
    """A gallery's calibrations in order of preference.

    Attributes:
        site: the statistics that scores are computed under, or None if scores are cosines.
    """

    choices: list[CameraCalibration]
    composition: GalleryComposition
    site: SiteScoring | None = None

    def __bool__(self) -> bool:
        return bool(self.choices)

    def _filter_by_cameras(self, cameras: Collection[Camera]) -> list[CameraCalibration]:
        return [
            calibration for calibration in self.choices if calibration.cameras.issuperset(cameras)
        ]

    def select_calibration(
        self, cameras: Collection[Camera], rate: float, *, per_search: bool
    ) -> CameraCalibration | None:
        """Return the first calibration that covers `cameras` and supports `rate`, or None."""
        for calibration in self._filter_by_cameras(cameras):
            if calibration.get_min_rate(per_search=per_search) <= rate:
                return calibration
        return None

    def select_probability_model(self, cameras: Collection[Camera]) -> CameraCalibration | None:
        """Return the calibration that predicts probabilities for `cameras`, or None."""
        choices = self._filter_by_cameras(cameras)
        return next(
            (calibration for calibration in choices if calibration.fit.has_probabilities), None
        )

    def explain_missing_calibration(self, cameras: Collection[Camera], *, per_search: bool) -> str:
        """Return the reason why `select_calibration` returned None."""
        if not self.choices:
            return (
                f"calibration needs {MIN_IMAGES} gallery images that show at least {MIN_PEOPLE} "
                f"different people, or at least {MIN_DISTINCT_PEOPLE} people who are labelled or "
                "are tracked in one camera at the same time, and were not used to train the model"
            )
        if choices := self._filter_by_cameras(cameras):
            min_rate = min(
                calibration.get_min_rate(per_search=per_search) for calibration in choices
            )
            return (
                "the gallery shows too few different people to calibrate a false_match_rate "
                f"below {np.format_float_positional(min_rate)}"
            )
        camera = next(camera for camera in cameras if camera not in self.choices[-1].cameras)
        if camera is None:
            return "the gallery's images name their cameras, so specify the probe's camera too"
        return f"calibration has not seen the camera {camera!r}"


def _get_camera_names(sample: Sample, camera_numbers: Collection[int]) -> frozenset[Camera]:
    names = [*sample.metadata.camera_names, None]
    return frozenset(names[number] for number in camera_numbers)


def _compute_reliability(pooled_sample: PooledSample) -> float:
    return float(np.mean(1 - 1 / pooled_sample.tracks.tracks.sizes))


@dataclass(frozen=True)
class _Calibrator:
    """Fits the calibrations that need many people, to cosines or under `site`."""

    connection: sa.Connection
    gallery: Gallery
    index: Index
    gallery_sample: GallerySample
    site: SiteScoring | None = None

    def _calibrate_sample(
        self, sample: Sample, basis: Basis
    ) -> tuple[CameraCalibration, Floats] | None:
        """Return the calibration, and the gallery vectors that it was fitted to."""
        if len(sample.vectors) < MIN_IMAGES:
            return None
        is_unseen = mask_unseen_images(self.connection, self.gallery, sample)
        vectors, queries, reliability = sample.vectors, [sample.vectors], 1.0
        if self.site:
            if (pooled_sample := pool_sample(self.index, sample, is_unseen)) is None:
                return None
            sample, means = pooled_sample.first_frames, pooled_sample.tracks.tracks.means
            if basis == "estimate" and not _has_many_people(means):
                return None
            is_unseen, reliability = (
                pooled_sample.tracks.is_unseen,
                _compute_reliability(pooled_sample),
            )
            vectors = self.site.transform(means, list_cameras(sample))
            queries = [self.site.transform(sample.vectors, list_cameras(sample)), vectors]
        labels, in_gallery = sample.metadata.labels, ~sample.metadata.is_probe
        fit, *track_fits = (
            fit_calibration(
                vectors,
                labels,
                in_gallery,
                is_unseen,
                use_labels=basis == "labels",
                queries=query_vectors,
            )
            for query_vectors in queries
        )
        if fit is None:
            return None
        cameras, track_fit = _get_camera_names(sample, fit.cameras), next(iter(track_fits), None)
        return CameraCalibration(basis, fit, cameras, 1, track_fit, reliability), vectors

    def calibrate_on_labels(self) -> CameraCalibration | None:
        connection, gallery = self.connection, self.gallery
        for cross_camera_only in (False, True):
            ids = sample_labelled_ids(connection, gallery, cross_camera_only=cross_camera_only)
            if len(ids) < MIN_IMAGES:
                return None
            labelled_sample = balance_sample(read_sample(connection, gallery, ids))
            if (result := self._calibrate_sample(labelled_sample, "labels")) or len(
                ids
            ) < SAMPLE_SIZE:
                break
        if result is None:
            return None
        (calibration, vectors), sample = result, self.gallery_sample.sample
        unlabelled_vectors = sample.vectors[~sample.metadata.has_identity]
        if self.site or not len(
            unlabelled_vectors
        ):  # Under `site`, the frames of a track count once.
            return calibration
        weight = estimate_unlabelled_weight(
            calibration.fit, vectors, unlabelled_vectors, self.gallery_sample.sampling_fraction
        )
        unlabelled_fraction = len(unlabelled_vectors) / len(sample.vectors)
        return replace(calibration, weight=1 + unlabelled_fraction * (weight - 1))

    def list_calibrations(self) -> list[CameraCalibration]:
        label_calibration, sample = self.calibrate_on_labels(), self.gallery_sample.sample
        estimate = _needs_estimate(label_calibration, sample) and self._calibrate_sample(
            sample, "estimate"
        )
        return [*filter(None, [label_calibration, estimate[0] if estimate else None])]


def _has_many_people(track_means: Floats) -> bool:
    """Count people before the site transform, which splits a few people into many clusters."""
    if len(track_means) < MIN_IMAGES:
        return False
    return count_effective_groups(cluster_by_appearance(l2_normalize(track_means))) >= MIN_PEOPLE


def _needs_estimate(label_calibration: CameraCalibration | None, sample: Sample) -> bool:
    """Return whether an estimate could serve cameras or rates that `label_calibration` does not."""
    if label_calibration is None or not label_calibration.cameras.issuperset(list_cameras(sample)):
        return True
    has_unlabelled_images = not sample.metadata.has_identity.all()
    return has_unlabelled_images and label_calibration.fit.identities < _SUFFICIENT_IDENTITY_COUNT


def _build_small_site_calibration(
    small_site: SmallSite, pooled_sample: PooledSample
) -> CameraCalibration:
    cameras = _get_camera_names(pooled_sample.first_frames, small_site.frame_fit.cameras)
    basis: Basis = "labels" if small_site.is_labelled else "estimate"
    return CameraCalibration(basis, small_site.frame_fit, cameras)


def _count_tracks(gallery_sample: GallerySample, pooled_sample: PooledSample) -> GalleryComposition:
    counts: dict[Camera, float] = defaultdict(float)
    weights = pooled_sample.estimate_track_counts(gallery_sample.sampling_fraction)
    for camera, weight in zip(
        list_cameras(pooled_sample.first_frames), weights.tolist(), strict=True
    ):
        counts[camera] += weight
    image_count = gallery_sample.composition.image_count
    return GalleryComposition(image_count, counts, frozenset(counts), weights.sum() / image_count)


def _calibrate_site(calibrator: _Calibrator, pooled_sample: PooledSample) -> GalleryCalibrations:
    sample, tracks = pooled_sample.tracks, pooled_sample.tracks.tracks
    small_site = calibrate_small_site(sample, use_statistics=True)
    statistics = sample.fit_statistics(small_site.links if small_site else None)
    camera_numbers: dict[Camera, int] = {
        name: number for number, name in enumerate(pooled_sample.first_frames.metadata.camera_names)
    }
    site, choices = SiteScoring(statistics, camera_numbers), []
    if small_site:
        features = statistics.transform(tracks.means, tracks.cameras)
        site = replace(
            site, people=l2_normalize(compute_group_means(features, small_site.clusters))
        )
        calibration = _build_small_site_calibration(small_site, pooled_sample)
        reliability = _compute_reliability(pooled_sample)
        choices = [
            replace(calibration, track_fit=small_site.track_fit, track_reliability=reliability)
        ]
    choices += replace(calibrator, site=site).list_calibrations()
    return GalleryCalibrations(
        choices, _count_tracks(calibrator.gallery_sample, pooled_sample), site
    )


def _is_tracked(sample: Sample, pooled_sample: PooledSample) -> bool:
    """Return whether most of the sample's images are in tracks of several frames."""
    single_frame_count = np.sum(pooled_sample.tracks.tracks.sizes == 1)
    return bool(
        single_frame_count <= _MAX_UNTRACKED_FRACTION * pooled_sample.fraction * len(sample.vectors)
    )


def calibrate_gallery(context: Context, gallery: Gallery) -> GalleryCalibrations:
    """Fit every calibration that the gallery's current images support."""
    index = context.get_index(gallery)
    with context.database.read() as connection:
        gallery_sample = sample_gallery(connection, gallery)
        sample, calibrator = (
            gallery_sample.sample,
            _Calibrator(connection, gallery, index, gallery_sample),
        )
        pooled_sample = pool_sample(index, sample, mask_unseen_images(connection, gallery, sample))
        if pooled_sample and _is_tracked(sample, pooled_sample):
            calibrations = _calibrate_site(calibrator, pooled_sample)
            if calibrations.choices:
                return calibrations
        choices = calibrator.list_calibrations()
    if (
        not choices
        and pooled_sample
        and (small_site := calibrate_small_site(pooled_sample.tracks, use_statistics=False))
    ):
        choices = [_build_small_site_calibration(small_site, pooled_sample)]
    return GalleryCalibrations(choices, gallery_sample.composition)
