"""The denoiser, a tile at a time.

A tile is read with its halo, and each of its planes goes through all three passes of `shrink`
in scratch memory. In a volume, a tile goes through a slab of slices, of which a ring holds one
window. So scratch memory does not depend on the size of the image.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.denoise.shrink import RING_ROWS, Pass, shrink
from kernels_cpu.rows.borders import REFLECT, fill_borders, line_of, list_sources, source_index
from kernels_cpu.rows.common import clamp_unit, clear
from kernels_cpu.rows.pixels import Image, address, read_row, reading, write_row, writing
from kernels_cpu.runtime.plans import Plan, padded
from kernels_cpu.runtime.tiles import Stage, Tile
from kernels_cpu.simd import LANES, Floats, Ints, load, store
from refimpl.backend import Call, colours_of
from refimpl.denoise import (
    COARSE,
    COARSE_REACH,
    HALO,
    PILOT,
    PLANES,
    RAMPS,
    REACH,
    RISES,
    SLICES,
    SLOPES,
    STARTS,
    WIENER,
    Denoising,
)
from refimpl.noise import BLOCK, TERMS, mixing

_ROWS, _STRIP = 180, 384  # Large enough that the halo adds little, and the rings stay in cache.
_SLAB = 24  # Slices. Each slab repeats three windows of the one before.
_PIXELS_PER_SAMPLE = 5  # One pixel of one plane costs as much as this many of a plain filter's.


class Job(NamedTuple):
    image: Image
    out: Image
    profiles: Floats  # (volumes, PLANES + planes, TERMS)
    mixing: Floats  # (planes, slices, colours)
    colours: int
    depth: int
    slices: int  # Of a window.
    slabs: int  # Of a volume.
    pitch: int
    area: int  # The rows of a tile and its halo, times the pitch. All planes below have this size.


class Scratch(NamedTuple):
    pixels: Floats  # (slices, channels, area): a ring, in which slice z is at z % slices.
    noise: Floats  # The same, for the noise that has been found so far.
    plane: Floats
    means: Floats  # Each block's first term, at its first pixel; later the pilot.
    factors: Floats  # For each block.
    blotches: Floats  # For each block.
    found: Floats  # The plane's noise.
    rings: Floats  # (RING_ROWS, pitch)
    sources: Ints  # (pitch,): which column each one beyond the border mirrors.


def run(settings: Denoising, call: Call[np.ndarray]) -> int:
    assert call.companion is not None
    image, profiles = call.image.array, np.ascontiguousarray(call.companion.array)
    images, height, width, channels = image.shape
    depth, colours = images // len(profiles), colours_of(channels)
    slices, slabs = min(SLICES, depth), -(-depth // _SLAB)
    pitch = padded(min(width, _STRIP) + 2 * HALO)
    job = Job(
        image=reading(call.image),
        out=writing(call.out),
        profiles=address(profiles),
        mixing=address(_mixing(slices, colours)),
        colours=colours,
        depth=depth,
        slices=slices,
        slabs=slabs,
        pitch=pitch,
        area=(min(height, _ROWS) + 2 * HALO) * pitch,
    )
    cost = _PIXELS_PER_SAMPLE * min(depth, _SLAB) * slices * colours
    stage = Stage(height, width, _STRIP, band=2 * HALO, pixels_per_item=cost)
    faults = _plan(len(profiles) * slabs, stage, slices * channels, pitch, job.area).run(job)
    if image.dtype == np.float64:  # What is to stay as it is has been rounded to float32.
        kept = 0 if settings.is_off else colours
        call.out.array[..., kept:] = image[..., kept:]
    return faults


@cache
def _mixing(slices: int, colours: int) -> np.ndarray:
    return mixing(slices, colours).astype(np.float32)


@lru_cache(maxsize=64)
def _plan(slabs: int, stage: Stage, ring_planes: int, pitch: int, area: int) -> Plan:
    scratch = Scratch(
        pixels=ring_planes * area,
        noise=ring_planes * area,
        **dict.fromkeys(("plane", "means", "factors", "blotches", "found"), area),
        rings=RING_ROWS * pitch,
        sources=pitch,
    )
    return Plan(_denoise, (), slabs, scratch, stage, on_unit_scale=True)


@routine
def _denoise(job: Job, scratch: Scratch, share: Tile) -> int:
    height, faults = share.bottom - share.top, 0
    count = -(-height // _ROWS)
    for i in range(count):
        top, bottom = share.top + height * i // count, share.top + height * (i + 1) // count
        faults |= _slab(job, scratch, Tile(0, share.image, top, bottom, share.left, share.right))
    return faults


@routine
def _slab(job: Job, scratch: Scratch, tile: Tile) -> int:
    volume, slab = divmod(tile.image, job.slabs)
    start, stop, slices = slab * _SLAB, min((slab + 1) * _SLAB, job.depth), job.slices
    profile = job.profiles + volume * (PLANES + slices * job.colours) * TERMS
    first, last, faults = max(start - slices + 1, 0), job.depth - slices, 0  # Of the windows.
    for z in range(first, stop):
        if z <= last:
            for new in range(z if z == first else z + slices - 1, z + slices):
                faults |= _read(job, scratch, tile, volume * job.depth + new, _in_ring(job, new))
            _window(job, scratch, tile, z, profile)
        if z >= start:
            windows = min(z, last) - max(z - slices + 1, 0) + 1
            _write(job, scratch, tile, volume * job.depth + z, _in_ring(job, z), windows)
    return faults


@inline
def _in_ring(job: Job, z: int) -> int:
    return z % job.slices * job.image.channels * job.area


@routine
def _read(job: Job, scratch: Scratch, tile: Tile, index: int, place: int) -> int:
    line, faults = line_of(tile, 2 * HALO + 1, job.image.width, 1, REFLECT), 0
    list_sources(line, scratch.sources)
    for y in range(tile.bottom - tile.top + 2 * HALO):
        row = scratch.pixels + place + y * job.pitch
        source = source_index(tile.top - HALO + y, job.image.height, REFLECT)
        faults |= read_row(job.image, index, source, line.left, line.length, row, job.area)
        for colour in range(job.colours):
            fill_borders(line, scratch.sources, row + colour * job.area)
    clear(scratch.noise + place, job.colours * job.area)
    return faults


@routine
def _write(job: Job, scratch: Scratch, tile: Tile, index: int, place: int, windows: int) -> None:
    count = tile.right - tile.left
    for y in range(tile.top, tile.bottom):
        row = place + (y - tile.top + HALO) * job.pitch + HALO
        for colour in range(row, row + job.colours * job.area, job.area):
            _add(scratch.pixels + colour, scratch.noise + colour, -1 / windows, count)
        write_row(job.out, index, y, tile.left, count, scratch.pixels + row, job.area)


@routine
def _add(sums: Floats, values: Floats, weight: float, count: int) -> None:
    for i in range(0, count, LANES):
        store(sums + i, load(sums + i) + load(values + i) * weight)


@routine
def _window(job: Job, scratch: Scratch, tile: Tile, z: int, profile: Floats) -> None:
    """Add the noise of the window that starts at slice z to that of its slices."""
    rows, columns = tile.bottom - tile.top + 2 * HALO, tile.right - tile.left + 2 * HALO
    planes, size, halo = job.slices * job.colours, rows * job.pitch, HALO * job.pitch
    for plane in range(planes):
        weights = job.mixing + plane * planes
        clear(scratch.plane, size)
        for i in range(planes):
            place = _in_ring(job, z + i // job.colours) + i % job.colours * job.area
            _add(scratch.plane, scratch.pixels + place, weights[i], size)
        _find_means(scratch, job.pitch, rows, columns)
        if plane == 0:
            _find_factors(scratch, profile, size - REACH * job.pitch)
        _find_noise(scratch, profile + (PLANES + plane) * TERMS, job.pitch, rows, columns)
        for i in range(planes):
            place = _in_ring(job, z + i // job.colours) + i % job.colours * job.area + halo
            _add(scratch.noise + place, scratch.found + halo, weights[i], size - 2 * halo)


@routine
def _find_means(scratch: Scratch, pitch: int, rows: int, columns: int) -> None:
    for y in range(0, (rows - REACH) * pitch, pitch):
        for x in range(0, columns, LANES):
            top = scratch.plane + y + x
            upper, lower = load(top) + load(top + pitch), load(top + 2 * pitch)
            store(scratch.rings + x, upper + (lower + load(top + 3 * pitch)))
        for x in range(0, columns - REACH, LANES):
            sums = scratch.rings + x
            total = (load(sums) + load(sums + 1)) + (load(sums + 2) + load(sums + 3))
            store(scratch.means + y + x, total * (1 / BLOCK))


@routine
def _find_factors(scratch: Scratch, profile: Floats, size: int) -> None:
    starts, slopes = profile + STARTS * TERMS, profile + SLOPES * TERMS
    for i in range(0, size, LANES):
        mean = load(scratch.means + i)
        factor = mean * 0 + 1
        for ramp in range(RAMPS):
            climbed = clamp_unit((mean - starts[ramp]) * slopes[ramp])
            factor += climbed * profile[RISES * TERMS + ramp]
        store(scratch.factors + i, factor)


@routine
def _find_noise(scratch: Scratch, per_noise: Floats, pitch: int, rows: int, columns: int) -> None:
    def work(source: Floats, out: Floats, border: int, centre: int, short: int) -> Pass:
        """A pass that leaves out a border, and the last `short` rows and columns as well."""
        start = border * (pitch + 1)
        return Pass(
            source=source + start,
            pilot=scratch.means + start,
            blotches=scratch.blotches + start,
            factors=scratch.factors + (start + centre * (pitch + 1)),
            out=out + start,
            per_noise=per_noise,
            rings=scratch.rings,
            pitch=pitch,
            rows=rows - 2 * border - short,
            columns=columns - 2 * border - short,
        )

    shrink(work(scratch.means, scratch.blotches, 0, COARSE_REACH // 2, REACH), COARSE)
    shrink(work(scratch.plane, scratch.means, COARSE_REACH, 0, 0), PILOT)
    shrink(work(scratch.plane, scratch.found, COARSE_REACH + REACH, 0, 0), WIENER)
