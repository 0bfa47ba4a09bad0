"""Which pixel stands for one beyond the edge."""

from kernels_cuda.device.intrinsics import divide
from kernels_cuda.jit.language import device

NEAREST, REFLECT, MIRROR = range(3)
MODES = {"nearest": NEAREST, "valid": NEAREST, "reflect": REFLECT, "mirror": MIRROR}


@device
def clamp(index: int, lowest: int, highest: int) -> int:
    return min(max(index, lowest), highest)


@device
def period_of(extent: int, mode: int) -> int:
    """After how many pixels the border repeats itself. The host calls this too."""
    if mode == NEAREST:
        return 1
    return 2 * extent if mode == REFLECT else max(2 * extent - 2, 1)


@device
def extend(index: int, extent: int, mode: int) -> int:
    """The pixel for any index."""
    if mode == NEAREST:
        return clamp(index, 0, extent - 1)
    repeats_edge, period = 1 if mode == REFLECT else 0, period_of(extent, mode)
    phase = divide(-index - repeats_edge if index < 0 else index, period)[1]
    return phase if phase < extent else period - repeats_edge - phase


@device
def copies(pixel: int, start: int, end: int, extent: int) -> int:
    """How often a pixel occurs from `start` to before `end`, where the edge is repeated."""
    after = end if pixel == extent - 1 else min(end, pixel + 1)
    return after - (start if pixel == 0 else max(start, pixel))
