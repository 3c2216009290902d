import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pydantic import TypeAdapter

from models.arrays import l2_normalize
from models.extractors.spec import DESCRIPTORS, ExtractorSpec
from models.figures import draw_figure
from tests.models.extractors.gog_reference import compute_gog
from tests.models.extractors.lomo_reference import compute_lomo
from tests.models.extractors.whos_reference import compute_whos

# GOG's matrix logarithm is a rational approximation. The others differ by float32's rounding.
REFERENCES = {
    "gog": (compute_gog, 2e-4),
    "lomo": (compute_lomo, 1e-7),
    "whos": (compute_whos, 1e-6),
}

each_descriptor = pytest.mark.parametrize("name", DESCRIPTORS)


@functools.cache
def get_extractor(name):
    return DESCRIPTORS[name].open(Path())


def draw_batch(name, identities, camera=0):
    images = (Image.fromarray(draw_figure(person, camera)) for person in identities)
    return np.stack([get_extractor(name).prepare(image) for image in images])


def create_image(name, kind):
    shape, rng = (*get_extractor(name).size, 3), np.random.default_rng(0)
    impulse = np.zeros(shape)
    impulse[60, 20] = 1
    pixels = {
        "figure": draw_batch(name, [1])[0],
        "noise": rng.integers(0, 256, shape),
        "grey noise": rng.integers(0, 256, (*shape[:2], 1)),
        "saturated": 255 * rng.integers(0, 2, shape),
        # Multiples of 10 put many neighbours exactly on SILTP's thresholds.
        "multiples of ten": 10 * rng.integers(0, 26, (*shape[:2], 1)),
        "black": 0,
        "grey": 128,
        "white": 255,
        "red": (255, 0, 0),
        "impulse": impulse,
    }[kind]
    return np.broadcast_to(pixels, shape).astype(np.uint8)


def describe_image(name, image):
    return get_extractor(name).describe(image[None])[0]


def assert_matches_reference(name, image):
    reference, tolerance = REFERENCES[name]
    assert_allclose(describe_image(name, image), reference(image), rtol=0, atol=tolerance)


@each_descriptor
@pytest.mark.parametrize(
    "kind",
    [
        "figure",
        "noise",
        "grey noise",
        "saturated",
        "multiples of ten",
        "black",
        "grey",
        "white",
        "red",
        "impulse",
    ],
)
def test_descriptor_matches_reference_fits_float16_and_embeds_to_unit_norm(name, kind):
    image = create_image(name, kind)
    assert_matches_reference(name, image)
    assert np.isfinite(describe_image(name, image).astype(np.float16)).all()
    assert np.linalg.norm(get_extractor(name).embed(image[None])) == pytest.approx(1, abs=1e-5)


