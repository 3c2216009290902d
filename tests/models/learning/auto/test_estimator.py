import json
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from models.errors import TrainingError
from models.extractors.gog import Gog
from models.figures import draw_figure
from models.learning.auto.estimator import Auto
from models.learning.examples import Descriptor
from tests.models.learning.auto.synthetic_descriptors import (
    DescriptorGenerator,
    SampleSet,
    centre_by_camera,
    compute_centred_rank1,
    compute_rank1,
)


def fit_auto(train_set, labelled_count=0, **options):
    labels = np.where(train_set.identities < labelled_count, train_set.identities, -1)
    return Auto(**options).fit(train_set.values, labels, cameras=train_set.cameras)


def score_model(model, test_set):
    return compute_rank1(model.transform(test_set.values, cameras=test_set.cameras), test_set)


@pytest.mark.parametrize("labelled_count", [0, 3, 50, 150])
def test_outperforms_centring_at_any_label_fraction(labelled_count):
    generator = DescriptorGenerator(illumination=1.5)
    train_set, test_set = generator.generate_samples(150), generator.generate_samples(300)
    model = fit_auto(train_set, labelled_count)
    assert score_model(model, test_set) > compute_centred_rank1(train_set, test_set) + 0.3
    assert model.report_["cross_validated"] == (labelled_count >= 50)
    assert (model.report_["pseudo_pairs"] > 0) == (labelled_count < 150)


@pytest.mark.parametrize(
    ("identity_count", "options", "ridge_factor"),
    [
        (60, {"illumination": 0.3, "noise": 0.5}, 3),
        (400, {"illumination": 0.3, "noise": 0.5}, 1),
        (60, {"illumination": 1.5, "noise": 0.5}, 1),
    ],
)
def test_few_pseudo_pairs_get_a_stronger_ridge_unless_lighting_dominates(
    identity_count, options, ridge_factor
):
    train_set = DescriptorGenerator(**options).generate_samples(identity_count)
    assert fit_auto(train_set).report_["ridge_factors"] == [ridge_factor]


def test_self_training_rounds_improve_rank1():
    generator = DescriptorGenerator(illumination=1.5, noise=0.9)
    train_set, test_set = (
        generator.generate_samples(200, (0, 1, 2, 3)),
        generator.generate_samples(300),
    )
    assert (
        score_model(fit_auto(train_set), test_set)
        > score_model(fit_auto(train_set, rounds=0), test_set) + 0.03
    )


@pytest.mark.parametrize("labelled_count", [0, 50])
def test_is_no_worse_than_centring_without_illumination_variation(labelled_count):
    generator = DescriptorGenerator(illumination=0, noise=1.3)
    train_set, test_set = generator.generate_samples(150), generator.generate_samples(500)
    baseline = compute_centred_rank1(train_set, test_set)
    assert 0.3 < baseline < 0.9
    assert score_model(fit_auto(train_set, labelled_count), test_set) > baseline - 0.03


@pytest.mark.parametrize("shared_count", [0, 15, 60])
@pytest.mark.parametrize("illumination", [0, 1])
def test_is_no_worse_than_centring_with_few_cross_camera_identities(shared_count, illumination):
    generator = DescriptorGenerator(illumination=illumination, noise=1.2)
    train_set = (
        generator.generate_samples(shared_count)
        + generator.generate_samples(150, (0, 0))
        + generator.generate_samples(150, (1,))
    )
    test_set = generator.generate_samples(500)
    assert (
        score_model(fit_auto(train_set), test_set)
        > compute_centred_rank1(train_set, test_set) - 0.03
    )


@pytest.mark.parametrize("cameras", [None, np.full(450, 7)])
def test_learns_with_one_camera_or_no_camera_ids(cameras):
    generator = DescriptorGenerator(illumination=1.5)
    generator.shifts[:] = 2
    train_set, test_set = (
        generator.generate_samples(150, (0, 1, 2)),
        generator.generate_samples(300),
    )
    model = Auto().fit(train_set.values, cameras=cameras)
    assert model.report_["pseudo_pairs"] > 50
    assert score_model(model, test_set) > compute_centred_rank1(train_set, test_set) + 0.3


@pytest.mark.parametrize(("dimension", "max_error"), [(96, 0.005), (5000, 0.02)])
def test_learn_false_equals_camera_centring(dimension, max_error):
    generator = DescriptorGenerator(dimension=dimension, illumination=1.5)
    train_set, test_set = generator.generate_samples(200), generator.generate_samples(50)
    vectors = fit_auto(train_set, 200, learn=False).transform(
        test_set.values, cameras=test_set.cameras
    )
    expected = centre_by_camera(train_set, test_set)
    assert vectors.shape[1] <= 2048
    assert np.abs(vectors @ vectors.T - expected @ expected.T).mean() < max_error


