"""The records of the global smoother. P counts the planes: the channels, and two for weights."""

from typing import NamedTuple

from kernels_cpu.rows.pixels import Image
from kernels_cpu.simd import Floats

BAND = 32  # Rows that are solved together. So many lanes hide the latency of each step.


class Job(NamedTuple):
    image: Image
    guide: Image  # The image again, if it guides itself.
    weights: Image
    out: Image
    colours: int  # The guide's channels, without alpha.
    guided: bool
    weighted: bool
    fills: bool
    strongest: float  # These two are the reference's `link_exponent`.
    falloff: float
    planes: int  # P
    rows: int  # The height, rounded up to whole bands.
    pitch: int  # The padded width.
    plane: int  # From one plane of `values` to the next: rows × pitch, padded.
    band_plane: int  # The same for `band`: pitch × BAND, padded.
    strip: int  # Columns that are solved together: whole vectors.


class Scratch(NamedTuple):
    # Shared.
    values: Floats  # (images, P, plane), and each plane is (rows, pitch).
    down: Floats  # (images, rows, pitch): the link from each pixel to the one below.
    across: Floats  # (images, bands, pitch, BAND): the link to the right, with bands transposed.
    # Each thread's own.
    band: Floats  # (P, band_plane): a band of `values`, transposed to (pitch, BAND).
    ratios: Floats  # (width, BAND) or (height, strip): each link over its pivot.
    carried: Floats  # (BAND) or (strip)
    guide: Floats  # (2, guide's channels + 1, pitch): two rows, each followed by its weights.
