"""The global smoother, in seven stages over float32 planes of the whole image.

Stages alternate between rows and columns, and the last writes the result. For columns, threads take
strips, and the lanes hold adjacent pixels. For rows they take bands, which they transpose so that
the same solver serves. The first stage also reads the band, and finds the links for all turns. No
line depends on another, so the result does not depend on how the work is shared.

    layout    the records
    rows      reading, the links, and writing
    solve     the tridiagonal systems
    weights   numbers that cannot underflow
"""

from functools import lru_cache, partial

import numpy as np

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.global_smooth.layout import BAND, Job, Scratch
from kernels_cpu.operators.global_smooth.rows import read_band, values_at, write_band
from kernels_cpu.operators.global_smooth.solve import Lines, solve
from kernels_cpu.rows.common import whole_vectors
from kernels_cpu.rows.pixels import Shape, reading, writing
from kernels_cpu.runtime.plans import Plan, Shared, padded
from kernels_cpu.runtime.tiles import Stage, Tile, round_up, strip_width
from kernels_cpu.simd import LANES, Floats, columns, gather, store
from refimpl.backend import Call, Fault, colours_of, require_room
from refimpl.global_smooth import TURNS, GlobalSmooth, lacks_data, with_mask

_WIDEST_STRIP = 64
_PART_PIXELS = 2**20  # A batch is worked through in parts of about this size, which share scratch.
_QUAD = 4


def run(settings: GlobalSmooth, call: Call[np.ndarray]) -> int:
    if settings.fills and lacks_data(call := with_mask(call)):
        return Fault.NO_DATA
    images, height, width, _ = call.image.array.shape
    together, faults = max(_PART_PIXELS // (round_up(height, BAND) * padded(width)), 1), 0
    stacks = call.image, call.companion or call.image, call.weights or call.image, call.out
    for start in range(0, images, together):
        image, guide, weights, out = (
            each._replace(array=each.array[start : start + together]) for each in stacks
        )
        inputs = guide.array.shape[3], bool(call.companion), bool(call.weights)
        plan, make_job = _plan(settings, image.array.shape, *inputs)
        faults |= plan.run(make_job(*map(reading, (image, guide, weights)), writing(out)))
    if settings.fills and call.weights and call.out.array.dtype == np.float64:
        # The planes have rounded the valid pixels to float32.
        np.copyto(call.out.array, call.image.array, where=call.weights.array.view(bool))
    return faults


@lru_cache(maxsize=64)
def _plan(
    settings: GlobalSmooth, shape: Shape, guide_channels: int, guided: bool, weighted: bool
) -> tuple[Plan, partial[Job]]:
    images, height, width, channels = shape
    planes, rows, pitch = channels + 2 * weighted, round_up(height, BAND), padded(width)
    strip = strip_width(width, _WIDEST_STRIP)
    plane, band_plane = padded(rows * pitch), padded(pitch * BAND)
    scratch = Scratch(
        values=Shared(images * planes * plane),
        down=Shared(images * rows * pitch),
        across=Shared(images * rows * pitch),
        band=planes * band_plane,
        ratios=max(width * BAND, height * strip),
        carried=max(BAND, strip),
        guide=2 * (guide_channels + 1) * pitch,
    )
    require_room(4 * sum(scratch), "smoothing this image", "pass a smaller one, or fewer channels")
    # An item is a whole band or a whole strip.
    bands = Stage(rows // BAND, 1, 1, pixels_per_item=BAND * width * planes)
    strips = Stage(-(-width // strip), 1, 1, pixels_per_item=height * strip * planes)
    plan = Plan(_smooth_tile, (), images, scratch, *(bands, strips) * TURNS, bands)
    strongest, falloff = settings.link_exponent(colours_of(guide_channels))
    return plan, partial(
        Job,
        colours=colours_of(guide_channels),
        guided=guided,
        weighted=weighted,
        fills=settings.fills,
        strongest=strongest,
        falloff=falloff,
        planes=planes,
        rows=rows,
        pitch=pitch,
        plane=plane,
        band_plane=band_plane,
        strip=strip,
    )


@routine
def _smooth_tile(job: Job, scratch: Scratch, tile: Tile) -> int:
    turn, faults = tile.stage // 2, 0
    for item in range(tile.top, tile.bottom):
        if turn == TURNS:
            write_band(job, scratch, tile.image, item * BAND)
        elif tile.stage % 2:
            _solve_columns(job, scratch, tile.image, item * job.strip, turn)
        else:
            faults |= read_band(job, scratch, tile.image, item * BAND) if turn == 0 else 0
            _solve_rows(job, scratch, tile.image, item * BAND, turn)
    return faults


@inline
def _solve_rows(job: Job, scratch: Scratch, index: int, top: int, turn: int) -> None:
    lines = Lines(
        values=scratch.band,
        links=scratch.across + (index * job.rows + top) * job.pitch,
        breadth=whole_vectors(min(BAND, job.image.height - top)),
        length=job.image.width,
        step=BAND,
        plane=job.band_plane,
    )
    rows, height, width = values_at(job, scratch, index, top), lines.breadth, lines.length
    if turn == 0:  # `read_band` has left the links here.
        _transpose(scratch.band, height, width, job.pitch, lines.links, BAND)
    for p in range(job.planes):
        band = scratch.band + p * job.band_plane
        _transpose(rows + p * job.plane, height, width, job.pitch, band, BAND)
    solve(job, scratch, lines, turn)
    for p in range(job.planes):
        band = scratch.band + p * job.band_plane
        _transpose(band, width, height, BAND, rows + p * job.plane, job.pitch)


@inline
def _solve_columns(job: Job, scratch: Scratch, index: int, left: int, turn: int) -> None:
    lines = Lines(
        values=values_at(job, scratch, index, 0) + left,
        links=scratch.down + index * job.rows * job.pitch + left,
        breadth=whole_vectors(min(job.strip, job.image.width - left)),
        length=job.image.height,
        step=job.pitch,
        plane=job.plane,
    )
    solve(job, scratch, lines, turn)


@routine
def _transpose(
    source: Floats, height: int, width: int, pitch: int, out: Floats, out_pitch: int
) -> None:
    """It runs on to a whole vector of the source's rows, and to a multiple of four columns."""
    for y in range(0, height, LANES):
        for x in range(0, width, _QUAD):
            vectors = columns(gather(source + y * pitch + x, pitch, _QUAD))
            for i in range(_QUAD):
                store(out + (x + i) * out_pitch + y, vectors[i])
