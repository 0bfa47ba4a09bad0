"""Asking for pixels before they are needed.

A converter does too little arithmetic to hide the wait for memory. So each kernel calls `fetch`
from its busiest loop, for the rows that it will read or write next.
"""

from typing import NamedTuple

from kernels_cpu.jit.compiling import inline
from kernels_cpu.rows.pixels import Image, row_address
from kernels_cpu.simd import LANES, prefetch

LINE_PIXELS = 16  # They fill a cache line of each float32 plane.


class Upcoming(NamedTuple):
    """Part of a row that will soon be read or written."""

    address: int
    row_stride: int
    pixel_stride: int
    # Colour pixels are fetched at three places this far apart: one in each plane of a
    # planar image, and otherwise one in each third of their bytes.
    spacing: int


@inline
def upcoming(images: Image, index: int, y: int, left: int, pixels: int = LANES) -> Upcoming:
    """Each `fetch` asks for so many `pixels`, at most LINE_PIXELS."""
    planar = images.channels > 1 and images.channel_stride > images.pixel_stride
    return Upcoming(
        address=row_address(images, index, y) + left * images.pixel_stride,
        row_stride=images.row_stride,
        pixel_stride=images.pixel_stride,
        spacing=images.channel_stride if planar else pixels * images.pixel_stride // 3,
    )


@inline
def fetch(row: Upcoming, x: int, colours: int, y: int = 0) -> None:
    """Start to fetch the pixels at x, in the row y further down. They need not exist."""
    place = row.address + y * row.row_stride + x * row.pixel_stride
    prefetch(place)
    if colours > 1:
        prefetch(place + row.spacing)
        prefetch(place + 2 * row.spacing)
