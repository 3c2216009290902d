"""Paired significance tests between two models on the same probes."""

import numpy as np
from pydantic import BaseModel, Field
from scipy.special import stdtrit

from models.arrays import Doubles, Floats, Integers
from models.evaluation.metrics import Labels, score_rankings
from models.evaluation.split_scoring import rank_gallery
from models.groups import assign_singleton_groups


class Change(BaseModel):
    """A metric before and after a model change, in percent."""

    before: float
    after: float
    gain_interval: tuple[float, float] = Field(description="95% interval of after - before.")


class Comparison(BaseModel):
    identities: int
    images: int
    rank1: Change
    map: Change


def _estimate_change(old_means: Doubles, new_means: Doubles, weights: Integers) -> Change:
    """Compute a paired t interval over independent groups, from their means and sizes.

    Unequal `weights` bias the residuals and reduce the sample size, so residuals are corrected
    (Bell and McCaffrey, 2002) and the degrees of freedom follow Kish's effective size.
    """
    fractions, gains = weights / weights.sum(), new_means - old_means
    gain = fractions @ gains
    standard_error = np.sqrt(np.sum((fractions * (gains - gain)) ** 2 / (1 - fractions)))
    margin = stdtrit(max(1 / float(fractions @ fractions) - 1, 1), 0.975) * standard_error
    return Change(
        before=100 * fractions @ old_means,
        after=100 * fractions @ new_means,
        gain_interval=(100 * max(gain - margin, -1), 100 * min(gain + margin, 1)),
    )


def compare_models(old_vectors: Floats, new_vectors: Floats, labels: Labels) -> Comparison:
    """Compare two models by cross-camera retrieval, with every image as a probe.

    Both arrays have unit vectors of at least two identities, each seen by two cameras. One
    identity's images are correlated, so the interval's sampling unit is the identity.
    """
    identities, sizes = np.unique(labels.identities, return_counts=True)
    metrics = np.empty((2, 2, len(identities)))
    for model, vectors in enumerate((old_vectors, new_vectors)):
        for index, identity in enumerate(identities):
            mask = labels.identities == identity
            probes = Labels(labels.identities[mask], labels.cameras[mask])
            rankings = rank_gallery(vectors[mask], vectors, None)
            scores = score_rankings(rankings, probes, labels, drop_same_camera=True)
            metrics[:, model, index] = scores.cmc[0], scores.mean_ap
    rank1, mean_ap = (
        _estimate_change(old_means, new_means, sizes) for old_means, new_means in metrics
    )
    return Comparison(identities=len(identities), images=len(old_vectors), rank1=rank1, map=mean_ap)


def compare_camera_crossings(
    old_vectors: Floats, new_vectors: Floats, cameras: Integers, tracks: Integers
) -> Change:
    """Compare the fraction of images whose nearest other track is in another camera.

    It needs no labels. A low value indicates camera bias, but it does not measure accuracy.
    """
    groups, rates = assign_singleton_groups(tracks), []
    for vectors in (old_vectors, new_vectors):
        nearest_rows = np.where(groups[:, None] == groups, -2, vectors @ vectors.T).argmax(axis=1)
        rates.append(np.bincount(groups, cameras[nearest_rows] != cameras) / np.bincount(groups))
    return _estimate_change(rates[0], rates[1], np.bincount(groups))