@pytest.mark.parametrize("labelled_count", [0, 60])
@pytest.mark.parametrize("kind", ["noise", "illumination", "constant"])
def test_uninformative_extractor_does_not_reduce_accuracy(kind, labelled_count):
    generator = DescriptorGenerator(noise=0.9)
    train_set, test_set = generator.generate_samples(150), generator.generate_samples(300)

    def add_descriptor(samples):
        size = len(samples.values)
        extra_descriptors = {
            "noise": generator.rng.normal(size=(size, 64)),
            "illumination": generator.rng.normal(size=(size, 4)) @ generator.illumination_basis,
            "constant": np.full((size, 64), 0.3),
        }
        return [samples.values, extra_descriptors[kind]]

    labels = np.where(train_set.identities < labelled_count, train_set.identities, -1)
    model = Auto().fit(add_descriptor(train_set), labels, cameras=train_set.cameras)
    assert model.report_["weights"][1] < 0.07
    fused_rank1 = compute_rank1(
        model.transform(add_descriptor(test_set), cameras=test_set.cameras), test_set
    )
    assert fused_rank1 > score_model(fit_auto(train_set, labelled_count), test_set) - 0.03


@pytest.mark.parametrize("identity_count", [200, 2600])
def test_two_extractors_outperform_each_single_extractor(identity_count):
    generator = DescriptorGenerator(noise=0.9)
    train_set, test_set = (
        generator.generate_samples(identity_count),
        generator.generate_samples(300),
    )
    halves = [slice(0, 48), slice(48, 96)]

    def score_slices(slices):
        labels = np.where(train_set.identities < identity_count * 0.8, train_set.identities, -1)
        model = Auto().fit(
            [train_set.values[:, columns] for columns in slices], labels, cameras=train_set.cameras
        )
        assert len(model.head_.mixing) == (identity_count > 2000 and len(slices) > 1)
        vectors = model.transform(
            [test_set.values[:, columns] for columns in slices], cameras=test_set.cameras
        )
        return compute_rank1(vectors, test_set)

    assert score_slices(halves) > max(score_slices([half]) for half in halves) + 0.1


