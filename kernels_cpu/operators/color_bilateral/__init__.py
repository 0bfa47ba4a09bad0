"""The colour bilateral filter, streamed through a ring of the rows that a pixel reaches.

Threads take bands of rows, in strips. For the exact filter the ring holds rows of pixels. For the
constant-time form it holds five rows of cells, each as a list of its bins.

    layout.py    the records, and the reading of a row
    splat.py     a row of cells into bins
    pairs.py     the inner loop for small discs, where two pixels share each weight
    average.py   the inner loop for everything else

In both inner loops the lanes hold pixels, and two constants say what is compiled. `colours` is the
number of the guide's channels, or 0 for a loop over any number. `group` is how many channels are
summed together.
"""

import math
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba import int64

from kernels_cpu.jit import forks
from kernels_cpu.jit.compiling import compile_callback, routine
from kernels_cpu.operators.color_bilateral import average as general
from kernels_cpu.operators.color_bilateral import pairs
from kernels_cpu.operators.color_bilateral.layout import (
    BIN_EXTRAS,
    COLOUR,
    LARGEST_GROUP,
    NOTHING,
    Job,
    Scratch,
    pixel_row,
    read_samples,
)
from kernels_cpu.operators.color_bilateral.splat import (
    CUT_PLANES,
    QUAD,
    Cells,
    splatter,
    sums_per_bin,
)
from kernels_cpu.rows.pixels import Shape, address, read_row, reading, write_row, writing
from kernels_cpu.runtime.plans import Plan, padded
from kernels_cpu.runtime.records import call as call_address
from kernels_cpu.runtime.records import compile_time, compiled_type, reference
from kernels_cpu.runtime.tiles import Stage, Tile, round_up, strip_width
from kernels_cpu.simd import LANES, Floats
from refimpl.backend import Call
from refimpl.color_bilateral import MOST_BINS, REACH, ColorBilateral

_ACROSS = 2 * REACH + 1
_RING_FLOATS = 2**16  # A ring of pixels this large leaves room in a second-level cache of 512 KB.
_NARROWEST_STRIP, _WIDEST_STRIP = 128, 1024
_STRIP_CELLS = 64  # The four cells at a strip's sides are splatted again by its neighbours.
_BAND_REACHES = 4
_NEIGHBOURS_PER_PIXEL_OF_WORK, _USUAL_BINS = 8, 100  # These say how soon threads pay.
# The (colours, channels) that get inner loops of their own. Rare calls share one, to compile fewer.
_USUAL_CHANNELS = ((1, 1), (3, 1), (3, 3), (4, 4))


class _Ring(NamedTuple):
    """The sizes in which the exact filter and the constant-time form differ. See `Scratch`."""

    strip: int
    pitch: int
    rows: int
    row_pitch: int
    listed: int
    influences: int
    neighbours: int  # How many a pixel usually has.
    band: int  # Rows. At a band's edges, bins and pairs are found twice.
    margin: int = 0
    across: int = 0


def run(settings: ColorBilateral, call: Call[np.ndarray]) -> int:
    image = reading(call.image)
    guide = reading(call.companion) if call.companion else image
    weights = reading(call.weights) if call.weights else image
    out = writing(call.out)
    inputs = (guide.channels, call.companion is not None, call.weights is not None)
    plan, make_job = _plan(settings, call.image.array.shape, *inputs)
    profile = 0 if call.table is None else address(call.table)
    return plan.run(make_job(image=image, guide=guide, weights=weights, out=out, profile=profile))


