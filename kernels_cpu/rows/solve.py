"""The 4×4 systems of guided upsampling, solved by LDLᵀ with one system in each lane.

A system is laid out as `layout.py` says: columns of four float64, first the Gram matrix and
then one right-hand side for each output.
"""

from typing import NamedTuple

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.simd import LANES, Doubles, Ints, Vector, columns, gather, maximum, store

SIZE = 4


class Factors(NamedTuple):
    """L below its unit diagonal, and the reciprocals of D."""

    l10: Vector
    l20: Vector
    l30: Vector
    l21: Vector
    l31: Vector
    l32: Vector
    inverse0: Vector
    inverse1: Vector
    inverse2: Vector
    inverse3: Vector


@routine
def solve(
    moments: Doubles, offsets: Ints, outputs: int, fallback: Doubles, strength: float, out: Doubles
) -> None:
    """Solve the systems at `offsets`, pulled towards `fallback` (outputs × 4) by `strength`.

    `out` gets a vector for each output and coefficient.
    """
    factors = _factorise(moments, offsets, strength)
    for output in range(outputs):
        b0, b1, b2, b3 = columns(gather(moments + (SIZE + output) * SIZE, offsets, SIZE))
        prior = fallback + output * SIZE
        b0, b1 = b0 + strength * prior[0], b1 + strength * prior[1]
        b2, b3 = b2 + strength * prior[2], b3 + strength * prior[3]
        solution = _substitute(factors, b0, b1, b2, b3)
        for term in range(SIZE):
            store(out + (output * SIZE + term) * LANES, solution[term])


@inline
def _factorise(moments: Doubles, offsets: Ints, strength: float) -> Factors:
    a00, a10, a20, a30 = columns(gather(moments, offsets, SIZE))
    _, a11, a21, a31 = columns(gather(moments + SIZE, offsets, SIZE))
    _, _, a22, a32 = columns(gather(moments + 2 * SIZE, offsets, SIZE))
    _, _, _, a33 = columns(gather(moments + 3 * SIZE, offsets, SIZE))
    # Elimination cannot make the diagonal of a Gram matrix negative, but rounding can. The maxima
    # undo that, so each pivot is at least `strength`.
    inverse0 = 1 / (a00 + strength)
    l10, l20, l30 = a10 * inverse0, a20 * inverse0, a30 * inverse0
    a21, a31 = a21 - l20 * a10, a31 - l30 * a10
    inverse1 = 1 / (maximum(a11 - l10 * a10, 0) + strength)
    l21, l31 = a21 * inverse1, a31 * inverse1
    a32 = a32 - l30 * a20 - l31 * a21
    inverse2 = 1 / (maximum(a22 - l20 * a20 - l21 * a21, 0) + strength)
    l32 = a32 * inverse2
    inverse3 = 1 / (maximum(a33 - l30 * a30 - l31 * a31 - l32 * a32, 0) + strength)
    return Factors(
        l10=l10,
        l20=l20,
        l30=l30,
        l21=l21,
        l31=l31,
        l32=l32,
        inverse0=inverse0,
        inverse1=inverse1,
        inverse2=inverse2,
        inverse3=inverse3,
    )


@inline
def _substitute(f: Factors, b0: Vector, b1: Vector, b2: Vector, b3: Vector) -> tuple[Vector, ...]:
    y1 = b1 - f.l10 * b0
    y2 = b2 - f.l20 * b0 - f.l21 * y1
    y3 = b3 - f.l30 * b0 - f.l31 * y1 - f.l32 * y2
    x3 = y3 * f.inverse3
    x2 = y2 * f.inverse2 - f.l32 * x3
    x1 = y1 * f.inverse1 - f.l21 * x2 - f.l31 * x3
    x0 = b0 * f.inverse0 - f.l10 * x1 - f.l20 * x2 - f.l30 * x3
    return x0, x1, x2, x3
