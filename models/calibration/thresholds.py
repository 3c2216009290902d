"""Thresholds and probabilities for a model's scores, fitted on a gallery's own images.

Sampled images act as queries. Their best scores among other people's images estimate the score
distribution of an impostor. See docs/matching.md.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial

import numpy as np
from scipy import optimize, special

from models.arrays import Doubles, Floats, Integers, Mask
from models.calibration.density import Density
from models.calibration.effective_sample import (
    cluster_by_appearance,
    count_effective_groups,
    group_by_person,
)
from models.calibration.impostor_scores import (
    GRID,
    TINY,
    Tails,
    compute_fisher_z,
    estimate_tails,
    fit_tails,
    measure_tails,
)
from models.groups import assign_singleton_groups
from models.learning import sampling
from models.learning.examples import LabelArrays
from models.learning.head import UNKNOWN

MIN_PEOPLE = 20
MIN_IMAGES = 40
_MIN_CROSS_CAMERA_PEOPLE = 8
_MAX_LABELLED_QUERIES = 2048
_MAX_UNLABELLED_QUERIES = 1024
_MAX_IMPOSTORS_PER_QUERY = 256
_MAX_PAIRS = 20_000
_MIN_GROWTH_EXPONENT = 0.75
_SCOPE_CACHE_SIZE = 16
_REDUNDANCY_SAMPLE_SIZE = 512
_REDUNDANCY_RATE = 0.03
_REDUNDANCY_NOISE_FACTOR = 1.5
# Fewer people give fewer degrees of freedom, and so a heavier Student's t tail.
_PEOPLE_PER_DEGREE_OF_FREEDOM = 6
_MAX_DEGREES_OF_FREEDOM = 10
# How far a per-search rate may be extrapolated below 1 / (number of people).
_MAX_EXTRAPOLATION_FACTOR = 20


@dataclass(frozen=True)
class Dependence:
    """The correlation between an impostor's scores in different parts of a gallery.

    Attributes:
        growth_exponent: the hazard is proportional to the number of people to this power.
        smaller_hazard_weight: the weight of the smaller of the same-camera and cross-camera
            hazards in their sum.
    """

    growth_exponent: float = 1
    smaller_hazard_weight: float = 1

    @classmethod
    def fit(
        cls, cosines: Floats, is_impostor: Mask, is_same_camera: Mask, column_people: Integers
    ) -> Dependence:
        """Fit both parameters at the threshold that 10% of impostors reach."""
        best_scores = cosines.max(axis=1, where=is_impostor, initial=-1)
        false_matches = is_impostor & (cosines >= np.quantile(best_scores, 0.9))

        def compute_hazard(matches: Mask) -> float:
            return float(-np.log1p(-(matches.any(axis=1).sum() + 1) / (len(matches) + 2)))

        total_hazard = compute_hazard(false_matches)
        quarter_hazards = [
            compute_hazard(false_matches[:, column_people % 4 == i]) for i in range(4)
        ]
        smaller_hazard, larger_hazard = sorted(
            compute_hazard(false_matches & mask) for mask in (is_same_camera, ~is_same_camera)
        )
        exponent = np.log(total_hazard / np.mean(quarter_hazards)) / np.log(4)
        return cls(
            *np.clip(
                [exponent, (total_hazard - larger_hazard) / smaller_hazard],
                [_MIN_GROWTH_EXPONENT, 0],
                1,
            )
        )


@dataclass(frozen=True)
class _LogisticModel:
    """Log-odds that are linear in z."""

    slope: float
    intercept: float

    @classmethod
    def fit(
        cls, positives: Floats, negatives: Floats, class_weights: tuple[float, float] = (1, 1)
    ) -> _LogisticModel:
        """Platt scaling (1999), whose smoothed targets regularise a fit to few examples."""
        scores = compute_fisher_z(np.concatenate([positives, negatives]))
        sizes = [len(positives), len(negatives)]
        targets = np.repeat([(sizes[0] + 1) / (sizes[0] + 2), 1 / (sizes[1] + 2)], sizes)
        weights = np.repeat(class_weights, sizes) / np.dot(class_weights, sizes)
        mean, scale = scores.mean(), max(scores.std(), 1e-3)
        inputs = np.stack([(scores - mean) / scale, np.ones(len(scores))])

        def compute_loss(coefficients: Doubles) -> tuple[float, Doubles]:
            logits = coefficients @ inputs
            errors = weights * (special.expit(logits) - targets)
            return weights @ (np.logaddexp(0, logits) - targets * logits), inputs @ errors

        bounds = [(0, None), (None, None)]
        slope, intercept = optimize.minimize(compute_loss, [1, 0], jac=True, bounds=bounds).x
        return cls(slope / scale, intercept - slope * mean / scale)

    def predict_probability(self, cosine: float, z_offset: float, logit_offset: float = 0) -> float:
        z = compute_fisher_z(cosine) - z_offset
        return float(special.expit(self.slope * z + self.intercept + logit_offset))


@dataclass(frozen=True)
class SearchScope:
    """The numbers of images searched in the probe's own camera and in other cameras."""

    own: float
    other: float