@lru_cache(maxsize=64)
def _plan(
    settings: ColorBilateral, shape: Shape, colours: int, guided: bool, weighted: bool
) -> tuple[Plan, partial[Job]]:
    images, height, width, channels = shape
    cell, radius = settings.cell, settings.radius
    values = COLOUR + colours * guided
    terms = values + channels
    in_pairs = not (cell or weighted) and radius <= pairs.LARGEST_RADIUS
    if cell:
        ring = _ring_of_cells(cell, width, terms)
    else:
        ring = _ring_of_pixels(radius, height, width, terms, in_pairs)
    scratch = _scratch(settings, ring, channels, colours, terms, in_pairs)
    work = 1 + ring.neighbours // _NEIGHBOURS_PER_PIXEL_OF_WORK
    stage = Stage(height, width, ring.strip, band=ring.band, pixels_per_item=work)
    spatial_falloff, colour_falloff = settings.falloffs(colours)
    make_job = partial(
        Job,
        averager=_averager(colours, channels, in_pairs, by_bins=cell > 0),
        splatter=splatter() if cell else 0,
        guided=guided,
        weighted=weighted,
        spatial_falloff=spatial_falloff,
        colour_falloff=colour_falloff,
        bins_per_unit=1 / (colours * settings.sigma_color),
        radius=radius,
        cell=cell,
        values=values,
        terms=terms,
        margin=ring.margin,
        pitch=ring.pitch,
        ring_rows=ring.rows,
        ring_pitch=ring.row_pitch,
        running_pitch=_running_planes(channels) * ring.pitch,
        starts_pitch=ring.across + 1,
    )
    return Plan(_filter_tile, (), images, scratch, stage, on_unit_scale=True), make_job


def _ring_of_pixels(radius: int, height: int, width: int, terms: int, in_pairs: bool) -> _Ring:
    side = 2 * radius + 1
    rows, listed = min(side, height), min(side, 2 * height - 1) * min(side, 2 * width - 1)
    weight_rows = pairs.count_weight_rows(radius) if in_pairs else 0
    fitting = _RING_FLOATS // (rows * terms + weight_rows)
    strip = strip_width(width, min(max(fitting, _NARROWEST_STRIP), _WIDEST_STRIP))
    margin = round_up(min(radius, width - 1), LANES)
    pitch = padded(strip + 2 * margin + (pairs.VECTORS_AT_ONCE - 2) * LANES)
    return _Ring(
        strip=strip,
        pitch=pitch,
        rows=rows,
        row_pitch=terms * pitch,
        listed=listed,
        influences=weight_rows * pitch if in_pairs else (listed + 1) * LANES,
        neighbours=rows * min(side, width),
        band=_BAND_REACHES * (max(radius, 1) if in_pairs else 1),  # Else rows are only read twice.
        margin=margin,
    )


