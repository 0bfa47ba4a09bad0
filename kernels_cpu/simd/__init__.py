"""Explicit vectors for Numba, in LLVM IR that suits any target.

Kernels reach memory through pointers, and nothing is bounds-checked. There is one rule for tails:
scratch rows are padded, so a loop over them may run on to the end of its last vector; a loop over
a user's array moves its last vector back instead, and takes rows shorter than that one by one.
"""

from kernels_cpu.jit.target import LANES
from kernels_cpu.simd.arithmetic import (
    absolute,
    bitcast,
    floor,
    largest,
    lerp,
    maximum,
    minimum,
    nearest,
    square_root,
    total,
    unfused_product,
    where_equal,
    where_less,
)
from kernels_cpu.simd.conversion import STORAGE, convert, narrow
from kernels_cpu.simd.core import Doubles, Floats, Ints, Pointer, Vector
from kernels_cpu.simd.exponents import fraction_of_power, scale_by_power
from kernels_cpu.simd.interleaving import load_padded, load_pixels, store_pixels
from kernels_cpu.simd.memory import (
    broadcast,
    iota,
    keep_rolled,
    load,
    load_lanes,
    load_like,
    pointer,
    prefetch,
    store,
    uniform,
)
from kernels_cpu.simd.shuffles import columns, gather, join, permute, repeat, split
from kernels_cpu.simd.subnormals import flush_subnormals, restore_subnormals
