"""The box blur's ways of continuing an image past its border."""

from kernels_cpu.compiling import routine

NEAREST, REFLECT, MIRROR, VALID = range(4)
MODES = {"nearest": NEAREST, "reflect": REFLECT, "mirror": MIRROR, "valid": VALID}


@routine
def source_index(index: int, extent: int, mode: int) -> int:
    """The row or column inside the image that stands for `index`."""
    if 0 <= index < extent:
        return index
    if mode == REFLECT:
        index %= 2 * extent
        return min(index, 2 * extent - 1 - index)
    if mode == MIRROR and extent > 1:
        index %= 2 * extent - 2
        return min(index, 2 * extent - 2 - index)
    return 0 if index < 0 else extent - 1
