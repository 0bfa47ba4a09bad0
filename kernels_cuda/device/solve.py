"""Symmetric positive definite systems of three or four equations, solved in one thread's registers.

The factors of four equations are those of the first three, with one more row.
"""

from kernels_cuda.jit.language import Vector, device


@device
def factorise_three(a: Vector, b: Vector, c: Vector, strength: float) -> Vector:
    """L D Lᵀ of the matrix with these rows and `strength` on its diagonal: L by rows, and D."""
    d0 = a[0] + strength
    l10, l20 = b[0] / d0, c[0] / d0
    d1 = b[1] + strength - l10 * b[0]
    c1 = c[1] - l20 * b[0]
    l21 = c1 / d1
    return (l10, l20, l21), (d0, d1, c[2] + strength - l20 * c[0] - l21 * c1)


@device
def solve_three(factors: Vector, right: Vector) -> Vector:
    lower, diagonal = factors
    y0, y1, y2 = _forward(lower, right)
    return _backward(lower, (y0 / diagonal[0], y1 / diagonal[1], y2 / diagonal[2]))


@device
def factorise(a: Vector, b: Vector, c: Vector, d: Vector, strength: float) -> Vector:
    """As `factorise_three`, for four equations: their factors, L's last row, and D's last."""
    lower, diagonal = factorise_three(a, b, c, strength)
    e0, e1, e2 = _forward(lower, d)
    l30, l31, l32 = e0 / diagonal[0], e1 / diagonal[1], e2 / diagonal[2]
    return (lower, diagonal), (l30, l31, l32), d[3] + strength - l30 * e0 - l31 * e1 - l32 * e2


@device
def solve_ldlt(factors: Vector, right: Vector) -> Vector:
    (lower, (d0, d1, d2)), (l30, l31, l32), d3 = factors
    y0, y1, y2 = _forward(lower, right)
    x3 = (right[3] - l30 * y0 - l31 * y1 - l32 * y2) / d3
    x0, x1, x2 = _backward(lower, (y0 / d0 - l30 * x3, y1 / d1 - l31 * x3, y2 / d2 - l32 * x3))
    return x0, x1, x2, x3


@device
def _forward(lower: Vector, b: Vector) -> Vector:
    """Solve L y = b, for the first three."""
    l10, l20, l21 = lower
    y1 = b[1] - l10 * b[0]
    return b[0], y1, b[2] - l20 * b[0] - l21 * y1


@device
def _backward(lower: Vector, z: Vector) -> Vector:
    """Solve Lᵀ x = z."""
    l10, l20, l21 = lower
    x1 = z[1] - l21 * z[2]
    return z[0] - l10 * x1 - l20 * z[2], x1, z[2]
