"""Memory that faults when anything reaches past it."""

import ctypes
import mmap

import numpy as np

PAGE = mmap.PAGESIZE


def pages(size):
    return -(-size // PAGE) * PAGE


def forbid(memory, offset):
    """Make one page of a mapping unreadable and unwritable."""
    address = ctypes.c_void_p(memory.ctypes.data + offset)
    assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(PAGE), 0) == 0


def mapping(size):
    """Bytes that read as NaN, or as a wild index."""
    memory = np.frombuffer(mmap.mmap(-1, size), np.uint8)
    memory[:] = 0xFF
    return memory


def guarded(array, at_end=True):
    """A contiguous copy that ends, or else starts, right at a forbidden page."""
    room = pages(array.nbytes)
    memory = mapping(room + 2 * PAGE)
    forbid(memory, 0)
    forbid(memory, PAGE + room)
    start = PAGE + (room - array.nbytes if at_end else 0)
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
