"""The way up the local Laplacian's pyramids: `_upsample`, `_select` and the collapse.

No Laplacian pyramid is stored. As in the reference, a level's output is

    upsample(coarser output) + select(own planes - upsample(coarser planes))

but `select` needs only the planes that a block of samples spans, which are mostly two or three.
Fine rows 2p - 1 and 2p both lie between coarse rows p - 1 and p, so they are collapsed together,
as *pair* p. A block of a pair is held in one long vector of four parts:

    upper row, even columns | upper row, odd columns | lower row, even | lower row, odd
"""

from kernels_cpu.jit.compiling import inline, routine
from kernels_cpu.operators.laplacian.layout import GREYS, Job, Row, plane
from kernels_cpu.rows.common import span
from kernels_cpu.simd import (
    LANES,
    Floats,
    Ints,
    Vector,
    join,
    lerp,
    load,
    load_pixels,
    maximum,
    minimum,
    prefetch,
    split,
    store_pixels,
    uniform,
    where_less,
)

BLOCK = 2 * LANES  # The fine columns that lie over one vector of coarse ones.
_UPSAMPLING_GAIN = 16  # `_upsample` weighs by 3 and 1 along each axis, and does not divide.

RowPair = tuple[Row, Row]


@routine
def collapse(
    job: Job, spans: Ints, fine: RowPair, coarse: RowPair, outs: tuple[Floats, ...], count: int
) -> None:
    """Make the outputs of a pair of rows, which start at an even column.

    Level 0 has no planes, so it lacks the term `select(own planes)`, which `recolour` adds.
    """
    has_planes = fine[0].pitch > 0
    _find_spans(job, spans, fine, count)
    for x in range(0, count, BLOCK):
        lowest, highest = spans[x // LANES], spans[x // LANES + 1]
        depth = _load_block(fine, GREYS, x) * job.gaps  # In gaps, above the lowest intensity.
        low = _excess(job, fine, coarse, lowest, x, has_planes)
        high = _excess(job, fine, coarse, lowest + 1, x, has_planes)
        selected = lerp(low, high, depth - lowest)
        for gap in range(lowest + 1, highest + 1):
            low, high = high, _excess(job, fine, coarse, gap + 1, x, has_planes)
            fraction = depth - gap
            selected = where_less(fraction, 0, selected, lerp(low, high, fraction))
        if has_planes:
            _fetch_below(job, coarse, GREYS, x)
        parts = split((_upsample(coarse, GREYS, x) - selected) * (1 / _UPSAMPLING_GAIN))
        store_pixels(outs[0] + x, parts[:2])
        store_pixels(outs[1] + x, parts[2:])


@inline
def _find_spans(job: Job, spans: Ints, fine: RowPair, count: int) -> None:
    """This is a loop of its own so that the processor knows early how long each inner loop is."""
    for x in range(0, count, BLOCK):
        upper, lower = fine[0].greys + x, fine[1].greys + x
        least, most = uniform(1), uniform(0)
        for grey in (load(upper), load(upper + LANES), load(lower), load(lower + LANES)):
            least, most = minimum(grey, least), maximum(grey, most)
        lowest, highest = span(maximum(least, 0) * job.gaps, minimum(most, 1) * job.gaps)
        spans[x // LANES] = min(lowest, job.gaps - 1)
        spans[x // LANES + 1] = min(highest, job.gaps - 1)


@inline
def _excess(
    job: Job, fine: RowPair, coarse: RowPair, intensity: int, x: int, has_planes: bool
) -> Vector:
    """The reference's `detail` for one intensity, negated, and with the gain of upsampling."""
    excess = _upsample(coarse, intensity, x)
    if has_planes:
        _fetch_below(job, coarse, intensity, x)
        excess -= _load_block(fine, intensity, x) * _UPSAMPLING_GAIN
    return excess


@inline
def _fetch_below(job: Job, coarse: RowPair, intensity: int, x: int) -> None:
    """The next pair will mostly need the same planes, from the next row of a stored level."""
    prefetch(plane(coarse[1], job.planes + intensity) + x // 2)


@inline
def _load_block(fine: RowPair, intensity: int, x: int) -> Vector:
    upper, lower = plane(fine[0], intensity) + x, plane(fine[1], intensity) + x
    return join(load_pixels(upper, 2) + load_pixels(lower, 2))


@inline
def _upsample(coarse: RowPair, intensity: int, x: int) -> Vector:
    above = _upsample_along_x(plane(coarse[0], intensity) + x // 2)
    below = _upsample_along_x(plane(coarse[1], intensity) + x // 2)
    return join((above * 3 + below, below * 3 + above))


@inline
def _upsample_along_x(samples: Floats) -> Vector:
    """Three times its own coarse sample, plus the one before if it is even, or else the next."""
    own = load(samples)
    return join((own, own)) * 3 + join((load(samples + -1), load(samples + 1)))
