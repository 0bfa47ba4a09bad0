"""The interface between `lumagrid.nn` and the three back ends, and where pixels lie in a grid."""

from typing import Generic, NamedTuple, Protocol

import numpy as np

from refimpl.backend import Array

ALIGNMENTS = ("nerfstudio", "gsplat", "hdrnet")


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
    scale, offset = guide_line(alignment, nodes)
    if alignment == "nerfstudio":
        return Line(scale=scale / max(pixels - 1, 1), offset=offset)
    return Line(scale=scale / pixels, offset=offset + 0.5 * scale / pixels)


class Pieces(NamedTuple):
    """The pixels along one axis, cut into runs that each lie between one node and the next.

    Kernels sum the grid's gradient over each piece, and then over the pieces around each node.
    The cuts depend on the shapes alone, so the sums repeat to the last bit. All arrays are int32.
    """

    starts: np.ndarray  # Each piece's first pixel, and last of all the number of pixels.
    nodes: np.ndarray  # The node before each piece.
    firsts: np.ndarray  # The pieces from firsts[n] up to firsts[n + 1] follow node n.
    longest: int


def cut(line: Line, pixels: int, nodes: int, most: int, multiple: int) -> Pieces:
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
        starts=starts.astype(np.int32),
        nodes=before.astype(np.int32),
        firsts=firsts.astype(np.int32),
        longest=int(np.diff(starts).max()),
    )


def _divide_up(counts: np.ndarray, divisors: np.ndarray | int) -> np.ndarray:
    return -(-counts // np.maximum(divisors, 1))
