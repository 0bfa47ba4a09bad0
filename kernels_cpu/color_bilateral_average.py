"""The colour bilateral filter's inner loop: a vector of pixels weighs its neighbours one by one.

For the exact filter a neighbour is another vector of pixels, at some offset. For the constant-time
form it is one bin, the same in every lane. The sums stay in registers, for up to four channels at
a time. They are sums of differences from the pixel's own value, so a flat area stays exactly flat.

Three constants say what is compiled. `colours` is the number of the guide's channels, or 0 for a
loop over any number. `group` is how many channels are summed together. A `plain` call has no
guide and no weights, so its values are its colours, and each pixel's own weight is 1.
"""

from functools import cache
from typing import NamedTuple

from numba import float32, int32, int64

from kernels_cpu import forks
from kernels_cpu.color_bilateral_layout import (
    BIN_EXTRAS,
    COLOUR,
    NOTHING,
    ORIGIN,
    VARIANCE,
    Job,
    Scratch,
    as_integers,
)
from kernels_cpu.compiling import compile_callback, inline
from kernels_cpu.powers import quick_exp2
from kernels_cpu.prefetching import fetch, upcoming
from kernels_cpu.records import compile_time, compiled_type
from kernels_cpu.simd import (
    LANES,
    Floats,
    Vector,
    absolute,
    bitcast,
    broadcast,
    largest,
    load,
    maximum,
    store,
    where_equal,
    where_less,
)
from kernels_cpu.tiles import Tile
from refimpl.color_bilateral import REACH

LARGEST_GROUP = 4
_SAFE_EXPONENT = 32  # While the largest weight is within 2 to this power of 1, the sums are sound.


class _Centre(NamedTuple):
    """A vector of pixels that are being averaged."""

    sample: Floats
    pitch: int
    colours: int
    values: int  # Where in a sample the channels start that are being summed.
    group: int
    falloff: Vector
    shift: Vector  # What is taken off every exponent.


class _Sums(NamedTuple):
    weight: Vector
    peak: Vector  # The largest exponent.
    differences: tuple[Vector, Vector, Vector, Vector]


class _Rows(NamedTuple):
    """The rows of the ring that a row of pixels reaches: rows of pixels, or of cells."""

    y: int
    first: int
    stop: int
    slot: int  # Where in the ring the first is.


@cache
def averager(*constants: int) -> int:
    """The address of `_average_row` for these constants, so that the rest is compiled only once."""

    def average(job: Job, scratch: Scratch, tile: Tile, y: int, row: Floats) -> int:
        _average_row(job, scratch, tile, y, row, *known_constants())
        return 0

    with forks.preparing:
        known_constants = compile_time(constants)
        signature = int64(*map(compiled_type, (Job, Scratch, Tile, int, Floats)))
        return compile_callback(average, signature, *constants)


