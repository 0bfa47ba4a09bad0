"""The guided filter, streamed down the image through two rings of rows.

Each row of pixels enters the totals of the moments, which give a row of fits. That enters the fits'
own totals, which give a row of the result. Both kinds of row wait in a ring until they leave their
totals again. The lanes hold pixels of a row, folded as `sums.py` explains.

Totals are rounded differently according to where they start. So an image is cut into blocks that
depend only on its size and the radius, and threads take whole blocks.
"""

from functools import lru_cache, partial

import numpy as np
from numba import float32, float64

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.guided.fit import fit_to_grey, fit_to_rgb
from kernels_cpu.operators.guided.layout import Job, Scratch
from kernels_cpu.operators.guided.sums import (
    GROUP,
    QUARTERS,
    fold,
    load_group,
    slide,
    slide_products,
    slide_rgb,
    unfold,
    window_means,
)
from kernels_cpu.rows.borders import (
    REFLECT,
    Line,
    fill_borders,
    line_of,
    list_sources,
    source_index,
)
from kernels_cpu.rows.common import clear
from kernels_cpu.rows.pixels import Shape, read_row, reading, write_row, writing
from kernels_cpu.rows.prefetching import fetch, upcoming
from kernels_cpu.runtime.plans import Plan, padded
from kernels_cpu.runtime.tiles import Stage, Tile, round_up
from kernels_cpu.simd import LANES, Doubles, Floats, convert, store
from refimpl.backend import MAX_WORKING_BYTES, Call, colours_of, require_room
from refimpl.guided import Guided

# An image's side is cut, for threads, once it is longer than the short side. A block's is at most
# the long side, to stay in cache. Blocks repeat the work on their margins, so both add some radii.
_SHORT_SIDE, _SHORT_RADII = 128, 6
_LONG_SIDE, _LONG_RADII = 480, 12
_TOTALS_PER_PIXEL_OF_WORK = 4  # So many take about two nanoseconds, with their share of the rest.


def run(settings: Guided, call: Call[np.ndarray]) -> int:
    image = reading(call.image)
    guide = reading(call.companion) if call.companion else image
    colours = colours_of(guide.channels)
    plan, make_job = _plan(settings, call.image.array.shape, colours, call.companion is not None)
    return plan.run(make_job(image, guide, writing(call.out)))