@dataclass(frozen=True)
class _ProbabilityModels:
    """Models for a pair and for a search. `search` was fitted to searches of size `scope`."""

    pair: _LogisticModel
    search: _LogisticModel
    scope: SearchScope


@dataclass(frozen=True)
class Calibration:
    """The fitted score distributions.

    Attributes:
        cameras: the cameras of the queries.
        identities: the number of identities with two views, or 0 for an estimate.
        images: the number of gallery images sampled.
        min_pair_rate: the lowest false-match rate per pair that the number of people supports.
        min_search_rate: the lowest supported false-match rate per search.
        density: gives each probe's `offset`, which the methods take. None if that is always 0.
    """

    cameras: frozenset[int]
    identities: int
    images: int
    min_pair_rate: float
    min_search_rate: float
    same_camera_tails: Tails
    cross_camera_tails: Tails
    density: Density | None = None
    dependence: Dependence = field(default_factory=Dependence)
    _probability_models: _ProbabilityModels | None = None

    @property
    def has_probabilities(self) -> bool:
        return self._probability_models is not None

    @cached_property
    def _get_negative_log_hazard(self) -> Callable[[SearchScope], Doubles]:
        """A memoized function from a scope to its negative log hazard on `GRID`."""
        return lru_cache(_SCOPE_CACHE_SIZE)(lambda scope: -np.log(self._compute_hazard(scope)))

    def _compute_hazard(self, scope: SearchScope) -> Doubles:
        exponent, weight = self.dependence.growth_exponent, self.dependence.smaller_hazard_weight
        same_camera_hazard = self.same_camera_tails.compute_hazard(scope.own, exponent)
        cross_camera_hazard = self.cross_camera_tails.compute_hazard(scope.other, exponent)
        return (
            np.maximum(same_camera_hazard, cross_camera_hazard)
            + weight * np.minimum(same_camera_hazard, cross_camera_hazard)
            + TINY
        )

    def compute_offset(self, vector: Floats) -> float:
        """Return the `offset` for a probe `vector`, which is higher for a common appearance."""
        return self.density.compute_offset(vector) if self.density else 0

    def compute_threshold(self, rate: float, scope: SearchScope, offset: float = 0) -> float:
        """Return the cosine that an impostor reaches in the fraction `rate` of searches."""
        log_hazard = np.log(-np.log1p(-rate))
        z = np.interp(-log_hazard, self._get_negative_log_hazard(scope), GRID)
        return float(np.tanh(z + offset))

    def predict_pair_probability(self, cosine: float, offset: float = 0) -> float | None:
        """Return P(the two images show one person), for a prior of 0.5. None without labels."""
        models = self._probability_models
        return None if models is None else models.pair.predict_probability(cosine, offset)

    def predict_search_probability(
        self, cosine: float, scope: SearchScope, offset: float = 0
    ) -> float | None:
        """Return P(the closest image shows the person), if they are present with a prior of 0.5."""
        if (models := self._probability_models) is None:
            return None
        logits = self._get_negative_log_hazard(scope) - self._get_negative_log_hazard(models.scope)
        logit = np.interp(compute_fisher_z(cosine) - offset, GRID, logits).item()
        return models.search.predict_probability(cosine, offset, logit)


