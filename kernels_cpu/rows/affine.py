"""Applying the affine maps of a bilateral grid, for guided upsampling and for training.

The lanes hold pixels that lie between the same two nodes. A vector visits the bins that its pixels
span, and each pixel weighs a bin by its distance. A coefficient is then one broadcast load.
"""

from kernels_cpu.jit.compiling import inline
from kernels_cpu.rows.common import Triple
from kernels_cpu.simd import LANES, Floats, Vector, absolute, load, maximum, store, uniform


@inline
def blend_rows(first: Floats, second: Floats, fraction: float, out: Floats, count: int) -> None:
    """The row that lies `fraction` of the way from the first to the second."""
    weight = uniform(fraction)
    for i in range(0, count, 2 * LANES):
        for j in (i, i + LANES):
            store(out + j, load(first + j) * (1 - weight) + load(second + j) * weight)


@inline
def bin_weight(above: Vector) -> Vector:
    """The weight of a bin for pixels that lie this far above it. NaN stays NaN."""
    return maximum(0, 1 - absolute(above))


@inline
def add_bin(
    totals: Triple,
    maps: tuple[Floats, Floats],
    pixels: Triple,
    x_fraction: Vector,
    above: Vector,
    colours: int,
    outputs: int,
) -> Triple:
    """Add what one bin of the left and right nodes gives. Colours and outputs are 1 or 3."""
    weight = bin_weight(above)
    right_weight = weight * x_fraction
    weights, terms = (weight - right_weight, right_weight), colours + 1
    first, second, third = totals
    first = _add_output(first, maps, 0, weights, pixels, colours)
    if outputs == 3:
        second = _add_output(second, maps, terms, weights, pixels, colours)
        third = _add_output(third, maps, 2 * terms, weights, pixels, colours)
    return first, second, third


@inline
def _add_output(
    total: Vector,
    maps: tuple[Floats, Floats],
    start: int,
    weights: tuple[Vector, Vector],
    pixels: Triple,
    colours: int,
) -> Vector:
    total += _affine(maps[0] + start, pixels, colours) * weights[0]
    return total + _affine(maps[1] + start, pixels, colours) * weights[1]


@inline
def _affine(coefficients: Floats, pixels: Triple, colours: int) -> Vector:
    result = pixels[0] * coefficients[0] + coefficients[colours]
    if colours == 3:
        result = pixels[2] * coefficients[2] + (pixels[1] * coefficients[1] + result)
    return result
