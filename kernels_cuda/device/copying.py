"""Copying and clearing device memory, as steps of a plan."""

import numpy as np

from kernels_cuda.device.common import NO_QUAD
from kernels_cuda.device.elements import copy_bits
from kernels_cuda.device.intrinsics import divide, store_vector
from kernels_cuda.device.pixels import Image, describe, locate
from kernels_cuda.jit.compiling import Block, fixed, kernel, thread_position
from kernels_cuda.jit.language import Floats
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.runtime.plans import Plan
from kernels_cuda.runtime.views import WIDEST_ACCESS, View
from refimpl.backend import Pixels

_THREADS = 128
_AXES = 4  # Those of a stack of images.


def copy(plan: Plan, destination: View, source: View) -> None:
    """Copy between arrays of one shape and type that do not overlap."""
    shape = (1,) * (_AXES - len(source.shape)) + source.shape
    images, height, width, channels = shape[-_AXES:]
    for index in np.ndindex(shape[:-_AXES]):
        part = tuple(slice(i, i + 1) for i in index)
        stacks = [each[part].reshape(shape[-_AXES:]) for each in (destination, source)]
        # Only sizes matter to a copy, so these two need not make variants.
        to, origin = (describe(Pixels(each))._replace(kind=0, colours=0) for each in stacks)
        size = fixed(source.dtype.itemsize)
        plan.cover(_copy, (width * channels, height, images), to, origin, width * channels, size)


def clear(plan: Plan, array: View) -> None:
    """Fill packed scratch memory with zeros. Its size must be a multiple of 16 bytes."""
    quads, rest = divmod(array.nbytes, WIDEST_ACCESS)
    assert not rest
    plan.cover(_clear, (quads, 1, 1), array, quads)


@kernel(_THREADS)
@cuda.jit
def _copy(first: Block, destination: Image, source: Image, length: int, size: int) -> None:
    element, y, n = thread_position(first)
    if element < length:
        x, channel = divide(element, source.channels)
        to = locate(destination, n, y, x) + channel * destination.channel_stride
        copy_bits(size, to, locate(source, n, y, x) + channel * source.channel_stride)


@kernel(_THREADS)
@cuda.jit
def _clear(first: Block, quads: Floats, count: int) -> None:
    index = thread_position(first)[0]
    if index < count:
        store_vector(quads, index, NO_QUAD)