@inline
def _average_row(
    job: Job,
    scratch: Scratch,
    tile: Tile,
    y: int,
    row: Floats,
    colours: int,
    group: int,
    plain: int,
) -> None:
    """Fill `scratch.result`, except where a pixel has no neighbour of any weight."""
    cell, pitch, zeros = max(job.cell, 1), job.pitch, broadcast(0, float32, LANES)
    reach = REACH if job.cell else job.radius
    first = max(y // cell - reach, 0)
    stop = min(y // cell + reach, (job.image.height - 1) // cell) + 1
    rows = _Rows(y=y, first=first, stop=stop, slot=first % job.ring_rows)
    next_row = upcoming(job.image, tile.image, y + job.radius + 1, tile.left)
    out_row = upcoming(job.out, tile.image, y, tile.left)
    for x in range(0, tile.right - tile.left, LANES):
        fetch(next_row, x, group)
        fetch(out_row, x, group)
        falloff, shift = zeros + job.colour_falloff, zeros
        if not (plain or job.guided):  # A hole has no colour, so it takes any neighbour.
            falloff = where_equal(load(row + x), NOTHING, 0, falloff)
        channel, may_shift = 0, not plain
        while channel < job.image.channels:
            centre = _Centre(
                sample=row + x,
                pitch=pitch,
                colours=job.guide.channels,
                values=COLOUR if plain else job.values + channel,
                group=group,
                falloff=falloff,
                shift=shift,
            )
            own = zeros if plain else load(row + x)
            sums = _Sums(quick_exp2(own - shift), own, (zeros, zeros, zeros, zeros))
            if job.cell:
                sums = _add_bins(job, scratch, tile, rows, tile.left + x, centre, sums, colours)
            else:
                sums = _add_disc(job, scratch, rows, job.margin + x, centre, sums, colours)
            if may_shift:
                # A hole that is unlike all its neighbours gives them weights too small for
                # float32. Only their ratios matter, so such pixels are done again, scaled up.
                shift, may_shift = _shift_for(sums.peak), False
                if largest(bitcast(absolute(shift), int32)):
                    continue
            _store_means(scratch.result + channel * pitch + x, centre, sums, plain)
            channel += group


@inline
def _shift_for(peak: Vector) -> Vector:
    return where_less(absolute(peak), _SAFE_EXPONENT, 0, where_equal(peak, NOTHING, 0, peak))


@inline
def _store_means(result: Floats, centre: _Centre, sums: _Sums, plain: int) -> None:
    inverse = 1 / sums.weight
    for c in range(centre.group):
        place = result + c * centre.pitch
        own = load(centre.sample + (centre.values + c) * centre.pitch)
        mean = own + sums.differences[c] * inverse
        store(place, mean if plain else where_equal(sums.weight, 0, load(place), mean))


@inline
def _add_disc(
    job: Job, scratch: Scratch, rows: _Rows, x: int, centre: _Centre, sums: _Sums, colours: int
) -> _Sums:
    slot, no_variance = rows.slot, float32(-0.0)  # Adding minus zero compiles to nothing.
    for dy in range(rows.first - rows.y, rows.stop - rows.y):
        middle, chord = scratch.ring + slot * job.ring_pitch + x, scratch.chords[abs(dy)]
        across, down = scratch.profile + job.radius, scratch.profile[job.radius + dy]
        for dx in range(-chord, chord + 1):
            if dx | dy:
                exponent = load(middle + dx) + across[dx] + down
                sums = _add(sums, centre, middle + dx, exponent, no_variance, False, colours)
        slot = slot + 1 if slot + 1 < job.ring_rows else 0
    return sums


@inline
def _add_bins(
    job: Job,
    scratch: Scratch,
    tile: Tile,
    rows: _Rows,
    x: int,
    centre: _Centre,
    sums: _Sums,
    colours: int,
) -> _Sums:
    """All lanes visit the cells that any of them reaches. The profile gives the others nothing."""
    cell, slot = job.cell, rows.slot
    leftmost = max(tile.left // cell - REACH, 0)  # The first cell of the ring's rows.
    first = max(x // cell - REACH, 0)
    last = min((min(x + LANES, tile.right) - 1) // cell + REACH, (job.image.width - 1) // cell)
    across = scratch.profile + (LANES + x - leftmost * cell)
    for row in range(rows.first, rows.stop):
        bins = scratch.ring + slot * job.ring_pitch
        starts = scratch.starts + (slot * job.starts_pitch - leftmost)
        down = job.profile[rows.y - (row - REACH) * cell]
        start, stop = starts[first], starts[last + 1]
        while start < stop:
            sample = bins + start
            origin = as_integers(sample)[job.terms + ORIGIN]
            exponent = load(across + -origin) + sample[0] + down
            sums = _add(sums, centre, sample, exponent, sample[job.terms + VARIANCE], True, colours)
            start += job.terms + BIN_EXTRAS
        slot = slot + 1 if slot + 1 < job.ring_rows else 0
    return sums


@inline
def _add(
    sums: _Sums,
    centre: _Centre,
    sample: Floats,
    exponent: Vector,
    variance: float,
    is_bin: bool,
    colours: int,
) -> _Sums:
    """Add one neighbour, whose exponent still lacks the part for its colour."""
    distance = broadcast(variance, float32, LANES)
    for c in range(colours if colours else centre.colours):
        difference = _difference(centre, sample, COLOUR + c, is_bin)
        distance += difference * difference
    exponent -= distance * centre.falloff
    weight = quick_exp2(exponent - centre.shift)
    # Four channels are named, and the compiler drops those that a smaller group leaves unused.
    values, (first, second, third, fourth) = centre.values, sums.differences
    differences = (
        first + weight * _difference(centre, sample, values, is_bin),
        second + weight * _difference(centre, sample, values + 1, is_bin),
        third + weight * _difference(centre, sample, values + 2, is_bin),
        fourth + weight * _difference(centre, sample, values + 3, is_bin),
    )
    return _Sums(sums.weight + weight, maximum(exponent, sums.peak), differences)


@inline
def _difference(centre: _Centre, sample: Floats, term: int, is_bin: bool) -> Vector:
    own = load(centre.sample + term * centre.pitch)
    return sample[term] - own if is_bin else load(sample + term * centre.pitch) - own
