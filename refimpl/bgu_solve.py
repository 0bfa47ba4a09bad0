"""The small linear systems of bilateral guided upsampling."""

import numpy as np


def solve_ldlt(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve symmetric positive definite systems (..., n, n) for right-hand sides (..., n, m).

    This is Cholesky's method without square roots: matrix = L D Lᵀ, L having a unit diagonal.
    """
    rest, solution = matrix.astype(np.float64), right.astype(np.float64)
    size = matrix.shape[-1]
    lower = np.zeros_like(rest)
    for j in range(size):  # Factorise, and solve L D y = right on the way.
        pivot = rest[..., j, j, None]
        lower[..., j + 1 :, j] = rest[..., j + 1 :, j] / pivot
        column = lower[..., j + 1 :, j, None]
        rest[..., j + 1 :, :] -= column * rest[..., None, j, :]
        solution[..., j + 1 :, :] -= column * solution[..., None, j, :]
        solution[..., j, :] /= pivot
    for j in reversed(range(size)):  # Solve Lᵀ x = y.
        solution[..., :j, :] -= lower[..., j, :j, None] * solution[..., None, j, :]
    return solution
