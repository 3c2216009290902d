import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.arrays import l2_normalize


def test_rows_are_normalised_to_unit_length_and_zero_rows_are_unchanged():
    unit_vectors = l2_normalize(np.array([[3.0, -4.0], [0.0, 0.0]]))
    assert unit_vectors.dtype == np.float32
    np.testing.assert_allclose(unit_vectors, [[0.6, -0.8], [0, 0]])


@given(st.integers(0, 1000), st.floats(1e-6, 1e6))
def test_normalisation_is_scale_invariant(seed, scale):
    vector = np.random.default_rng(seed).normal(size=32).astype(np.float32)
    np.testing.assert_allclose(l2_normalize(vector * scale), l2_normalize(vector), atol=1e-6)


def test_half_precision_does_not_overflow_or_divide_by_zero():
    vectors = np.array([[300, 400], [0, 0]], dtype=np.float16)
    assert l2_normalize(vectors).ravel() == pytest.approx([0.6, 0.8, 0, 0])
