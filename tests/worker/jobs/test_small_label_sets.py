"""Tests the number of labelled identities that an `mkssl` job requires."""

import pytest

from tests.support.api_calls import assert_problem, sqlite_only
from tests.support.jobs import FAST_TRAINING, wait_for_success
from tests.support.synthetic_cameras import populate_gallery

REQUEST = FAST_TRAINING | {"holdout": 0, "activate": "never"}


@sqlite_only
def test_few_labelled_identities_among_many_images_are_rejected(api):
    populate_gallery(api, range(14))
    populate_gallery(api, range(14, 29), labelled=False)
    detail = assert_problem(api.post("/train", json=REQUEST), 422)
    assert "has 14 labelled identities" in detail
    assert "use the method auto" in detail


@sqlite_only
@pytest.mark.parametrize(
    ("labelled_count", "unlabelled_count", "settings"),
    [(15, 16, {}), (4, 4, {}), (4, 5, {"dimension": 3})],
)
def test_other_label_sets_are_trained_on(api, labelled_count, unlabelled_count, settings):
    populate_gallery(api, range(labelled_count))
    populate_gallery(api, range(100, 100 + unlabelled_count), labelled=False)
    job = wait_for_success(api, api.post("/train", json=REQUEST | settings))
    assert job["result"]["training"]["report"]["labelled_pairs"] >= labelled_count
