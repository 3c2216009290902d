import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from app.search.exact import ExactStore
from app.search.labels.label_table import FilterMask

CAPACITY = 256


@given(st.integers(0, 999), st.lists(st.sampled_from(["put", "repeat", "remove"]), max_size=8))
def test_positions_keep_their_vectors_through_replacements_and_removals(seed, operations):
    rng, store = np.random.default_rng(seed), ExactStore(8)
    expected_vectors, is_stored = np.zeros((CAPACITY, 8), np.float32), np.zeros(CAPACITY, bool)
    for operation in ["fill", *operations]:
        positions = rng.permutation(CAPACITY)[: CAPACITY if operation == "fill" else 30]
        if operation == "remove":
            store.remove(positions)
            expected_vectors[positions], is_stored[positions] = 0, False
            continue
        changed_positions = positions[~is_stored[positions]] if operation == "repeat" else positions
        expected_vectors[changed_positions] = rng.standard_normal(
            (len(changed_positions), 8)
        ).astype(np.float16)
        is_stored[positions] = True
        store.put(positions, expected_vectors[positions])
    np.testing.assert_array_equal(store.read_vectors(np.arange(CAPACITY)), expected_vectors)
    probes = rng.standard_normal((1, 8), dtype=np.float32)
    for mask in (is_stored, is_stored & (rng.random(CAPACITY) < 0.7)):
        [candidates] = store.find_candidates(probes, 5, FilterMask.from_mask(mask))
        nearest_positions = np.argsort(np.where(mask, -expected_vectors @ probes[0], np.inf))[:5]
        assert set(nearest_positions) <= set(candidates) <= set(np.flatnonzero(mask))
