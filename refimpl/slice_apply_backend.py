"""The interface between `lumagrid.nn` and the back ends, and the geometry that they share."""

from typing import Generic, NamedTuple, Protocol

import numpy as np

from refimpl.backend import Array

ALIGNMENTS = ("nerfstudio", "gsplat", "hdrnet")
GROUP = 3  # Kernels take channels this many at a time.
TERMS = GROUP + 1
CORNERS = 4

_PATCH_ROWS, _PATCH_COLUMNS = 48, 256  # Larger cells are cut, so that they keep many threads busy.
_ROW_STEP, _COLUMN_STEP = 8, 32  # They are cut at whole blocks of rows, and whole vectors or warps.
_THIN = 8  # An image no thicker than this has long patches, so that their sums take little room.
LONGEST_PIECE = 1024


class Inputs(NamedTuple, Generic[Array]):
    """Arrays with any strides and no empty axis. Kernels take 16-bit images, but not grids."""

    grid: Array  # (images, outputs × (inputs + 1), bins, rows, columns)
    image: Array  # (images, height, width, inputs)
    guide: Array | None  # (images, height, width, 1). Without one, there are 1 or 3 inputs.


class Gradients(NamedTuple, Generic[Array]):
    """Where the gradient of each input goes, or None if it is not wanted."""

    grid: Array | None
    image: Array | None
    guide: Array | None


class Backend(Protocol[Array]):
    """The module `slice_apply` of a back end."""

    def forward(self, alignment: str, inputs: Inputs[Array], out: Array) -> None:
        """Fill `out`, which is (images, height, width, outputs)."""

    def backward(
        self, alignment: str, inputs: Inputs[Array], upstream: Array, gradients: Gradients[Array]
    ) -> None:
        """Fill the gradients, given the result's."""


class Line(NamedTuple):
    """A value lies at `value * scale + offset` nodes along an axis, or else at its nearer end."""

    scale: float
    offset: float


def guide_line(alignment: str, nodes: int) -> Line:
    """Where the values from 0 to 1 lie."""
    if alignment == "hdrnet":  # Each node is in the middle of an equal share of them.
        return Line(scale=float(nodes), offset=-0.5)
    return Line(scale=nodes - 1.0, offset=0.0)


def pixel_line(alignment: str, pixels: int, nodes: int) -> Line:
    """Where the pixels of a row or a column lie."""
    if nodes == 1:
        return Line(scale=0.0, offset=0.0)
    scale, offset = guide_line(alignment, nodes)
    if alignment == "nerfstudio":
        return Line(scale=scale / max(pixels - 1, 1), offset=offset)
    return Line(scale=scale / pixels, offset=offset + 0.5 * scale / pixels)


class Packing(NamedTuple):
    """How kernels keep a node: as (bins, groups of inputs, padded outputs, TERMS).

    Groups are filled up with zeros, so that one kernel serves any number of channels. The last
    term is the map's offset in the first group of inputs, and zero in the others.
    """

    inputs: int
    outputs: int
    padded_inputs: int
    padded_outputs: int
    bins: int
    bin_size: int  # In floats.
    node_size: int


def pack(inputs: int, coefficients: int, bins: int) -> Packing:
    outputs = coefficients // (inputs + 1)
    input_groups, output_groups = -(-inputs // GROUP), -(-outputs // GROUP)
    bin_size = input_groups * output_groups * GROUP * TERMS
    return Packing(
        inputs=inputs,
        outputs=outputs,
        padded_inputs=input_groups * GROUP,
        padded_outputs=output_groups * GROUP,
        bins=bins,
        bin_size=bin_size,
        node_size=bins * bin_size,
    )


class Pieces(NamedTuple):
    """The pixels along one axis, cut into runs that each lie between one node and the next.

    A *patch* is one piece of the rows by one of the columns, so its pixels share four corners.
    Kernels sum the grid's gradient over each patch, and then over the patches around each node.
    The cuts depend on the shapes alone, so the sums repeat to the last bit. All arrays are int32.
    """

    line: Line
    starts: np.ndarray  # Each piece's first pixel, and last of all the number of pixels.
    nodes: np.ndarray  # The node before each piece.
    firsts: np.ndarray  # The pieces from firsts[n] up to firsts[n + 1] follow node n.
    longest: int


def cut_into_patches(
    alignment: str, height: int, width: int, rows: int, columns: int
) -> tuple[Pieces, Pieces]:
    """The pieces of an image's rows and of its columns, under so many rows and columns of nodes."""
    tallest = _PATCH_ROWS if width > _THIN else LONGEST_PIECE
    widest = _PATCH_COLUMNS if height > _THIN else LONGEST_PIECE
    return (
        _cut(pixel_line(alignment, height, rows), height, rows, tallest, _ROW_STEP),
        _cut(pixel_line(alignment, width, columns), width, columns, widest, _COLUMN_STEP),
    )


def _cut(line: Line, pixels: int, nodes: int, most: int, multiple: int) -> Pieces:
    """Cut at each node, and cut longer runs than `most` evenly, at multiples of `multiple`."""
    inner = np.arange(1, nodes - 1)
    edges = np.ceil((inner - line.offset) / line.scale).clip(0, pixels).astype(np.int64)
    edges = np.concatenate([[0], edges, [pixels]])
    lengths = np.diff(edges)
    fewest = _divide_up(lengths, most)
    steps = _divide_up(lengths, fewest * multiple) * multiple
    counts = _divide_up(lengths, steps)  # Of pieces after each node: none, if it has no pixels.
    before = np.repeat(np.arange(len(counts)), counts)
    firsts = np.searchsorted(before, np.arange(nodes + 1))
    starts = edges[before] + (np.arange(len(before)) - firsts[before]) * steps[before]
    starts = np.append(starts, pixels)
    return Pieces(
        line=line,
        starts=starts.astype(np.int32),
        nodes=before.astype(np.int32),
        firsts=firsts.astype(np.int32),
        longest=int(np.diff(starts).max()),
    )


def _divide_up(counts: np.ndarray, divisors: np.ndarray | int) -> np.ndarray:
    return -(-counts // np.maximum(divisors, 1))