def _fit_probability_models(
    cosines: Floats, is_genuine: Mask, is_impostor: Mask, is_same_camera: Mask
) -> _ProbabilityModels:
    has_genuine = is_genuine.any(axis=1)
    genuine_scores, impostor_scores = (
        cosines.max(axis=1, where=mask, initial=-1)[has_genuine]
        for mask in (is_genuine, is_impostor)
    )
    # Each query counts twice: with its person in the gallery, and without.
    search_model = _LogisticModel.fit(
        genuine_scores[genuine_scores > impostor_scores],
        np.concatenate([impostor_scores[genuine_scores <= impostor_scores], impostor_scores]),
    )
    first_columns = np.s_[:, :_MAX_IMPOSTORS_PER_QUERY]
    classes = cosines[is_genuine], cosines[first_columns][is_impostor[first_columns]]
    positives, negatives = (scores[:: len(scores) // _MAX_PAIRS + 1] for scores in classes)
    pair_model = _LogisticModel.fit(positives, negatives, (1 / len(positives), 1 / len(negatives)))
    same_camera_count = (is_impostor & is_same_camera).sum(axis=1).mean()
    return _ProbabilityModels(
        pair_model,
        search_model,
        SearchScope(same_camera_count, is_impostor.sum(axis=1).mean() - same_camera_count),
    )


def _estimate_distinct_fraction(
    vectors: Floats, min_cosine: float, sampling_fraction: float
) -> float:
    """Return the fraction of images left if those within `min_cosine` of each other count once."""
    neighbour_counts = (vectors[:_REDUNDANCY_SAMPLE_SIZE] @ vectors.T >= min_cosine).sum(axis=1) - 1
    return float(np.mean(1 / (1 + np.maximum(neighbour_counts, 0) / sampling_fraction)))


def estimate_unlabelled_weight(
    calibration: Calibration,
    labelled_vectors: Floats,
    unlabelled_vectors: Floats,
    sampling_fraction: float,
) -> float:
    """Return how many labelled images one unlabelled image counts for in a search, at least 1.

    For an impostor, 30 frames of one track are about one trial, and 30 people are 30 trials.

    Args:
        labelled_vectors: the vectors that `calibration` was fitted on.
        unlabelled_vectors: a sample, of `sampling_fraction`, of the vectors with no identity.
    """
    min_cosine = calibration.compute_threshold(_REDUNDANCY_RATE, SearchScope(0, calibration.images))
    ratio = _estimate_distinct_fraction(unlabelled_vectors, min_cosine, sampling_fraction)
    ratio /= _estimate_distinct_fraction(labelled_vectors, min_cosine, 1)
    return max(ratio / _REDUNDANCY_NOISE_FACTOR, 1)


def _count_identities_with_two_views(labels: LabelArrays, mask: Mask) -> int:
    views = sampling.get_evaluation_views(
        labels, cross_camera=sampling.has_multiple_cameras(labels.cameras)
    )
    return len(sampling.find_multi_view_identities(labels.identities[mask], views[mask]))


def _count_people(groupings: list[Integers], *, use_labels: bool) -> float:
    """Return the lowest count among `groupings`, each of which assigns images to people."""
    return min(
        len(np.unique(groups)) if use_labels else count_effective_groups(groups)
        for groups in groupings
    )


def _count_identity_pairs(query_identities: Integers, gallery_identities: Integers) -> float:
    """Return the number of unordered pairs of a query identity and another gallery identity."""
    queries, gallery = set(query_identities.tolist()), set(gallery_identities.tolist())
    shared_count = len(queries & gallery)
    return len(queries) * len(gallery) - shared_count * (shared_count + 1) / 2


def fit_calibration(
    vectors: Floats,
    labels: LabelArrays,
    in_gallery: Mask,
    is_unseen: Mask,
    *,
    use_labels: bool,
    queries: Floats | None = None,
) -> Calibration | None:
    """Fit to unit vectors (N, D) in random order. Return None if they show too few people.

    Args:
        in_gallery: True for gallery images, and False for probes.
        is_unseen: True for people whom the model was not trained on, as is true of an impostor.
        use_labels: whether to measure on the labelled images, or to estimate from all images.
        queries: (N, D) the vectors to search with, if not `vectors`: one frame of each track.
    """
    identity_count = _count_identities_with_two_views(labels, is_unseen) if use_labels else 0
    is_usable = labels.identities != UNKNOWN if use_labels else np.ones(len(vectors), dtype=bool)
    is_query = is_usable & is_unseen
    if not use_labels:  # Use training images as queries if too few unseen ones exist.
        is_query |= is_unseen.sum() < MIN_IMAGES
        is_query |= ~np.isin(labels.cameras, labels.cameras[is_unseen])
    rows, columns = np.flatnonzero(is_query), np.flatnonzero(is_usable & in_gallery)
    if len(columns) < (MIN_PEOPLE if use_labels else MIN_IMAGES):
        return None
    if use_labels and identity_count < MIN_PEOPLE:
        return None
    rows = rows[: _MAX_LABELLED_QUERIES if use_labels else _MAX_UNLABELLED_QUERIES]

    # Without labels, one person can have many tracks, so clusters also bound the count.
    groupings = [group_by_person(labels)[rows]]
    if not use_labels:
        groupings.append(cluster_by_appearance(vectors[rows]))
    person_count = _count_people(groupings, use_labels=use_labels)
    pair_count = person_count * (person_count - 1) / 2
    if use_labels:
        pair_count = _count_identity_pairs(labels.identities[rows], labels.identities[columns])
    if person_count < MIN_PEOPLE or not pair_count:
        return None

    def compare_groups(groups: Integers) -> Mask:
        return np.asarray(groups[rows, None] == groups[columns])

    cosines = (vectors if queries is None else queries)[rows] @ vectors[columns].T
    is_same_camera = compare_groups(labels.cameras)
    is_same_track = compare_groups(assign_singleton_groups(labels.tracks))
    is_same_person = compare_groups(assign_singleton_groups(labels.identities))
    is_impostor = ~(is_same_person | is_same_track)
    density, offsets = Density.fit(vectors[columns], cosines, is_impostor, person_count)
    cosines = np.tanh(np.arctanh(cosines.clip(-0.99999, 0.99999)) - offsets[:, None])
    fit_function = partial(estimate_tails, person_count=person_count)
    if use_labels:
        degrees = min(person_count / _PEOPLE_PER_DEGREE_OF_FREEDOM, _MAX_DEGREES_OF_FREEDOM)
        fit_function = partial(measure_tails, degrees_of_freedom=degrees)
    same_camera_tails = fit_tails(cosines, is_impostor & is_same_camera, fit_function)
    # Every cross-camera pair includes an image from outside the largest camera.
    is_minor_camera = labels.cameras[rows] != np.bincount(labels.cameras[rows] + 1).argmax() - 1
    minor_camera_count = _count_people(
        [groups[is_minor_camera] for groups in groupings], use_labels=use_labels
    )
    cross_camera_tails = None
    if same_camera_tails is None or minor_camera_count >= _MIN_CROSS_CAMERA_PEOPLE:
        cross_camera_tails = fit_tails(cosines, is_impostor & ~is_same_camera, fit_function)
    if (same_camera_tails := same_camera_tails or cross_camera_tails) is None:
        return None

    probability_models, dependence = None, Dependence()
    if use_labels:
        column_people = assign_singleton_groups(labels.identities[columns])
        dependence = Dependence.fit(cosines, is_impostor, is_same_camera, column_people)
        is_same_view = (
            is_same_camera if sampling.has_multiple_cameras(labels.cameras) else is_same_track
        )
        is_genuine = is_same_person & ~is_same_view
        if is_genuine.any(axis=1).sum() >= MIN_PEOPLE:
            probability_models = _fit_probability_models(
                cosines, is_genuine, is_impostor, is_same_camera
            )
    return Calibration(
        cameras=frozenset(np.unique(labels.cameras[is_query]).tolist()),
        identities=identity_count,
        images=len(columns),
        min_pair_rate=1 / pair_count,
        min_search_rate=1 / min(pair_count, _MAX_EXTRAPOLATION_FACTOR * person_count),
        same_camera_tails=same_camera_tails,
        cross_camera_tails=cross_camera_tails or same_camera_tails,
        density=density,
        dependence=dependence,
        _probability_models=probability_models,
    )
