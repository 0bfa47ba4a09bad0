"""Symmetric positive definite systems of four equations, solved in one thread's registers."""

from kernels_cuda.jit.language import Vector, device


@device
def factorise(a: Vector, b: Vector, c: Vector, d: Vector, strength: float) -> Vector:
    """L D Lᵀ of the matrix with these rows and `strength` on its diagonal: L by rows, and D."""
    d0 = a[0] + strength
    l10, l20, l30 = b[0] / d0, c[0] / d0, d[0] / d0
    d1 = b[1] + strength - l10 * b[0]
    c1, e1 = c[1] - l20 * b[0], d[1] - l30 * b[0]
    l21, l31 = c1 / d1, e1 / d1
    d2 = c[2] + strength - l20 * c[0] - l21 * c1
    e2 = d[2] - l30 * c[0] - l31 * c1
    l32 = e2 / d2
    d3 = d[3] + strength - l30 * d[0] - l31 * e1 - l32 * e2
    return (l10, l20, l21, l30, l31, l32), (d0, d1, d2, d3)


@device
def solve_ldlt(factors: Vector, right: Vector) -> Vector:
    (l10, l20, l21, l30, l31, l32), diagonal = factors
    y0 = right[0]
    y1 = right[1] - l10 * y0
    y2 = right[2] - l20 * y0 - l21 * y1
    x3 = (right[3] - l30 * y0 - l31 * y1 - l32 * y2) / diagonal[3]
    x2 = y2 / diagonal[2] - l32 * x3
    x1 = y1 / diagonal[1] - l21 * x2 - l31 * x3
    return y0 / diagonal[0] - l10 * x1 - l20 * x2 - l30 * x3, x1, x2, x3
