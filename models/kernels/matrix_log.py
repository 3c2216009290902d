"""Logarithms of symmetric positive definite matrices, eight at a time and with no branches.

A = Q T Qᵀ with T tridiagonal. The logarithm is a short sum of poles, log x ≈ c + Σ wⱼ / (x + sⱼ),
and each (T + sⱼ I)⁻¹ takes only n² steps. So log A = Q (Σ wⱼ (T + sⱼ I)⁻¹) Qᵀ + c I needs no
eigenvectors. Only lower triangles are read and written.
"""

from typing import Any

import numpy as np

from models.arrays import Doubles
from models.kernels.jit import kernel
from models.kernels.lanes import LaneArray, copysign, sqrt, zeros


def fit_poles(condition: float) -> Doubles:
    """Return rows (sⱼ, wⱼ) that approximate log x within 1e-5 for 1 / `condition` <= x <= 1."""
    min_log = -np.log(condition)
    shifts = np.exp(np.arange(min_log - 2.5, 4.0, 1.4))
    x = np.exp(np.linspace(min_log, 0, 1000))
    basis = np.column_stack([shifts / (x[:, None] + shifts), np.ones_like(x)])
    weights = np.linalg.lstsq(basis, np.log(x))[0][:-1]
    return np.column_stack([shifts, weights * shifts])


@kernel
def _apply_householder(matrix: LaneArray, workspace: LaneArray, k: int, first_column: int) -> None:
    """Apply H = I - v vᵀ to both sides of `matrix` from `first_column` on. v is `workspace[k]`."""
    n = len(matrix)
    p = n
    for j in range(first_column, k + 1):
        workspace[p, j] = 0.0
    for i in range(k + 1, n):
        v = workspace[k, i]
        total = matrix[i, i] * v
        for j in range(first_column, i):
            total += matrix[i, j] * workspace[k, j]
            workspace[p, j] += matrix[i, j] * v
        workspace[p, i] = total
    half_product = workspace[p, n - 1] * workspace[k, n - 1]
    for i in range(k + 1, n - 1):
        half_product += workspace[p, i] * workspace[k, i]
    half_product *= 0.5
    for i in range(k + 1, n):
        v = workspace[k, i]
        w = workspace[p, i] - half_product * v
        workspace[p, i] = w
        for j in range(first_column, i + 1):
            matrix[i, j] = matrix[i, j] - v * workspace[p, j] - w * workspace[k, j]


@kernel
def allocate_workspace(n: int, pole_table: Doubles) -> Doubles:
    """Allocate scratch for n x n matrices: n rows of reflections, and 2 n + 2 for resolvents."""
    return zeros((3 * n + 2, max(n, len(pole_table))))


@kernel
def _sum_resolvents(
    matrix: LaneArray, workspace: LaneArray, pole_table: Doubles, trace: Any
) -> None:
    """Replace the tridiagonal T in `matrix` by Σ wⱼ (T + sⱼ I)⁻¹.

    Each recurrence depends on its previous step, so the independent poles are the inner loop.
    """
    n, pole_count = len(matrix), len(pole_table)
    carry, entry, ratios, columns = n, n + 1, n + 2, 2 * n + 2
    for pole in range(pole_count):
        workspace[carry, pole] = 0.0
    for i in range(n):
        diagonal, off_diagonal = matrix[i, i], matrix[min(i + 1, n - 1), i]
        for pole in range(pole_count):
            inverse = 1.0 / (diagonal + trace * pole_table[pole, 0] + workspace[carry, pole])
            workspace[columns + i, pole] = trace * pole_table[pole, 1] * inverse
            step = 0.0 - off_diagonal * inverse
            workspace[ratios + i, pole] = step
            workspace[carry, pole] = step * off_diagonal
    for pole in range(pole_count):
        workspace[carry, pole] = 0.0
    for i in range(n - 1, -1, -1):
        total = trace * 0.0
        for pole in range(pole_count):
            ratio = workspace[ratios + i, pole]
            diagonal_entry = workspace[columns + i, pole] + ratio * ratio * workspace[carry, pole]
            workspace[carry, pole] = workspace[entry, pole] = diagonal_entry
            total += diagonal_entry
        matrix[i, i] = total
        for j in range(i - 1, -1, -1):
            total = trace * 0.0
            for pole in range(pole_count):
                next_entry = workspace[entry, pole] * workspace[ratios + j, pole]
                workspace[entry, pole] = next_entry
                total += next_entry
            matrix[i, j] = total


@kernel
def compute_traceless_log(matrix: LaneArray, workspace: LaneArray, pole_table: Doubles) -> None:
    """Scale `matrix` to determinant 1, and replace it by its logarithm, whose trace is then 0.

    `pole_table` comes from `fit_poles`, for a bound on trace / minimum eigenvalue.
    """
    n = len(matrix)
    trace = matrix[0, 0]
    for i in range(1, n):
        trace += matrix[i, i]

    for k in range(n - 2):
        head = matrix[k + 1, k]
        squares = head * head
        for i in range(k + 2, n):
            squares += matrix[i, k] * matrix[i, k]
        length = copysign(sqrt(squares), head)
        scale = 1.0 / sqrt(squares + length * head + 1e-300)
        workspace[k, k + 1] = (head + length) * scale
        for i in range(k + 2, n):
            workspace[k, i] = matrix[i, k] * scale
        matrix[k + 1, k] = 0.0 - length
        _apply_householder(matrix, workspace, k, k + 1)

    _sum_resolvents(matrix, workspace, pole_table, trace)

    for k in range(n - 3, -1, -1):
        _apply_householder(matrix, workspace, k, 0)

    mean = matrix[0, 0]
    for i in range(1, n):
        mean += matrix[i, i]
    mean *= 1.0 / n
    for i in range(n):
        matrix[i, i] -= mean
