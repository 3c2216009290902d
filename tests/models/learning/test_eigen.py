import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from models.learning.eigen import solve_generalized_eigenproblem


@given(seed=st.integers(0, 1000), dimension=st.integers(1, 12), component_count=st.integers(1, 15))
def test_eigenvectors_solve_the_regularised_problem(seed, dimension, component_count):
    scatter_factor, penalty_factor = np.random.default_rng(seed).normal(size=(2, 6, dimension))
    scatter, penalty = scatter_factor.T @ scatter_factor, penalty_factor.T @ penalty_factor
    values, directions = solve_generalized_eigenproblem(scatter, penalty, component_count, 0.1)
    regularised_penalty = penalty_factor.T @ penalty_factor + 0.1 * np.trace(
        penalty
    ) / dimension * np.eye(dimension)
    expected = np.sort(np.linalg.eigvals(np.linalg.solve(regularised_penalty, scatter)).real)[::-1]
    np.testing.assert_allclose(values, expected[:component_count], atol=1e-8)
    np.testing.assert_allclose(
        scatter @ directions, regularised_penalty @ directions * values, atol=1e-8
    )
    np.testing.assert_allclose(
        directions.T @ regularised_penalty @ directions, np.eye(len(values)), atol=1e-8
    )


def test_zero_penalty_yields_the_eigenvectors_of_the_scatter():
    _, directions = solve_generalized_eigenproblem(
        np.diag([1.0, 3.0, 2.0]), np.zeros((3, 3)), 2, 0.1
    )
    assert np.abs(directions).argmax(axis=0).tolist() == [1, 2]
