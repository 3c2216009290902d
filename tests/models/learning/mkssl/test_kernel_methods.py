import numpy as np
import pytest

from models.errors import TrainingError
from models.learning.examples import Descriptor
from models.learning.mkfsl import Mkfsl
from models.learning.mksda import Mksda
from models.learning.mkssl.estimator import Mkssl
from models.learning.xqda import Xqda
from tests.models.learning.mkssl import reference_methods as reference
from tests.models.learning.synthetic_camera_network import compute_rank1, generate_samples

# Three cameras, with 0 to 2 images per identity and camera.
TRAIN = generate_samples(identity_count=16, cameras=3, shots=2)[
    np.random.default_rng(0).random(96) < 0.8
]
TEST, LABELS = generate_samples(identity_count=8, seed=2), TRAIN.mask_labels(8)


def build_inputs(images):
    return [images.descriptor, Descriptor(np.tanh(images.values[:, :20] / 5), (20,))]


def assert_matches_reference(estimator, expected):
    estimator.fit(build_inputs(TRAIN), LABELS, cameras=TRAIN.cameras)
    actual = estimator.distances(build_inputs(TEST), build_inputs(TEST))
    np.testing.assert_allclose(actual, expected, atol=1e-3 * expected.mean())


@pytest.mark.parametrize("kernel", ["multi", "linear"])
@pytest.mark.parametrize("rule", ["or", "mutual"])
@pytest.mark.parametrize("rounds", [0, 1, 2])
def test_mkssl_matches_the_reference(kernel, rule, rounds):
    options = {"eta": 0.5, "k": 3}
    args = build_inputs(TRAIN), build_inputs(TEST), LABELS, TRAIN.cameras
    expected = reference.run_mkssl(
        *args,
        rows=slice(None),
        rule=rule,
        is_linear=kernel == "linear",
        round_count=rounds,
        **options,
    )
    assert_matches_reference(Mkssl(kernel=kernel, pairs=rule, rounds=rounds, **options), expected)


def test_mkfsl_matches_the_reference():
    args = build_inputs(TRAIN), build_inputs(TEST), LABELS, TRAIN.cameras
    assert_matches_reference(Mkfsl(), reference.run_mkssl(*args, rows=LABELS >= 0, round_count=0))


def test_mksda_matches_the_reference():
    assert_matches_reference(
        Mksda(), reference.run_mksda(build_inputs(TRAIN), build_inputs(TEST), LABELS)
    )


def test_xqda_matches_the_reference():
    assert_matches_reference(
        Xqda(), reference.run_xqda(build_inputs(TRAIN), build_inputs(TEST), LABELS, TRAIN.cameras)
    )


@pytest.mark.parametrize("pairs", ["assignment", "mutual", "or"])
def test_unlabelled_images_improve_rank1(pairs):
    train_set = generate_samples(identity_count=100)
    supervised_model, semi_supervised_model = (
        Mkssl(pairs=pairs, rounds=rounds).fit(
            train_set.descriptor, train_set.mask_labels(12), cameras=train_set.cameras
        )
        for rounds in (0, 10)
    )
    assert (
        compute_rank1(semi_supervised_model.distances)
        > compute_rank1(supervised_model.distances) + 0.05
    )
    assert 0 < len(semi_supervised_model.report_["pseudo_pairs"]) < 10


def test_early_stop_keeps_the_last_completed_round():
    train_set = generate_samples(identity_count=100)
    args = train_set.descriptor, train_set.mask_labels(12)
    stopped_model = Mkssl(pairs="or").fit(
        *args, on_progress=lambda step: step.message.startswith("round 1")
    )
    one_round_model = Mkssl(pairs="or", rounds=1).fit(*args)
    np.testing.assert_array_equal(stopped_model.projection_, one_round_model.projection_)
    assert len(Mkssl(pairs="or").fit(*args).report_["pseudo_pairs"]) > 1


def test_float16_and_float32_inputs_give_equal_embeddings():
    float16_model, float32_model = (
        Mkssl().fit(TRAIN.values.astype(kind), LABELS) for kind in ("f2", "f4")
    )
    np.testing.assert_array_equal(
        float16_model.transform(TEST.values), float32_model.transform(TEST.values)
    )


def test_fully_labelled_mkssl_equals_mkfsl():
    mkssl, mkfsl = (
        item.fit(TRAIN.values, TRAIN.identities, cameras=TRAIN.cameras)
        for item in (Mkssl(), Mkfsl())
    )
    assert mkssl.report_["pseudo_pairs"] == []
    np.testing.assert_array_equal(mkssl.transform(TEST.values), mkfsl.transform(TEST.values))


def test_landmarks_bound_the_model_size_but_training_uses_all_images():
    train_set = generate_samples(identity_count=150, cameras=2, shots=2)
    args = train_set.descriptor, train_set.mask_labels(50)
    bounded_model, other_seed_model, unbounded_model = (
        Mkssl(landmarks=count).fit(*args, cameras=train_set.cameras, seed=seed)
        for count, seed in ((128, 0), (128, 1), (600, 0))
    )
    assert bounded_model.head_.landmarks[0].shape == (128, 64)
    assert not np.array_equal(bounded_model.head_.landmarks[0], other_seed_model.head_.landmarks[0])
    assert bounded_model.report_["labelled_pairs"] == 50 * 4
    assert bounded_model.report_["pseudo_pairs"][-1] > 150
    assert compute_rank1(bounded_model.distances) > compute_rank1(unbounded_model.distances) - 0.05


def test_alignment_weights_the_informative_descriptor_higher():
    rng = np.random.default_rng(0)
    informative_values = rng.normal(size=(16, 30))[TRAIN.identities]
    estimator = Mkfsl().fit(
        [informative_values, rng.normal(size=informative_values.shape)], TRAIN.identities
    )
    informative_weight, noise_weight = estimator.report_["descriptor_weights"]
    assert informative_weight > 1.2 * noise_weight


@pytest.mark.parametrize("cameras", [None, np.full(80, 3)])
def test_with_one_camera_any_two_images_of_a_person_are_a_pair(cameras):
    train_set = generate_samples(identity_count=40)
    report = Mkssl().fit(train_set.descriptor, train_set.mask_labels(20), cameras=cameras).report_
    assert report["labelled_pairs"] == 20
    assert report["pseudo_pairs"][0] > 10


@pytest.mark.parametrize("method", [Mkssl, Mkfsl, Mksda, Xqda])
@pytest.mark.parametrize(
    ("identities", "cameras", "message"),
    [
        (None, [0, 1, 0, 1], "at least 2 identities, and found 0"),
        ([4, 4, -1, -1], [0, 1, 0, 1], "at least 2 identities, and found 1"),
        ([0, 0, 1, 1], [0, 0, 1, 1], "no identity has images from two cameras"),
        ([0, 1, -1, -1], None, "no identity has two images"),
    ],
)
def test_error_names_the_missing_labels(method, identities, cameras, message):
    with pytest.raises(TrainingError, match=message):
        method().fit(TEST.values[:4], identities, cameras=cameras)


def test_descriptors_with_unfitted_lengths_are_rejected():
    estimator = Mkfsl().fit(build_inputs(TRAIN), TRAIN.identities)
    for method in (estimator.transform, lambda values: estimator.distances(values, values)):
        with pytest.raises(ValueError, match=r"\[64, 20\] were fitted, not \[64\]"):
            method(TEST.values)
