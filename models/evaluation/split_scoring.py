"""Ranks a split's gallery for each of its probes, and scores the result."""

from collections.abc import Iterator, Sequence

import numpy as np

from models.arrays import Doubles, Floats, Integers
from models.datasets.records import Sample, Split
from models.evaluation.metrics import Labels, Scores, score_rankings
from models.reranking.base import Reranker
from models.reranking.mrank import MRank
from models.transitions.model import Observations, TransitionModel

_PROBES_PER_BLOCK = 256


def get_labels(samples: Sequence[Sample]) -> Labels:
    return Labels(
        np.array([sample.identity for sample in samples]),
        np.array([sample.camera for sample in samples]),
    )


def rank_gallery(probes: Floats, gallery: Floats, reranker: Reranker | None) -> Iterator[Integers]:
    """Yield each probe's gallery indices by descending dot product. The sort is stable."""
    for start in range(0, len(probes), _PROBES_PER_BLOCK):
        block = probes[start : start + _PROBES_PER_BLOCK]
        for probe, cosines in zip(block, block @ gallery.T, strict=True):
            order = np.argsort(-cosines, kind="stable")
            if reranker:
                top_indices = order[: reranker.shortlist]
                reranked_scores = cosines[top_indices] + reranker.compute_bonus(
                    probe, gallery[top_indices]
                )
                top_indices[:] = top_indices[np.argsort(-reranked_scores, kind="stable")]
            yield order


def get_observations(samples: Sequence[Sample]) -> Observations:
    seconds = np.array([sample.seconds for sample in samples], np.float64)  # None becomes NaN.
    return Observations(get_labels(samples).cameras, seconds)


def _rank_with_travel_times(
    split: Split,
    probes: Floats,
    gallery: Floats,
    reranker: Reranker | None,
    transitions: TransitionModel,
) -> Iterator[Integers]:
    probe_observations, images = get_observations(split.probes), get_observations(split.gallery)
    for index, probe in enumerate(probes):
        frames = probe_observations[[index]]
        scores = gallery @ probe + transitions.compute_probe_bonus(frames, images)
        if reranker:
            top_indices = np.argsort(-scores, kind="stable")[: reranker.shortlist]
            edge_bonus = transitions.compute_graph_bonus(frames, images[top_indices])
            scores[top_indices] += reranker.compute_bonus(probe, gallery[top_indices], edge_bonus)
        yield np.argsort(-scores, kind="stable")


def _deduplicate_labels(row_labels: Labels) -> Labels:
    identities, first_indices = np.unique(row_labels.identities, return_index=True)
    return Labels(identities, row_labels.cameras[first_indices])


def _pool_by_identity(vectors: Floats, row_labels: Labels) -> tuple[Floats, Labels]:
    """Average `vectors` per identity. For unit vectors this ranks like summed squared distances."""
    unique_labels = _deduplicate_labels(row_labels)
    means = [vectors[row_labels.identities == i].mean(axis=0) for i in unique_labels.identities]
    return np.stack(means), unique_labels


def evaluate_embeddings(
    split: Split,
    probes: Floats,
    gallery: Floats,
    reranker: Reranker | None = None,
    transitions: TransitionModel | None = None,
) -> Scores:
    """Score `split`, given the unit vectors of `split.probes` and `split.gallery` in order."""
    probe_labels, gallery_labels = get_labels(split.probes), get_labels(split.gallery)
    if split.pooled:
        probes, probe_labels = _pool_by_identity(probes, probe_labels)
        gallery, gallery_labels = _pool_by_identity(gallery, gallery_labels)
    return score_rankings(
        _rank_with_travel_times(split, probes, gallery, reranker, transitions)
        if transitions
        else rank_gallery(probes, gallery, reranker),
        probe_labels,
        gallery_labels,
        drop_same_camera=split.drop_same_camera,
    )


def evaluate_distances(
    split: Split, distances: Floats, reranking: tuple[MRank, Floats] | None = None
) -> Scores:
    """Score squared `distances` (probes, gallery). `reranking` is (MRank, gallery distances)."""
    probe_labels, gallery_labels = get_labels(split.probes), get_labels(split.gallery)

    def pool_matrix(matrix: Floats, rows: Labels) -> Floats:
        if not split.pooled:
            return matrix
        return _pool_by_identity(_pool_by_identity(matrix, rows)[0].T, gallery_labels)[0].T

    distances = pool_matrix(distances, probe_labels)
    scores: Floats | Doubles = -distances
    if reranking:
        scores = reranking[0].scores(distances, pool_matrix(reranking[1], gallery_labels))
    if split.pooled:
        probe_labels, gallery_labels = map(_deduplicate_labels, (probe_labels, gallery_labels))
    orders = (np.argsort(-row, kind="stable") for row in scores)
    return score_rankings(
        orders, probe_labels, gallery_labels, drop_same_camera=split.drop_same_camera
    )
