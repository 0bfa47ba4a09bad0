"""Small symmetric positive definite systems, solved by LDLᵀ with one system in each lane.

`factorise` and `substitute` take three equations, as the guided filter has. `solve` adds a fourth,
for guided upsampling.
"""

from typing import NamedTuple

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.rows.common import Triple
from kernels_cpu.simd import LANES, Doubles, Ints, Vector, columns, gather, maximum, store

SIZE = 4


class Factors(NamedTuple):
    """L below its unit diagonal, and the reciprocals of D."""

    l10: Vector
    l20: Vector
    l21: Vector
    inverse0: Vector
    inverse1: Vector
    inverse2: Vector


@inline
def inverse_pivot(diagonal: Vector, strength: float) -> Vector:
    """Elimination cannot make the diagonal of a Gram matrix negative, but rounding can."""
    return 1 / (maximum(diagonal, 0) + strength)


@inline
def factorise(diagonal: Triple, below: Triple, strength: float) -> Factors:
    """The matrix has this diagonal plus `strength`, and below it these elements, row by row."""
    (a00, a11, a22), (a10, a20, a21) = diagonal, below
    inverse0 = inverse_pivot(a00, strength)
    l10, l20 = a10 * inverse0, a20 * inverse0
    a21 = a21 - l20 * a10
    inverse1 = inverse_pivot(a11 - l10 * a10, strength)
    l21 = a21 * inverse1
    inverse2 = inverse_pivot(a22 - l20 * a20 - l21 * a21, strength)
    return Factors(
        l10=l10, l20=l20, l21=l21, inverse0=inverse0, inverse1=inverse1, inverse2=inverse2
    )


@inline
def substitute(f: Factors, right: Triple) -> Triple:
    """The solution for one right-hand side."""
    y0, y1, y2 = _forward(f, right)
    return _backward(f, (y0 * f.inverse0, y1 * f.inverse1, y2 * f.inverse2))


@inline
def _forward(f: Factors, b: Triple) -> Triple:
    """Solve L y = b."""
    y1 = b[1] - f.l10 * b[0]
    return b[0], y1, b[2] - f.l20 * b[0] - f.l21 * y1


@inline
def _backward(f: Factors, z: Triple) -> Triple:
    """Solve Lᵀ x = z."""
    x1 = z[1] - f.l21 * z[2]
    return z[0] - f.l10 * x1 - f.l20 * z[2], x1, z[2]


@routine
def solve(
    moments: Doubles, offsets: Ints, outputs: int, fallback: Doubles, strength: float, out: Doubles
) -> None:
    """Solve the 4×4 systems at `offsets`, pulled towards `fallback` (outputs × 4) by `strength`.

    A system is columns of four float64: the Gram matrix, and then a right-hand side for each
    output. `out` gets a vector for each output and coefficient.
    """
    a00, a10, a20, a30 = columns(gather(moments, offsets, SIZE))
    _, a11, a21, a31 = columns(gather(moments + SIZE, offsets, SIZE))
    _, _, a22, a32 = columns(gather(moments + 2 * SIZE, offsets, SIZE))
    _, _, _, a33 = columns(gather(moments + 3 * SIZE, offsets, SIZE))
    f = factorise((a00, a11, a22), (a10, a20, a21), strength)
    # The last row of L follows from the factors of the first three equations.
    a30, a31, a32 = _forward(f, (a30, a31, a32))
    l30, l31, l32 = a30 * f.inverse0, a31 * f.inverse1, a32 * f.inverse2
    inverse3 = inverse_pivot(a33 - l30 * a30 - l31 * a31 - l32 * a32, strength)
    for output in range(outputs):
        b0, b1, b2, b3 = columns(gather(moments + (SIZE + output) * SIZE, offsets, SIZE))
        prior = fallback + output * SIZE
        b0, b1 = b0 + strength * prior[0], b1 + strength * prior[1]
        b2, b3 = b2 + strength * prior[2], b3 + strength * prior[3]
        y0, y1, y2 = _forward(f, (b0, b1, b2))
        x3 = (b3 - l30 * y0 - l31 * y1 - l32 * y2) * inverse3
        z = y0 * f.inverse0 - l30 * x3, y1 * f.inverse1 - l31 * x3, y2 * f.inverse2 - l32 * x3
        x0, x1, x2 = _backward(f, z)
        for term in range(SIZE):
            store(out + (output * SIZE + term) * LANES, (x0, x1, x2, x3)[term])
