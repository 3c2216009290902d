"""The benchmark protocol for semi-supervised learning, which hides a fraction of the labels."""

import math
from collections.abc import Sequence

import numpy as np

from models.arrays import Integers
from models.datasets.records import Sample
from models.learning.examples import LabelArrays
from models.learning.head import UNKNOWN


def mask_labels(
    samples: Sequence[Sample],
    listed_identities: Sequence[int] | None,
    ratio: float,
    rng: np.random.Generator,
) -> tuple[Integers, LabelArrays]:
    """Keep the labels of the first `ratio` of `listed_identities`, or of a random subset.

    Returns:
        Indices into `samples`, shuffled because a dataset's order leaks identities, and the masked
            labels in that order.
    """
    order = rng.permutation(len(samples))
    unique_ids, identities = np.unique([samples[i].identity for i in order], return_inverse=True)
    if listed_identities is None:
        listed_identities = rng.permutation(unique_ids).tolist()
    listed_ids = list(dict.fromkeys(listed_identities))
    # Rounded first, as 0.07 × 100 is a little over 7 in floating point.
    is_labelled = np.isin(unique_ids, listed_ids[: math.ceil(round(ratio * len(listed_ids), 9))])
    return order, LabelArrays(
        identities=np.where(is_labelled[identities], identities, UNKNOWN),
        cameras=np.array([samples[index].camera for index in order], dtype=np.int64),
        tracks=np.full(len(order), UNKNOWN),
    )
