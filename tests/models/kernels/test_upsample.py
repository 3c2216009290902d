import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from models.kernels.upsample import upsample_bilinear


def assert_matches_pillow(size, target_size, seed=0):
    image = np.random.default_rng(seed).integers(0, 256, (*size, 3), dtype=np.uint8)
    expected = Image.fromarray(image).resize(target_size[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(upsample_bilinear(image, *target_size), np.asarray(expected))


@pytest.mark.parametrize("target_length", [128, 224, 256, 384])
def test_upsampling_one_axis_is_bit_identical_to_pillow(target_length):
    for source_length in range(1, target_length + 1):
        assert_matches_pillow((source_length, 16), (target_length, 16))
        assert_matches_pillow((16, source_length), (16, target_length))


@given(
    size=st.tuples(st.integers(1, 200), st.integers(1, 200)),
    size_increase=st.tuples(st.integers(0, 300), st.integers(0, 300)),
    seed=st.integers(0, 1000),
)
def test_upsampling_both_axes_is_bit_identical_to_pillow(size, size_increase, seed):
    assert_matches_pillow(size, (size[0] + size_increase[0], size[1] + size_increase[1]), seed)


def test_white_does_not_overflow():
    assert (upsample_bilinear(np.full((7, 3, 3), 255, dtype=np.uint8), 256, 128) == 255).all()
