"""One pass of the denoiser over a plane in scratch memory.

The lanes hold neighbouring blocks. The cosine transform is separable, so each row is transformed
along itself once, into a ring of four rows. Down that ring the transform is finished, shrunk and
undone, and summed in a second ring, each of whose rows is undone along itself once it is complete.
"""

import math
from typing import NamedTuple

from kernels_cpu.jit.compiling import inline
from kernels_cpu.simd import LANES, Floats, Vector, absolute, load, store, where_less
from refimpl.denoise import COARSE, PILOT, REACH, THRESHOLDS, WIENER
from refimpl.noise import BLOCK, TERMS, cosines

RING_ROWS = 3 * TERMS  # The source's, the pilot's and the sums: each is (4 rows, 4 frequencies).
_OUTER, _INNER = map(float, cosines(BLOCK)[1, :2])

Four = tuple[Vector, Vector, Vector, Vector]


class Pass(NamedTuple):
    """Each plane starts at the first block, and has rows that are `pitch` apart."""

    source: Floats
    pilot: Floats
    blotches: Floats  # What the blocks' first terms lose.
    factors: Floats  # These multiply `per_noise`.
    out: Floats  # The noise, or the pilot. It is filled where a full set of blocks overlaps.
    per_noise: Floats  # The plane's row of the profile.
    rings: Floats
    pitch: int
    rows: int  # Of pixels.
    columns: int


@inline
def shrink(work: Pass, kind: int) -> None:
    step, pitch = BLOCK if kind == COARSE else 1, work.pitch
    blocks, pilots = work.columns - REACH * step, TERMS * pitch
    for phase in range(step):  # The coarse pass's blocks take every fourth row.
        for turn, y in enumerate(range(phase, work.rows, step)):
            newest, top = _slot(work, turn), (y - REACH * step) * pitch
            _along_row(work.source + y * pitch, newest, pitch, blocks, step)
            if kind == WIENER:
                _along_row(work.pilot + y * pitch, newest + pilots, pitch, blocks, step)
            if turn >= REACH:
                for frequency in range(BLOCK):
                    _down_ring(work, kind, turn, frequency, top, blocks)
            if turn >= 2 * REACH:
                sums = _slot(work, turn - REACH) + 2 * pilots
                _back_along_row(work, kind, sums, top, blocks, step)


@inline
def _slot(work: Pass, turn: int) -> Floats:
    return work.rings + (turn & REACH) * BLOCK * work.pitch


@inline
def _four(first: Floats, step: int) -> Four:
    return load(first), load(first + step), load(first + 2 * step), load(first + 3 * step)


@inline
def _transform(a: Vector, b: Vector, c: Vector, d: Vector) -> Four:
    ends, middle, outer, inner = a + d, b + c, a - d, b - c
    return (
        (ends + middle) * 0.5,
        outer * _OUTER + inner * _INNER,
        (ends - middle) * 0.5,
        outer * _INNER - inner * _OUTER,
    )


@inline
def _untransform(a: Vector, b: Vector, c: Vector, d: Vector) -> Four:
    ends, middle = (a + c) * 0.5, (a - c) * 0.5
    outer, inner = b * _OUTER + d * _INNER, b * _INNER - d * _OUTER
    return ends + outer, middle + inner, middle - inner, ends - outer


@inline
def _along_row(row: Floats, slot: Floats, pitch: int, blocks: int, step: int) -> None:
    for x in range(0, blocks, LANES):
        terms = _transform(*_four(row + x, step))
        for frequency in range(BLOCK):
            store(slot + frequency * pitch + x, terms[frequency])


@inline
def _lost(term: Vector, ratio: Vector, kind: int) -> Vector:
    power = ratio * ratio
    if kind != WIENER:
        power = (power * power) * (power * power)
    return term / (1 + power)


@inline
def _down_ring(work: Pass, kind: int, turn: int, frequency: int, top: int, blocks: int) -> None:
    """Shrink one column of the terms of each block that ends in the newest row."""
    start, pilots, sums = frequency * work.pitch, TERMS * work.pitch, 2 * TERMS * work.pitch
    a, b = _slot(work, turn - 3) + start, _slot(work, turn - 2) + start
    c, d = _slot(work, turn - 1) + start, _slot(work, turn) + start
    # The coarse pass has one figure for all its terms.
    own, gap = (work.per_noise, 0) if kind == COARSE else (work.per_noise + frequency, BLOCK)
    per_noise, per_threshold = (own[0], own[gap], own[2 * gap], own[3 * gap]), 1 / THRESHOLDS[kind]
    for x in range(0, blocks, LANES):
        terms = signals = _transform(load(a + x), load(b + x), load(c + x), load(d + x))
        if kind == WIENER:
            at = pilots + x
            signals = _transform(load(a + at), load(b + at), load(c + at), load(d + at))
        factor = load(work.factors + top + x) * per_threshold
        if frequency:
            first = _lost(terms[0], signals[0] * factor * per_noise[0], kind)
        else:
            first = factor * 0 if kind == COARSE else load(work.blotches + top + x)
        lost = _untransform(
            first,
            _lost(terms[1], signals[1] * factor * per_noise[1], kind),
            _lost(terms[2], signals[2] * factor * per_noise[2], kind),
            _lost(terms[3], signals[3] * factor * per_noise[3], kind),
        )
        at = sums + x
        store(a + at, load(a + at) + lost[0])
        store(b + at, load(b + at) + lost[1])
        store(c + at, load(c + at) + lost[2])
        store(d + at, lost[3])


@inline
def _back_along_row(work: Pass, kind: int, sums: Floats, top: int, blocks: int, step: int) -> None:
    for x in range(0, blocks, LANES):
        lost = _untransform(*_four(sums + x, work.pitch))
        for column in range(BLOCK):
            store(sums + column * work.pitch + x, lost[column])
    for x in range(REACH * step, blocks, LANES):
        # A pixel is the first column of its own block, the second of the one before, and so on.
        a, b, c, d = _four(sums + x, work.pitch - step)
        noise = ((a + b) + (c + d)) * (1 / TERMS)
        if kind == WIENER:  # So that a wild value spoils no neighbour.
            noise = where_less(absolute(noise), math.inf, noise, 0)
        store(work.out + top + x, load(work.source + top + x) - noise if kind == PILOT else noise)