@lru_cache(maxsize=64)
def _plan(settings: Guided, shape: Shape, colours: int, guided: bool) -> tuple[Plan, partial[Job]]:
    images, height, width, channels = shape
    radius, size = settings.radius, 2 * settings.radius + 1
    down, across = _count_blocks(height, radius), _count_blocks(width, radius)
    margin = 2 * radius  # One for each of the two sums.
    length = max(round_up(-(-width // across) + 2 * margin, GROUP), QUARTERS * LANES)
    pitch = padded(length + QUARTERS * (margin + LANES))
    variables, terms, ring_rows = colours * guided + channels, colours + 1, min(size + 1, height)
    scratch = Scratch(
        row=variables * pitch,
        sources=pitch,
        pixel_ring=ring_rows * variables * pitch,
        moments=variables * terms * pitch,
        fit_ring=ring_rows * channels * terms * pitch,
        fits=channels * terms * pitch,
        zeros=channels * terms * pitch,
        result=pitch,
    )
    ring_bytes = 4 * (scratch.pixel_ring + scratch.fit_ring)
    require_room(ring_bytes, "the windows", "use a smaller radius, or fewer channels at once")
    totals = (height // down + 2 * size) * length * (variables + channels) * terms
    stage = Stage(
        rows=down * across,
        columns=1,
        strip=1,
        pixels_per_item=totals // _TOTALS_PER_PIXEL_OF_WORK,
        most_threads=MAX_WORKING_BYTES // ring_bytes,
    )
    return Plan(_filter_blocks, (colours,), images, scratch, stage), partial(
        Job,
        first_channel=colours * guided,
        variables=variables,
        radius=radius,
        size=size,
        epsilon=settings.epsilon,
        inverse_area=1 / size**2,
        blocks_down=down,
        blocks_across=across,
        margin=margin,
        quarter=length // QUARTERS,
        length=length,
        pitch=pitch,
        fit_row=scratch.fits,
        ring_rows=ring_rows,
    )


def _count_blocks(extent: int, radius: int) -> int:
    """Along one axis. It is a power of two, which the usual numbers of threads share evenly."""
    blocks = 1 if extent <= _SHORT_SIDE + _SHORT_RADII * radius else 2
    while extent > blocks * (_LONG_SIDE + _LONG_RADII * radius):
        blocks *= 2
    return blocks


@routine
def _filter_blocks(job: Job, scratch: Scratch, tile: Tile, colours: int) -> int:
    """The stage's rows are the blocks of an image."""
    faults, height, width = 0, job.image.height, job.image.width
    for number in range(tile.top, tile.bottom):
        row, column = number // job.blocks_across, number % job.blocks_across
        block = Tile(
            stage=tile.stage,
            image=tile.image,
            top=row * height // job.blocks_down,
            bottom=(row + 1) * height // job.blocks_down,
            left=column * width // job.blocks_across,
            right=(column + 1) * width // job.blocks_across,
        )
        faults |= _filter_block(job, scratch, block, colours)
    return faults


@inline
def _filter_block(job: Job, scratch: Scratch, block: Tile, colours: int) -> int:
    radius, fit_row = job.radius, job.fit_row
    line = line_of(block, 2 * job.margin + 1, job.image.width, 1, REFLECT)
    list_sources(line, scratch.sources)
    clear(scratch.moments, job.variables * (colours + 1) * job.pitch)
    clear(scratch.fits, fit_row)
    clear(scratch.zeros, fit_row)

    # Both sums start two radii early, and nothing leaves them until their windows are full.
    first_fit = max(block.top - radius, 0)
    faults, next_fit = 0, first_fit - 2 * radius
    for y in range(block.top - 2 * radius, block.bottom):
        while next_fit <= source_index(y + radius, job.image.height, REFLECT):
            faults |= _read(job, scratch, block.image, next_fit + radius, line)
            entering = _pixels_of(job, scratch, next_fit + radius)
            oldest = _pixels_of(job, scratch, next_fit - radius - 1)
            leaving = oldest if next_fit > first_fit else scratch.zeros
            _slide_moments(job, scratch.moments, entering, leaving, colours)
            if next_fit >= first_fit:
                fits = scratch.fit_ring + _slot(job, next_fit) * fit_row
                if colours == 1:
                    fit_to_grey(job, scratch.moments, fits)
                else:
                    fit_to_rgb(job, scratch.moments, fits)
            next_fit += 1
        entering = scratch.fit_ring + _slot(job, y + radius) * fit_row
        oldest = scratch.fit_ring + _slot(job, y - radius - 1) * fit_row
        leaving = oldest if y > block.top else scratch.zeros
        for start in range(0, fit_row, (colours + 1) * job.pitch):
            slide(job, scratch.fits + start, entering + start, leaving + start, colours + 1)
        if y >= block.top:
            _apply(job, scratch, block, y, colours)
    return faults


@routine
def _slot(job: Job, y: int) -> int:
    """Where both rings keep a row of the mirrored image."""
    return source_index(y, job.image.height, REFLECT) % job.ring_rows


@inline
def _pixels_of(job: Job, scratch: Scratch, y: int) -> Floats:
    return scratch.pixel_ring + _slot(job, y) * job.variables * job.pitch


@inline
def _read(job: Job, scratch: Scratch, image: int, y: int, line: Line) -> int:
    """Bring a row of the mirrored image into the ring."""
    y = source_index(y, job.image.height, REFLECT)
    inside, pitch = scratch.row + line.start, job.pitch
    left, count, faults = line.left + line.start, line.stop - line.start, 0
    if job.first_channel:
        faults = read_row(job.guide, image, y, left, count, inside, pitch)
    channels = inside + job.first_channel * pitch  # These overwrite the guide's alpha.
    faults |= read_row(job.image, image, y, left, count, channels, pitch)
    folded = _pixels_of(job, scratch, y)
    for start in range(0, job.variables * pitch, pitch):
        fill_borders(line, scratch.sources, scratch.row + start)
        fold(scratch.row + start, job.quarter, job.margin, folded + start)
    return faults


@inline
def _slide_moments(
    job: Job, moments: Doubles, entering: Floats, leaving: Floats, colours: int
) -> None:
    if colours == 1:
        slide_products(job, moments, entering, leaving, 0, 1)
    else:
        slide_rgb(job, moments, entering, leaving)
    for variable in range(colours, job.variables):
        totals = moments + variable * (colours + 1) * job.pitch
        slide_products(job, totals, entering, leaving, variable, colours)


@inline
def _apply(job: Job, scratch: Scratch, block: Tile, y: int, colours: int) -> None:
    """Write a row of the result: the mean of the fits, at each pixel's own colour."""
    guide, pitch = _pixels_of(job, scratch, y) + QUARTERS * job.margin, job.pitch
    next_guide = upcoming(job.guide, block.image, y + job.size, block.left - job.margin)
    next_image = upcoming(job.image, block.image, y + job.size, block.left - job.margin)
    next_out = upcoming(job.out, block.image, y + 1, block.left)
    for channel in range(job.image.channels):
        fits = scratch.fits + channel * (colours + 1) * pitch
        for i in range(0, job.length, GROUP):
            fetch(next_guide, i, 1)
            fetch(next_image, i, 1)
            fetch(next_out, i, 1)
            total = window_means(fits + i, job.size)
            for colour in range(colours):
                slopes = window_means(fits + (1 + colour) * pitch + i, job.size)
                total += slopes * convert(load_group(guide + colour * pitch + i), float64)
            store(scratch.result + i, convert(total, float32))
        unfold(scratch.result, job.quarter, scratch.row + channel * pitch)
    write_row(job.out, block.image, y, block.left, block.right - block.left, scratch.row, pitch)
