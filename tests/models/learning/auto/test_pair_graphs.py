import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from models.arrays import l2_normalize
from models.learning.auto.pair_graphs import (
    build_labelled_graph,
    build_pseudo_pair_graph,
    create_empty_graph,
)
from tests.models.learning.auto.synthetic_descriptors import DescriptorGenerator


def build_graph(samples, generator, is_labelled=None):
    sample_count = len(samples.values)
    vectors = l2_normalize(samples.values - generator.shifts[samples.cameras])
    is_labelled = np.zeros(sample_count, dtype=bool) if is_labelled is None else is_labelled
    return build_pseudo_pair_graph(
        vectors,
        np.arange(sample_count),
        samples.cameras,
        is_labelled,
        create_empty_graph(sample_count),
        generator.rng,
    ).tocoo()


def test_true_pairs_outweigh_pairs_of_single_camera_identities():
    generator = DescriptorGenerator(illumination=0, noise=0.3)
    samples = (
        generator.generate_samples(100)
        + generator.generate_samples(100, (0,))
        + generator.generate_samples(100, (1,))
    )
    graph = build_graph(samples, generator)
    is_match = samples.identities[graph.row] == samples.identities[graph.col]
    assert is_match.sum() == 200
    assert graph.data[is_match].sum() > 1.5 * graph.data[~is_match].sum()
    assert (samples.cameras[graph.row] != samples.cameras[graph.col]).all()
    np.testing.assert_allclose(graph.toarray(), graph.toarray().T, atol=1e-6)


def test_two_labelled_rows_are_not_joined():
    generator = DescriptorGenerator(illumination=0, noise=0.3)
    samples = generator.generate_samples(100)
    is_labelled = (samples.identities < 50) | (samples.cameras == 0)
    graph = build_graph(samples, generator, is_labelled)
    assert graph.nnz >= 100
    assert not (is_labelled[graph.row] & is_labelled[graph.col]).any()


def test_partitioned_search_retains_most_true_pairs():
    generator = DescriptorGenerator(illumination=0, noise=0.2)
    samples = generator.generate_samples(8300)
    graph = build_graph(samples, generator)
    is_match = samples.identities[graph.row] == samples.identities[graph.col]
    assert 0.8 < is_match.sum() / len(samples.values) < 1


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(-1, 3), min_size=1, max_size=60))
def test_each_paired_labelled_row_has_degree_one(ids):
    identities = np.array(ids)
    graph = build_labelled_graph(identities).toarray()
    is_same_identity = (
        (identities[:, None] == identities) & (identities >= 0) & ~np.eye(len(graph), dtype=bool)
    )
    assert not graph[~is_same_identity].any()
    np.testing.assert_allclose(graph.sum(axis=1), is_same_identity.any(axis=1), atol=1e-6)
