"""Selects the probes for which two models find different nearest tracks."""

import numpy as np
import scipy

from models.arrays import Doubles, Floats, Integers, Mask, l2_normalize
from models.groups import assign_singleton_groups

_BLOCK_SIZE = 512
# Probes are drawn in proportion to their three quantiles, raised to these powers.
_DISSIMILARITY_POWER = 8
_MARGIN_POWER = 8
_SIMILARITY_POWER = 4


def _find_nearest_rows(vectors: Floats, views: Integers) -> Integers:
    """Return each row's nearest row in another view."""
    nearest_rows = np.empty(len(vectors), np.int64)
    for start in range(0, len(vectors), _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        cosines = np.where(views[block, None] == views, -np.inf, vectors[block] @ vectors.T)
        nearest_rows[block] = cosines.argmax(axis=1)
    return nearest_rows


def _compute_cosines(vectors: Floats, first_rows: Integers, second_rows: Integers) -> Floats:
    return np.asarray(np.vecdot(vectors[first_rows], vectors[second_rows]))


def _compute_quantiles(values: Floats) -> Doubles:
    return np.asarray(scipy.stats.rankdata(values), np.float64) / len(values)


def select_disagreements(
    vectors_by_model: tuple[Floats, Floats],
    views: Integers,
    tracks: Integers,
    is_eligible: Mask,
    rng: np.random.Generator,
) -> Integers:
    """Return rows (T, 3) in random order: a probe, and each model's nearest in another view.

    A track is a probe once, and a pair of tracks occurs once. Probes are likelier to come early if
    the two results look like different people and a model is confident, since two right results,
    or two wrong ones, are a tie. Exchanging the models only exchanges the last two columns.

    Args:
        vectors_by_model: each model's unit vectors of the same N images.
        tracks: (N,) track ids, or -1 for an image that is a track of its own.
        is_eligible: (N,) the images that may be probes.
    """
    if len(np.unique(views)) < 2:
        return np.empty((0, 3), np.int64)
    tracks = assign_singleton_groups(tracks)
    choices = [_find_nearest_rows(vectors, views) for vectors in vectors_by_model]
    probes = np.flatnonzero(is_eligible & (tracks[choices[0]] != tracks[choices[1]]))
    result_rows = [rows[probes] for rows in choices]
    dissimilarities, margins, similarities = [], [], []
    for vectors in vectors_by_model:
        sample_cosines = vectors[:_BLOCK_SIZE] @ vectors[-_BLOCK_SIZE:].T
        mean, deviation = sample_cosines.mean(), max(float(sample_cosines.std()), 1e-9)
        sums = np.zeros((tracks.max() + 1, vectors.shape[1]), np.float32)
        np.add.at(sums, tracks, vectors)
        track_cosines = _compute_cosines(l2_normalize(sums), *tracks[np.stack(result_rows)])
        dissimilarities.append(-track_cosines / deviation)
        result_cosines = [_compute_cosines(vectors, probes, rows) for rows in result_rows]
        margins.append(np.ptp(result_cosines, axis=0) / deviation)
        similarities.append((np.maximum(*result_cosines) - mean) / deviation)
    weights = _compute_quantiles(np.add(*dissimilarities)) ** _DISSIMILARITY_POWER
    weights *= _compute_quantiles(np.maximum(*margins)) ** _MARGIN_POWER
    weights *= _compute_quantiles(np.maximum(*similarities)) ** _SIMILARITY_POWER
    order = np.argsort(rng.exponential(size=len(probes)) / weights)
    trials, probe_tracks, track_pairs = [], set[int](), set[frozenset[int]]()
    for trial in np.column_stack([probes, *result_rows])[order]:
        probe_track, *result_tracks = tracks[trial].tolist()
        pairs = {frozenset((probe_track, track)) for track in result_tracks}
        if probe_track not in probe_tracks and not pairs & track_pairs:
            trials.append(trial)
            probe_tracks.add(probe_track)
            track_pairs |= pairs
    return np.array(trials, np.int64).reshape(-1, 3)
