"""Properties that every estimator must satisfy."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from sklearn.base import clone

from models.arrays import l2_normalize
from models.errors import TrainingError
from models.learning.auto.estimator import Auto
from models.learning.examples import Descriptor
from models.learning.mkfsl import Mkfsl
from models.learning.mksda import Mksda
from models.learning.mkssl.estimator import Mkssl
from models.learning.xqda import Xqda
from tests.models.learning.synthetic_camera_network import PARTS, compute_rank1, generate_samples

TRAIN, TEST = generate_samples(identity_count=60), generate_samples(identity_count=10, seed=2)
ESTIMATORS = {
    "auto": Auto(),
    "mkssl": Mkssl(),
    "mkssl-or": Mkssl(pairs="or"),
    "mkssl-linear": Mkssl(kernel="linear", pairs="mutual"),
    "mkssl-landmarks": Mkssl(landmarks=100),
    "mkfsl": Mkfsl(),
    "mksda": Mksda(),
    "xqda": Xqda(),
    "xqda-landmarks": Xqda(landmarks=40),
}


@pytest.fixture(params=ESTIMATORS)
def estimator(request):
    return clone(ESTIMATORS[request.param])


def fit_clone(estimator, train_set=TRAIN, descriptors=None, seed=0, on_progress=lambda _: False):
    descriptors = train_set.descriptor if descriptors is None else descriptors
    return clone(estimator).fit(
        descriptors,
        train_set.mask_labels(30),
        cameras=train_set.cameras,
        seed=seed,
        on_progress=on_progress,
    )


def get_distances(estimator):
    return estimator.distances(TEST.descriptor, TEST.descriptor)


def test_clone_copies_settings_but_not_fitted_state(estimator):
    assert (
        estimator.fit(TRAIN.descriptor, TRAIN.mask_labels(30), cameras=TRAIN.cameras) is estimator
    )
    cloned_estimator = clone(estimator)
    assert cloned_estimator.get_params() == estimator.get_params()
    assert not hasattr(cloned_estimator, "head_")


def test_settings_are_described_and_checked_by_fit(estimator):
    assert all(field.description for field in estimator.Settings.model_fields.values())
    with pytest.raises(ValidationError, match="no_such"):
        estimator.set_params(no_such=1).fit(TRAIN.descriptor, TRAIN.mask_labels(30))


def test_fit_outperforms_the_baseline_and_embeddings_rank_like_distances(estimator):
    fitted_estimator = fit_clone(estimator)
    baseline_rank1 = compute_rank1(
        lambda probes, gallery: (
            -l2_normalize(probes.values - 3) @ l2_normalize(gallery.values - 3).T
        )
    )
    trained_rank1 = compute_rank1(fitted_estimator.distances)
    assert trained_rank1 > baseline_rank1 + 0.2
    assert (
        compute_rank1(
            lambda probes, gallery: (
                -fitted_estimator.transform(probes) @ fitted_estimator.transform(gallery).T
            )
        )
        > trained_rank1 - 0.06
    )


@settings(max_examples=3)
@given(seed=st.integers(0, 1000))
def test_fit_is_invariant_to_the_order_of_unlabelled_rows(estimator, seed):
    rows = np.arange(len(TRAIN.values))
    is_unlabelled = TRAIN.mask_labels(30) < 0
    rows[is_unlabelled] = np.random.default_rng(seed).permutation(rows[is_unlabelled])
    np.testing.assert_array_equal(
        get_distances(fit_clone(estimator, TRAIN[rows])), get_distances(fit_clone(estimator))
    )


def test_fit_is_deterministic_given_a_seed(estimator):
    np.testing.assert_array_equal(*(get_distances(fit_clone(estimator, seed=5)) for _ in range(2)))


def test_float16_memmap_yields_the_same_result_as_an_array(estimator, tmp_path):
    np.save(tmp_path / "values.npy", TRAIN.values.astype(np.float16))
    memmap_estimator, array_estimator = (
        fit_clone(estimator, descriptors=Descriptor(np.load(tmp_path / "values.npy", mode), PARTS))
        for mode in ("r", None)
    )
    np.testing.assert_array_equal(get_distances(memmap_estimator), get_distances(array_estimator))
    assert compute_rank1(memmap_estimator.distances) == pytest.approx(
        compute_rank1(fit_clone(estimator).distances), abs=0.05
    )


def test_inputs_are_not_modified(estimator):
    values = TRAIN.values.copy()
    fit_clone(estimator, descriptors=values).transform(values)
    np.testing.assert_array_equal(values, TRAIN.values)


def test_head_is_plain_arrays_and_independent_of_the_batch(estimator):
    fitted_estimator = fit_clone(estimator, descriptors=[TRAIN.descriptor, TRAIN.values[:, :9]])
    json.dumps(fitted_estimator.report_, allow_nan=False)
    for field in dataclasses.fields(fitted_estimator.head_):
        value = getattr(fitted_estimator.head_, field.name)
        for array in value if isinstance(value, tuple) else [value]:
            assert array.dtype.kind in "fi"
            assert array.flags.c_contiguous
    batch_vectors = fitted_estimator.transform(
        [TEST.values, TEST.values[:, :9]], cameras=TEST.cameras
    )
    single_vector = fitted_estimator.head_.apply(
        [TEST.values[:1], TEST.values[:1, :9]], TEST.cameras[:1]
    )
    assert batch_vectors.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(batch_vectors, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(single_vector, batch_vectors[:1], atol=1e-3)


def test_stop_requested_by_the_callback_yields_a_usable_model(estimator):
    full_progress, stopped_progress = [], []
    fit_clone(estimator, on_progress=lambda update: full_progress.append(update.progress))
    stopped_estimator = fit_clone(
        estimator, on_progress=lambda update: not stopped_progress.append(update.progress)
    )
    assert full_progress == sorted(full_progress)
    assert 0 <= full_progress[0] <= full_progress[-1] <= 1
    assert len(stopped_progress) < len(full_progress) or len(full_progress) == 1
    assert compute_rank1(stopped_estimator.distances) > 0.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"identities": TRAIN.identities[1:]}, "identities must be 120 integers"),
        ({"cameras": TRAIN.cameras.astype(str)}, "cameras must be 120 integers"),
        ({"descriptors": [TRAIN.values, TRAIN.values[1:]]}, "equal row counts"),
        ({"descriptors": np.where(TRAIN.values > 9, np.nan, TRAIN.values)}, "finite"),
    ],
)
def test_error_names_the_invalid_input(estimator, changes, message):
    valid_arguments = {
        "descriptors": TRAIN.values,
        "identities": TRAIN.identities,
        "cameras": TRAIN.cameras,
    }
    with pytest.raises(TrainingError, match=message):
        estimator.fit(**valid_arguments | changes)


@settings(max_examples=15)
@given(data=st.data())
def test_any_small_gallery_is_rejected_or_yields_unit_vectors(estimator, data):
    """Rows are sampled with replacement, so any number of images can be exact duplicates."""
    image_count = data.draw(st.integers(1, 12))
    rows, identities, cameras, tracks = (
        np.array(
            data.draw(st.lists(st.integers(-1, 2), min_size=image_count, max_size=image_count))
        )
        for _ in range(4)
    )
    try:
        estimator.fit(TRAIN.values[rows], identities, cameras=cameras, tracks=tracks)
    except TrainingError:
        return
    lengths = np.linalg.norm(estimator.transform(TEST.values), axis=1)
    np.testing.assert_allclose(lengths, 1, atol=1e-5)
    assert np.isfinite(estimator.distances(TEST.values, TEST.values)).all()


def test_settings_and_heads_load_without_scipy():
    code = (
        "import sys, models.learning.mkssl.settings, models.learning.mkssl.kernel_head;"
        "sys.exit('scipy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