@each_descriptor
@settings(max_examples=10)
@given(
    palette=st.lists(st.tuples(*[st.integers(0, 255)] * 3), min_size=2, max_size=6),
    tile_size=st.sampled_from([1, 2, 4, 16]),
    seed=st.integers(0, 2**16),
)
def test_matches_the_reference_on_any_mosaic(name, palette, tile_size, seed):
    height, width = get_extractor(name).size
    tiles = np.random.default_rng(seed).choice(
        np.uint8(palette), (height // tile_size, width // tile_size)
    )
    assert_matches_reference(name, tiles.repeat(tile_size, axis=0).repeat(tile_size, axis=1))


@pytest.mark.parametrize(
    ("name", "size", "parts"),
    [
        ("gog", (128, 48), (7567, 7567, 7567, 4921)),
        ("lomo", (128, 48), (26960,)),
        ("whos", (128, 64), (5138,)),
    ],
)
def test_has_the_published_sizes(name, size, parts):
    extractor = get_extractor(name)
    assert (extractor.size, extractor.parts) == (size, parts)
    for image_count in (0, 2):
        batch = draw_batch(name, range(2))[:image_count]
        descriptors, embeddings = extractor.describe(batch), extractor.embed(batch)
        assert (descriptors.shape, embeddings.shape) == (
            (image_count, sum(parts)),
            (image_count, extractor.dimension),
        )
        assert descriptors.dtype == embeddings.dtype == np.float32
    assert extractor.dimension <= 2048


def test_gog_strips_are_traceless():
    variants = np.split(describe_image("gog", create_image("gog", "figure")), [7567, 15134, 22701])
    for variant, order in zip(variants, (46, 46, 46, 37), strict=True):
        rows, columns = np.triu_indices(order)
        assert_allclose(variant.reshape(7, -1)[:, rows == columns].sum(axis=1), 0, atol=1e-4)


def test_gog_embedding_is_nearly_flip_invariant():
    y, x, channel = np.indices((128, 48, 3))
    diagonal_grating = (128 + 100 * np.sin((x + y) / 3 + channel)).astype(np.uint8)
    pair = np.stack([diagonal_grating, diagonal_grating[:, ::-1]])
    descriptors, embeddings = (
        l2_normalize(get_extractor("gog").describe(pair)),
        get_extractor("gog").embed(pair),
    )
    assert 1 - embeddings[0] @ embeddings[1] < 0.1 * (1 - descriptors[0] @ descriptors[1])


def test_lomo_blocks_have_unit_length():
    blocks = np.split(describe_image("lomo", create_image("lomo", "figure")), [20480, 23720])
    assert_allclose([np.linalg.norm(block) for block in blocks], 1, atol=1e-5)


def test_lomo_of_flat_grey_has_one_code_in_each_row():
    colour, texture = np.split(describe_image("lomo", create_image("lomo", "grey")), [20480])
    assert_allclose(colour, np.tile(np.eye(512)[64 * 4], 40) / np.sqrt(40), atol=1e-7)
    assert_allclose(texture, np.tile(np.eye(81)[0], 80) / np.sqrt(40), atol=1e-7)


def test_lomo_texture_is_invariant_to_brightness():
    dark_image = create_image("lomo", "grey noise") // 2
    assert_array_equal(
        describe_image("lomo", dark_image)[20480:], describe_image("lomo", 2 * dark_image)[20480:]
    )


def test_whos_is_the_root_of_unit_histograms():
    colour, hog, lbp = np.split(
        describe_image("whos", create_image("whos", "figure")) ** 2, [2880, 3920]
    )
    for histograms in (colour.reshape(45, 64), hog.reshape(65, 16), lbp.reshape(58, 21).T):
        assert_allclose(np.linalg.norm(histograms, axis=1), 1, atol=1e-5)


def test_whos_maps_grey_to_the_bin_below_the_lab_boundary():
    descriptor = describe_image("whos", create_image("whos", "grey noise"))
    lab = descriptor[:2880].reshape(15, 3, 4, 4, 4)[:, 2]
    assert np.argwhere(lab.any(axis=(0, 3))).tolist() == [[1, 1]]


def test_whos_texture_uses_only_the_central_crop():
    image, framed_image = create_image("whos", "figure"), create_image("whos", "noise")
    framed_image[8:120, 7:56] = image[8:120, 7:56]
    assert_array_equal(
        describe_image("whos", framed_image)[2880:], describe_image("whos", image)[2880:]
    )


@each_descriptor
def test_embeddings_rank_nearly_as_well_as_full_descriptors(name):
    def count_matches(extract):
        probes, gallery = (
            l2_normalize(extract(draw_batch(name, range(30), camera))) for camera in (0, 1)
        )
        return ((probes @ gallery.T).argmax(axis=1) == np.arange(30)).sum()

    assert count_matches(get_extractor(name).embed) >= max(
        count_matches(get_extractor(name).describe) - 2, 20
    )


@each_descriptor
def test_threads_and_batches_yield_the_same_result(name):
    batch = draw_batch(name, range(12))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(get_extractor(name).embed, np.split(batch, 12)))
    assert_array_equal(np.concatenate(results), get_extractor(name).embed(batch))


@each_descriptor
def test_accepts_a_read_only_view(name):
    mirrored_batch = draw_batch(name, [0])[:, :, ::-1]
    mirrored_batch.flags.writeable = False
    assert_array_equal(
        get_extractor(name).describe(mirrored_batch),
        get_extractor(name).describe(mirrored_batch.copy()),
    )


@each_descriptor
def test_rejects_a_batch_with_wrong_shape_or_dtype(name):
    batch = draw_batch(name, [0])
    for invalid_batch in (batch[0], batch[:, 1:], batch[..., :2], batch / 255):
        with pytest.raises(ValueError, match=f"{name.upper()} takes uint8"):
            get_extractor(name).describe(invalid_batch)


@each_descriptor
def test_stored_spec_reproduces_stored_embeddings(name):
    spec = TypeAdapter(ExtractorSpec).validate_json(f'{{"kind": "{name}"}}')
    y, x, channel = np.indices((*get_extractor(name).size, 3))
    image = ((y * (channel + 1) + x * x) % 256).astype(np.uint8)
    expected_values = {
        "gog": [0.06156, 0.00158, -0.02739],
        "lomo": [-0.02211, -0.04104, 0.0],
        "whos": [0.0, -0.03354, -0.06817],
    }
    assert_allclose(spec.open(Path()).embed(image[None])[0, :3], expected_values[name], atol=2e-5)
