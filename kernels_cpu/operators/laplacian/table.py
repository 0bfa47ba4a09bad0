"""The local Laplacian's remapping table, rearranged for the kernels once and then remembered."""

import weakref
from typing import NamedTuple

import numpy as np

from kernels_cpu.operators.laplacian.down import MEAN
from kernels_cpu.operators.laplacian.layout import GROUP
from kernels_cpu.rows.pixels import address
from kernels_cpu.runtime.team import CACHE_LINE


class Arranged(NamedTuple):
    """The addresses of `Job.stacks` and `Job.lines`, and the arrays that they lie in."""

    stacks: int
    lines: int
    arrays: tuple[np.ndarray, ...]


_arranged: dict[int, Arranged] = {}  # By the identity of the table, for as long as that lives.


def arranged(table: np.ndarray) -> Arranged:
    """`table` is (rows, intensities), with the same whole number of rows in each gap."""
    if id(table) not in _arranged:
        stacks, lines = _stacks(table), _lines(table)
        weakref.finalize(table, _arranged.pop, id(table), None)
        _arranged[id(table)] = Arranged(address(stacks), address(lines), (stacks, lines))
    return _arranged[id(table)]


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """float32 that starts on a cache line, so that no stack lies across two."""
    size = 4 * int(np.prod(shape))
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -address(memory) % CACHE_LINE
    return memory[start : start + size].view(np.float32).reshape(shape)


def _stacks(table: np.ndarray) -> np.ndarray:
    """Each group of intensities has a table of its own, so only those in use fill the cache."""
    rows, intensities = table.shape
    stacks = aligned_zeros((-(-intensities // GROUP), rows, GROUP))
    for group, first in zip(stacks, range(0, intensities, GROUP), strict=True):
        part = table[:, first : first + GROUP]
        np.multiply(part, MEAN, out=group[:, : part.shape[1]])
    return stacks


def _lines(table: np.ndarray) -> np.ndarray:
    """A pixel's row of the table also settles its gap, so selecting is linear in its grey."""
    rows, gaps = np.arange(len(table)), table.shape[1] - 1
    below = np.minimum(rows * gaps // rows[-1], gaps - 1)
    low, high = (table[rows, below + step].astype(np.float64) for step in (0, 1))
    lines = aligned_zeros((len(table), 2))
    lines[:, 0], lines[:, 1] = low - (high - low) * below, (high - low) * gaps
    return lines