def test_fit_is_invariant_to_row_order_and_id_values():
    generator = DescriptorGenerator()
    train_set, test_set = generator.generate_samples(80, (0, 0, 1)), generator.generate_samples(20)
    train_set += train_set[:10]
    labels = np.where(train_set.identities < 30, train_set.identities, -1)
    tracks = np.where(train_set.identities % 3, -1, train_set.identities * 2 + train_set.cameras)
    original_model = Auto().fit(train_set.values, labels, cameras=train_set.cameras, tracks=tracks)
    rows = generator.rng.permutation(len(labels))
    labels, tracks = (np.where(ids < 0, -1, 999 - ids)[rows] for ids in (labels, tracks))
    permuted_model = Auto().fit(
        train_set.values[rows], labels, cameras=train_set.cameras[rows], tracks=tracks
    )
    assert original_model.report_ == permuted_model.report_
    actual, expected = (
        model.distances(test_set.values, test_set.values)
        for model in (original_model, permuted_model)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("has_tracks", [True, False])
def test_near_duplicate_frames_form_one_tracklet(has_tracks):
    generator = DescriptorGenerator(illumination=1.5, noise=0.9)
    train_set, test_set = generator.generate_samples(150), generator.generate_samples(300)
    track_ids = np.repeat(np.arange(300), generator.rng.integers(1, 12, 300))
    frames = train_set[track_ids]
    values = frames.values + generator.rng.normal(size=frames.values.shape) * 0.05
    model = Auto().fit(values, cameras=frames.cameras, tracks=track_ids if has_tracks else None)
    assert model.report_["sightings"] == 300
    assert score_model(model, test_set) > score_model(fit_auto(train_set), test_set) - 0.03


def test_frame_label_propagates_to_its_track():
    train_set = DescriptorGenerator().generate_samples(30)
    track_ids = np.repeat(np.arange(60), 3)
    frames = train_set[track_ids]
    labels = np.where(np.arange(180) % 3 == 1, frames.identities, -1)
    report = Auto().fit(frames.values, labels, cameras=frames.cameras, tracks=track_ids).report_
    assert (report["sightings"], report["paired_identities"], report["rounds"]) == (60, 30, 0)


def test_a_small_camera_is_shrunk_and_an_unseen_one_gets_the_overall_mean():
    generator = DescriptorGenerator()
    train_set = (
        generator.generate_samples(200)
        + generator.generate_samples(4, (3,))
        + generator.generate_samples(1, (5,))
    )
    model = fit_auto(train_set, rounds=0)
    means, overall_mean = model.head_.means[0], train_set.values.mean(axis=0)
    assert model.head_.cameras.tolist() == [0, 1, 3]
    np.testing.assert_allclose(means[3], overall_mean, atol=1e-4)
    for row, camera, lower_bound, upper_bound in [(0, 0, 0.97, 1), (2, 3, 0.3, 0.7)]:
        offset = train_set.values[train_set.cameras == camera].mean(axis=0) - overall_mean
        assert lower_bound < (means[row] - overall_mean) @ offset / (offset @ offset) < upper_bound
    unknown_camera_vector, *camera_vectors = (
        model.transform(train_set.values[:1], cameras=[c]) for c in (-1, 2, 5, 99, 0)
    )
    assert [np.array_equal(unknown_camera_vector, vector) for vector in camera_vectors] == [
        True,
        True,
        True,
        False,
    ]


def test_learns_synthetic_images_from_a_float16_memmap(tmp_path):
    gog = Gog()
    identities, cameras = np.divmod(np.arange(200), 2)
    # A per-image colour cast, which camera centring cannot remove.
    casts = np.random.default_rng(0).uniform(0.35, 1, (200, 3))
    specs = zip(identities, cameras, casts, strict=True)
    crops = [
        Image.fromarray((draw_figure(person, c) * cast).astype(np.uint8))
        for person, c, cast in specs
    ]
    values = gog.describe(np.stack([gog.prepare(crop) for crop in crops]))
    samples = SampleSet(values, identities, cameras)
    train_set, test_set = samples[:80], samples[80:]
    np.save(tmp_path / "gog.npy", train_set.values.astype(np.float16))
    mapped_descriptor = Descriptor(np.load(tmp_path / "gog.npy", mmap_mode="r"), gog.parts)
    model = Auto().fit(mapped_descriptor, cameras=train_set.cameras)
    assert model.report_["sightings"] == 80
    assert score_model(model, test_set) > compute_centred_rank1(train_set, test_set) + 0.05


def test_reports_progress_and_stops_on_request():
    generator = DescriptorGenerator(illumination=1.5)
    train_set, test_set = generator.generate_samples(100), generator.generate_samples(200)
    updates = []
    complete_model = Auto().fit(
        train_set.values, cameras=train_set.cameras, on_progress=updates.append
    )
    progress = [update.progress for update in updates]
    assert progress == sorted(progress)
    assert progress[0] < 0.1 < progress[-2] < progress[-1] == 1
    assert complete_model.report_["rounds"] > 1
    assert not complete_model.report_["stopped_early"]
    for message, rounds in [("reducing", 0), ("round 1", 1)]:
        stopped_model = Auto().fit(
            train_set.values,
            cameras=train_set.cameras,
            on_progress=lambda update, model=message: model in update.message,
        )
        assert (stopped_model.report_["rounds"], stopped_model.report_["stopped_early"]) == (
            rounds,
            True,
        )
        assert score_model(stopped_model, test_set) > compute_centred_rank1(train_set, test_set)


def test_rejects_too_few_images_and_non_finite_values():
    with pytest.raises(TrainingError, match="at least 8 images, and has 7"):
        Auto().fit(np.ones((7, 5)))
    with pytest.raises(TrainingError, match="finite"):
        Auto().fit(np.full((9, 5), np.inf))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    image_count=st.integers(8, 90),
    distinct_count=st.sampled_from([1, 2, 5, 1000]),
    lengths=st.lists(st.sampled_from([1, 2, 7, 40, 520]), min_size=1, max_size=2),
    id_counts=st.tuples(*[st.sampled_from([0, 1, 2, 25, 200])] * 3),
    scale=st.sampled_from([1e-4, 1, 1e4]),
    should_learn=st.booleans(),
)
def test_any_data_yields_unit_vectors_and_plain_arrays(
    image_count, distinct_count, lengths, id_counts, scale, should_learn
):
    rng = np.random.default_rng(image_count)
    rows = rng.integers(distinct_count, size=image_count)
    values = [
        (rng.normal(size=(distinct_count, dimension)) * scale).astype(np.float16)[rows]
        for dimension in lengths
    ]
    identities, cameras, tracks = (
        rng.integers(-1, id_count, image_count) for id_count in id_counts
    )
    model = Auto(learn=should_learn, rounds=2).fit(
        values, identities, cameras=cameras, tracks=tracks
    )
    vectors = model.transform(values, cameras=cameras)
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-4)
    json.dumps(model.report_, allow_nan=False)
    for field in fields(model.head_):
        value = getattr(model.head_, field.name)
        assert all(
            np.isfinite(array).all() for array in (value if isinstance(value, tuple) else [value])
        )


def test_the_head_and_the_settings_load_no_scipy():
    code = (
        "import sys, models.learning.auto.head, models.learning.auto.settings;"
        "sys.exit('scipy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
