"""The generalised symmetric eigenproblem that all subspace methods solve."""

import numpy as np
from scipy import linalg
from threadpoolctl import threadpool_limits

from models.arrays import Doubles

# Keeps the problem positive definite when the penalty is only rounding error.
_MIN_RIDGE = 1e-12


def solve_generalized_eigenproblem(
    scatter: Doubles, penalty: Doubles, max_count: int, ridge: float
) -> tuple[Doubles, Doubles]:
    """Solve scatter p = λ (penalty + ridge × its mean eigenvalue × I) p for the largest λ.

    Args:
        scatter, penalty: (D, D), symmetric and positive semi-definite.

    Returns:
        At most `max_count` eigenvalues, descending, and their eigenvectors as columns, which have
        unit norm under the regularised penalty.
    """
    size = len(penalty)
    shift = max(ridge * np.trace(penalty) / size, _MIN_RIDGE * np.trace(scatter)) or 1.0
    regularised_penalty = penalty.astype(np.float64)
    regularised_penalty[np.diag_indices(size)] += shift
    # The solver's threads synchronise once per column, which is ten times slower under load.
    with threadpool_limits(1, "blas"):
        values, directions = linalg.eigh(
            scatter, regularised_penalty, overwrite_b=True, driver="gvd"
        )
    return values[::-1][:max_count], np.ascontiguousarray(directions[:, ::-1][:, :max_count])