def _ring_of_cells(cell: int, width: int, terms: int) -> _Ring:
    strip = strip_width(width, _STRIP_CELLS * cell)
    across = min(strip // cell + 2 + 2 * REACH, -(-width // cell))
    return _Ring(
        strip=strip,
        pitch=padded(min(across * cell, width)),
        rows=_ACROSS,
        row_pitch=across * MOST_BINS * (terms + BIN_EXTRAS) + LANES,
        listed=_ACROSS * across * MOST_BINS,
        influences=(_ACROSS * (_ACROSS + LANES // cell + 1) * MOST_BINS + 1) * LANES,
        neighbours=_USUAL_BINS,
        band=_BAND_REACHES * REACH * cell,
        across=across,
    )


def _scratch(
    settings: ColorBilateral, ring: _Ring, channels: int, colours: int, terms: int, in_pairs: bool
) -> Scratch:
    cell, pitch, listed = settings.cell, ring.pitch, ring.listed
    bins_pitch = pitch if cell else 0  # The exact filter needs none of the planes for bins.
    return Scratch(
        ring=ring.rows * ring.row_pitch + LARGEST_GROUP * pitch,
        weights=pitch,
        result=(channels + LARGEST_GROUP) * pitch,
        chords=settings.radius + 1,
        places=0 if cell else listed,
        nearness=listed,
        influences=ring.influences,
        weight_places=listed if in_pairs else 0,
        running=(settings.radius + 1) * _running_planes(channels) * pitch if in_pairs else 0,
        profile=_ACROSS * cell + 2 * LANES,
        bins=(listed + 1) * (terms + BIN_EXTRAS) + LANES if cell else 0,
        column_starts=ring.across + 1,
        firsts=bins_pitch // LANES,
        stops=bins_pitch // LANES,
        row=(terms + LARGEST_GROUP) * bins_pitch,
        starts=_ACROSS * (ring.across + 1),
        axes=(1 + colours) * bins_pitch,
        lowest=(1 + colours) * bins_pitch,
        highest=(1 + colours) * bins_pitch,
        cuts=CUT_PLANES * bins_pitch,
        chosen=bins_pitch,
        addends=QUAD * bins_pitch,
        sums=ring.across * MOST_BINS * sums_per_bin.py_func(terms),
    )


def _running_planes(channels: int) -> int:
    return -(-channels // LARGEST_GROUP) * (1 + LARGEST_GROUP)


def _averager(colours: int, channels: int, in_pairs: bool, by_bins: bool) -> int:
    """The address of the inner loop that suits a call."""
    counts = (colours, channels) if (colours, channels) in _USUAL_CHANNELS else (0, LARGEST_GROUP)
    return _compiled(pairs, *counts) if in_pairs else _compiled(general, *counts, int(by_bins))


@cache
def _compiled(loop: Any, *constants: int) -> int:
    """The address of a module's `average_row`, so that the rest is compiled only once."""
    average_row = loop.average_row

    def average(job: Job, scratch: Scratch, tile: Tile, y: int, row: Floats) -> int:
        average_row(job, scratch, tile, y, row, *known_constants())
        return 0

    with forks.preparing:
        known_constants = compile_time(constants)
        records = reference(Job), reference(Scratch), compiled_type(Tile)
        signature = int64(*records, int64, compiled_type(Floats))
        return compile_callback(average, signature, average_row, *constants)


@routine
def _filter_tile(job: Job, scratch: Scratch, tile: Tile) -> int:
    count, cell = tile.right - tile.left, max(job.cell, 1)
    reach, last_row = REACH if job.cell else job.radius, (job.image.height - 1) // cell
    _prepare_tables(job, scratch)
    faults, next_row = 0, max(tile.top // cell - reach, 0)
    for y in range(tile.top, tile.bottom):
        while next_row <= min(y // cell + reach, last_row):
            faults |= _fill_ring(job, scratch, tile, next_row)
            next_row += 1
        row = scratch.row
        if job.cell:
            faults |= read_samples(job, scratch, tile.image, y, tile.left, count, row)
        else:
            row = scratch.ring + pixel_row(job, y)
        if job.weighted:  # A hole that nothing reaches keeps this.
            read_row(job.image, tile.image, y, tile.left, count, scratch.result, job.pitch)
        call_address(job.averager, (job, scratch, tile, y, row))
        write_row(job.out, tile.image, y, tile.left, count, scratch.result, job.pitch)
    return faults


@routine
def _prepare_tables(job: Job, scratch: Scratch) -> None:
    for dy in range(min(job.radius + 1, job.image.height)):
        scratch.chords[dy] = min(int(math.sqrt(job.radius**2 - dy**2)), job.image.width - 1)
    for i in range(_ACROSS * job.cell + 2 * LANES if job.cell else 0):
        inside = LANES <= i < LANES + _ACROSS * job.cell
        scratch.profile[i] = job.profile[i - LANES] if inside else NOTHING


@routine
def _fill_ring(job: Job, scratch: Scratch, tile: Tile, row: int) -> int:
    """Bring in a row of pixels, or of cells."""
    slot, cell = row % job.ring_rows, job.cell
    if not cell:
        left, count = tile.left - job.margin, tile.right - tile.left + 2 * job.margin
        samples = scratch.ring + slot * job.ring_pitch
        return read_samples(job, scratch, tile.image, row, left, count, samples)
    left = max(tile.left // cell - REACH, 0) * cell
    right = min(((tile.right - 1) // cell + REACH + 1) * cell, job.image.width)
    bottom = min((row + 1) * cell, job.image.height)
    cells = Cells(image=tile.image, top=row * cell, bottom=bottom, left=left, columns=right - left)
    return call_address(job.splatter, (job, scratch, cells, slot))
