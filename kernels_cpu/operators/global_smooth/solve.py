"""The tridiagonal systems of many lines at once, with a line in each lane.

The elimination is arranged so that it never subtracts, and so that each step only moves a pixel's
value some *share* of the way to its neighbour's: to the one before on the way forward, and to the
one after on the way back. All channels use the same shares. With weights, the values are weighted
means and never products, and the shares come from solving the same system for the weights.
"""

from typing import NamedTuple

from numba import float32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.global_smooth.weights import add, load_weight, scaled, store_weight
from kernels_cpu.runtime.records import address_of
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    broadcast,
    flush_subnormals,
    lerp,
    load,
    prefetch,
    restore_subnormals,
    store,
)

_AHEAD = 8  # Steps along the lines by which memory is prefetched.


class Lines(NamedTuple):
    """Lines that lie side by side in memory. Distances are in floats."""

    values: Floats  # A plane for each channel, and then two for the weights if there are any.
    links: Floats  # From each pixel to the next. The last are 0.
    count: int
    length: int
    step: int  # From one pixel of a line to the next, in both values and links.
    plane: int
    strength: float  # This turn's factor for the links.


@routine
def solve(lines: Lines, ratios: Floats, carried: Floats, channels: int, weighted: bool) -> None:
    """Solve in place. `ratios` has room for a plane of the lines, and `carried` for one step."""
    mode = flush_subnormals()  # Values fade into them wherever an image is 0.
    if weighted:
        _eliminate(lines, ratios, carried, channels, True)
        _substitute(lines, ratios, channels, True)
    elif channels == 1:
        _eliminate(lines, ratios, carried, 1, False)
        _substitute(lines, ratios, 1, False)
    else:
        _eliminate(lines, ratios, carried, channels, False)
        _substitute(lines, ratios, channels, False)
    restore_subnormals(mode)


@inline
def _eliminate(
    lines: Lines, ratios: Floats, carried: Floats, channels: int, weighted: bool
) -> None:
    """A pivot is 1, plus the link to the next pixel, plus what is carried from those before."""
    weights, plane = lines.values + channels * lines.plane, lines.plane
    for x in range(0, lines.count, LANES):
        store(carried + x, broadcast(0, float32, LANES))
    for i in range(lines.length):
        back = -lines.step if i else 0  # The first pixel stands in for the one that it lacks.
        for x in range(0, lines.count, LANES):
            at = i * lines.step + x
            prefetch(address_of(lines.links + at + _AHEAD * lines.step))
            prefetch(address_of(lines.values + at + _AHEAD * lines.step))
            link, inherited = load(lines.links + at) * lines.strength, load(carried + x)
            mass = 1 + inherited
            if weighted:
                inverse = 1 / (mass + link)
                ratio = link * inverse
                before = load(lines.links + at + back) * (lines.strength if i else 0)
                passed = scaled(load_weight(weights + at + back, plane), before)
                weight, share = add(load_weight(weights + at, plane), passed)
                store_weight(weights + at, plane, scaled(weight, inverse))
            else:
                ratio, share = link / (mass + link), inherited / mass
            store(carried + x, ratio * mass)
            store(ratios + i * lines.count + x, ratio)
            _mix(lines.values + at, back, share, channels, plane)


@inline
def _substitute(lines: Lines, ratios: Floats, channels: int, weighted: bool) -> None:
    weights, plane = lines.values + channels * lines.plane, lines.plane
    for i in range(lines.length - 2, -1, -1):
        for x in range(0, lines.count, LANES):
            at, share = i * lines.step + x, load(ratios + i * lines.count + x)
            if weighted:
                passed = scaled(load_weight(weights + at + lines.step, plane), share)
                weight, share = add(load_weight(weights + at, plane), passed)
                store_weight(weights + at, plane, weight)
            _mix(lines.values + at, lines.step, share, channels, plane)


@inline
def _mix(values: Floats, neighbour: int, share: Vector, channels: int, plane: int) -> None:
    for channel in range(channels):
        own = values + channel * plane
        store(own, lerp(load(own), load(own + neighbour), share))
