"""The tridiagonal systems of many lines at once, with a line in each lane.

The elimination is arranged so that it never subtracts, and so that each step only moves a pixel's
value some *share* of the way to its neighbour's: to the one before on the way forward, and to the
one after on the way back. All channels use the same shares. With weights, the values are weighted
means and never products, and the shares come from solving the same system for the weights.
Such a share can be all but 1, and a light pixel's large value would then round its neighbour's
away. So the step is taken from the heavier of the two, and a negative share leads back from the
neighbour.
"""

from typing import NamedTuple

from numba import float32

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.global_smooth.layout import Job, Scratch
from kernels_cpu.operators.global_smooth.weights import add, load_weight, scaled, store_weight
from kernels_cpu.runtime.records import address_of
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    flush_subnormals,
    load,
    prefetch,
    restore_subnormals,
    store,
    uniform,
    where_less,
)
from refimpl.global_smooth import WEAKENING

_AHEAD = 16  # Steps along the lines by which memory is prefetched.


class Lines(NamedTuple):
    """Lines that lie side by side in memory. Distances are in floats."""

    values: Floats  # A plane for each channel, and then two for the weights if there are any.
    links: Floats  # From each pixel to the next. The last are 0.
    breadth: int  # How many there are: whole vectors.
    length: int
    step: int  # From one pixel of a line to the next, in both values and links.
    plane: int


@routine
def solve(job: Job, scratch: Scratch, lines: Lines, turn: int) -> None:
    """Solve in place. Each branch compiles to loops of its own, with its constants built in."""
    mode = flush_subnormals()  # Values fade into them wherever an image is 0.
    strength, channels = float32(1 / WEAKENING**turn), job.image.channels
    if job.weighted:
        _eliminate(scratch, lines, strength, channels, True)
        _substitute(scratch, lines, channels, True)
    elif channels == 1:
        _eliminate(scratch, lines, strength, 1, False)
        _substitute(scratch, lines, 1, False)
    else:
        _eliminate(scratch, lines, strength, channels, False)
        _substitute(scratch, lines, channels, False)
    restore_subnormals(mode)


@inline
def _eliminate(
    scratch: Scratch, lines: Lines, strength: float, channels: int, weighted: bool
) -> None:
    """A pivot is 1, plus the link to the next pixel, plus what is carried from those before."""
    weights, plane = lines.values + channels * lines.plane, lines.plane
    for x in range(0, lines.breadth, LANES):
        store(scratch.carried + x, uniform(0))
    for i in range(lines.length):
        back = -lines.step if i else 0  # The first pixel stands in for the one that it lacks.
        for x in range(0, lines.breadth, LANES):
            at = i * lines.step + x
            _fetch(lines.links + at, back)
            link, inherited = load(lines.links + at) * strength, load(scratch.carried + x)
            mass = 1 + inherited
            if weighted:
                _fetch(weights + at, back)
                _fetch(weights + at + plane, back)
                inverse = 1 / (mass + link)
                ratio = link * inverse
                before = load(lines.links + at + back) * (strength if i else 0)
                passed = scaled(load_weight(weights + at + back, plane), before)
                weight, share = add(load_weight(weights + at, plane), passed)
                store_weight(weights + at, plane, scaled(weight, inverse))
            else:
                ratio, share = link / (mass + link), inherited / mass
            store(scratch.carried + x, ratio * mass)
            store(scratch.ratios + i * lines.breadth + x, ratio)
            _mix(lines.values + at, back, share, channels, plane, weighted)


@inline
def _substitute(scratch: Scratch, lines: Lines, channels: int, weighted: bool) -> None:
    weights, plane = lines.values + channels * lines.plane, lines.plane
    for i in range(lines.length - 2, -1, -1):
        for x in range(0, lines.breadth, LANES):
            at, share = i * lines.step + x, load(scratch.ratios + i * lines.breadth + x)
            if weighted:
                passed = scaled(load_weight(weights + at + lines.step, plane), share)
                weight, share = add(load_weight(weights + at, plane), passed)
                store_weight(weights + at, plane, weight)
            _mix(lines.values + at, lines.step, share, channels, plane, weighted)


@inline
def _mix(
    values: Floats, neighbour: int, share: Vector, channels: int, plane: int, weighted: bool
) -> None:
    for channel in range(channels):
        place = values + channel * plane
        _fetch(place, neighbour)
        own, other = load(place), load(place + neighbour)
        start = where_less(share, 0, other, own) if weighted else own
        store(place, start + (other - own) * share)


@inline
def _fetch(place: Floats, neighbour: int) -> None:
    """The hardware does not foresee steps as long as a row. They lead away from the neighbour."""
    prefetch(address_of(place + _AHEAD * -neighbour))
