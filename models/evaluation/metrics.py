"""CMC, mAP and mINP of rankings."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from models.arrays import Doubles, Integers
from models.errors import DatasetError


@dataclass(frozen=True)
class Labels:
    """The identity and camera of each of N images, as integers."""

    identities: Integers
    cameras: Integers


@dataclass(frozen=True)
class Scores:
    """Retrieval metrics from 0 to 1. `cmc[r - 1]` is the fraction of probes matched by rank r."""

    cmc: Doubles
    mean_ap: float
    mean_inp: float
    skipped: int


def score_rankings(
    rankings: Iterable[Integers],
    probes: Labels,
    gallery: Labels,
    *,
    drop_same_camera: bool,
    max_rank: int = 50,
) -> Scores:
    """Compute metrics from one ranking of gallery indices per probe, best first.

    AP is the plain mean of the precisions at the true matches, not the trapezoid form. A probe with
    no true match in the gallery is skipped. A ranking may be truncated: true matches that it
    omits count as misses.

    Args:
        drop_same_camera: ignore images with both the probe's identity and its camera.
    """
    first_ranks, precisions, penalties = [], [], []
    for order, identity, camera in zip(rankings, probes.identities, probes.cameras, strict=True):
        is_same_identity = gallery.identities == identity
        is_excluded = is_same_identity & (gallery.cameras == camera) & drop_same_camera
        match_count = int(is_same_identity.sum() - is_excluded.sum())
        if not match_count:
            continue
        match_ranks = np.flatnonzero(is_same_identity[order[~is_excluded[order]]]) + 1
        first_ranks.append(match_ranks[0] if len(match_ranks) else max_rank + 1)
        precisions.append((np.arange(1, len(match_ranks) + 1) / match_ranks).sum() / match_count)
        penalties.append(match_count / match_ranks[-1] if len(match_ranks) == match_count else 0.0)
    if not first_ranks:
        raise DatasetError("no probe has a true match in the gallery")
    return Scores(
        cmc=(np.array(first_ranks)[:, None] <= np.arange(1, max_rank + 1)).mean(axis=0),
        mean_ap=float(np.mean(precisions)),
        mean_inp=float(np.mean(penalties)),
        skipped=len(probes.identities) - len(first_ranks),
    )
