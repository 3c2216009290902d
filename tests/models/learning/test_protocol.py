from pathlib import Path

import numpy as np
import pytest

from models.datasets.records import Sample
from models.learning.protocol import mask_labels

SAMPLES = [Sample(Path(f"{c}/{i}"), 3 * i, c) for c in range(2) for i in range(100)]
REVERSED_IDS = list(range(297, -1, -3))


def get_labelled_ids(listed_ids, ratio, seed=0):
    order, labels = mask_labels(SAMPLES, listed_ids, ratio, np.random.default_rng(seed))
    return {SAMPLES[index].identity for index in order[labels.identities >= 0]}


@pytest.mark.parametrize(("ratio", "expected_count"), [(0, 0), (0.07, 7), (1 / 3, 34), (1, 100)])
def test_the_first_listed_identities_are_labelled(ratio, expected_count):
    assert get_labelled_ids(REVERSED_IDS, ratio) == set(REVERSED_IDS[:expected_count])
    assert len(get_labelled_ids(None, ratio)) == expected_count


def test_seed_selects_identities_when_no_list_is_given():
    assert (
        get_labelled_ids(None, 0.5, seed=1)
        == get_labelled_ids(None, 0.5, seed=1)
        != get_labelled_ids(None, 0.5, seed=2)
    )


def test_rows_and_labels_are_shuffled_together():
    order, labels = mask_labels(SAMPLES, REVERSED_IDS, 1, np.random.default_rng(0))
    ids = np.array([SAMPLES[index].identity for index in order])
    assert sorted(order) == list(range(200))
    assert labels.cameras.tolist() == [SAMPLES[index].camera for index in order]
    assert ((labels.identities[:, None] == labels.identities) == (ids[:, None] == ids)).all()
    assert np.mean(ids[labels.cameras == 0] == ids[labels.cameras == 1]) < 0.1
