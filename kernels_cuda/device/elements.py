"""The types of pixel, and loading and storing runs of them with the widest possible accesses.

Between memory and arithmetic an element is *raw*: an `int` that holds an integer's value, or a
float's bits as a float32. A `kind` is always `fixed`, so only one branch of each function remains.
"""

import numpy as np

from kernels_cuda.device.intrinsics import (
    as_doubles,
    as_floats,
    as_ints,
    as_longs,
    as_shorts,
    bits_to_float,
    float_to_bits,
    float_to_half,
    half_to_float,
    int_registers,
    load_pair,
    load_quad,
    nearest_int,
    store_vector,
)
from kernels_cuda.jit.language import Bytes, Ints, device, float32, int32, unrolled
from kernels_cuda.runtime.views import WIDEST_ACCESS
from refimpl import backend

UINT8, UINT16, INT16, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = range(7)
KINDS = {
    np.dtype(np.uint8): UINT8,
    np.dtype(np.uint16): UINT16,
    np.dtype(np.int16): INT16,
    np.dtype(np.float16): FLOAT16,
    backend.BFLOAT16: BFLOAT16,
    np.dtype(np.float32): FLOAT32,
    np.dtype(np.float64): FLOAT64,
}

_WORD = 4  # The bytes in a register.
_WIDEST_WORDS = WIDEST_ACCESS // _WORD
_BFLOAT16_NAN = 0x7FC0
_FLOAT32_EXPONENT, _FLOAT64_EXPONENT = 0x7F800000, 0x7FF00000  # Their bits in the highest word.


@device
def size_of(kind: int) -> int:
    return int32(1 if kind == UINT8 else 4 if kind == FLOAT32 else 8 if kind == FLOAT64 else 2)


@device
def is_whole(kind: int) -> bool:
    return kind <= INT16


@device
def from_raw(kind: int, raw: int) -> float:
    return float32(raw) if is_whole(kind) else bits_to_float(raw)


@device
def to_raw(kind: int, value: float) -> int:
    """Integers round, and saturate."""
    if kind == INT16:
        return min(max(nearest_int(value), -(2**15)), 2**15 - 1)
    if is_whole(kind):
        return min(max(nearest_int(value), 0), 2**8 - 1 if kind == UINT8 else 2**16 - 1)
    return float_to_bits(value)


@device
def _decode(kind: int, bits: int) -> int:
    """The raw element in the lowest bits of a word."""
    if kind == UINT8:
        return bits & 0xFF
    if kind == UINT16:
        return bits & 0xFFFF
    if kind == INT16:
        return bits << 16 >> 16
    if kind == BFLOAT16:
        return bits << 16
    return float_to_bits(half_to_float(bits)) if kind == FLOAT16 else bits


@device
def _encode(kind: int, raw: int) -> int:
    """The inverse of `_decode`, with zeros above the element. A raw integer must be in range."""
    if kind == FLOAT16:
        return float_to_half(bits_to_float(raw))
    if kind == BFLOAT16:  # The upper half of a float32, rounded to the even one at a tie.
        if bits_to_float(raw) != bits_to_float(raw):
            return int32(_BFLOAT16_NAN)
        return (raw + 0x7FFF + (raw >> 16 & 1)) >> 16 & 0xFFFF
    return raw & 0xFFFF if kind == INT16 else raw


@device
def load_raw(kind: int, address: Bytes) -> int:
    if kind == FLOAT64:
        return float_to_bits(float32(as_doubles(address)[0]))
    if kind == FLOAT32:
        return float_to_bits(as_floats(address)[0])
    return _decode(kind, int32(address[0]) if kind == UINT8 else int32(as_shorts(address)[0]))


@device
def is_finite(kind: int, address: Bytes) -> bool:
    """Of a float as it is stored: a large float64 becomes infinite only when it is loaded."""
    if kind == FLOAT64:
        return as_ints(address)[1] & _FLOAT64_EXPONENT != _FLOAT64_EXPONENT
    return load_raw(kind, address) & _FLOAT32_EXPONENT != _FLOAT32_EXPONENT


@device
def store_raw(kind: int, address: Bytes, raw: int) -> None:
    if kind == FLOAT64:
        as_doubles(address)[0] = bits_to_float(raw)
    elif kind == FLOAT32:
        as_ints(address)[0] = raw
    elif kind == UINT8:
        address[0] = raw
    else:
        as_shorts(address)[0] = _encode(kind, raw)


@device
def copy_bits(size: int, destination: Bytes, source: Bytes) -> None:
    """Copy one element of `size` bytes."""
    if size == 1:
        destination[0] = source[0]
    elif size == 2:
        as_shorts(destination)[0] = as_shorts(source)[0]
    elif size == 4:
        as_ints(destination)[0] = as_ints(source)[0]
    else:
        as_longs(destination)[0] = as_longs(source)[0]


@device
def access_size(run_bytes: int) -> int:
    """The widest access that divides a run, and so its alignment. The host calls this too."""
    return min(run_bytes & -run_bytes, WIDEST_ACCESS)


@device
def load_run(kind: int, address: Bytes, count: int, raw: Ints) -> None:
    """Load a constant number of adjacent elements into registers."""
    size = size_of(kind)
    access = access_size(count * size)
    if access == size or kind == FLOAT64:
        for i in unrolled(count):
            raw[i] = load_raw(kind, address + i * size)
        return
    words, per_access = int_registers(_WIDEST_WORDS), access // size
    for i in unrolled(count):
        byte = i % per_access * size
        if byte == 0:
            _load_words(address + i * size, access, words)
        raw[i] = _decode(kind, words[byte // _WORD] >> 8 * (byte % _WORD))


@device
def store_run(kind: int, address: Bytes, count: int, raw: Ints) -> None:
    size = size_of(kind)
    access = access_size(count * size)
    if access == size or kind == FLOAT64:
        for i in unrolled(count):
            store_raw(kind, address + i * size, raw[i])
        return
    words, per_access = int_registers(_WIDEST_WORDS), access // size
    for i in unrolled(count):
        byte = i % per_access * size
        earlier = words[byte // _WORD] if byte % _WORD else 0
        words[byte // _WORD] = earlier | _encode(kind, raw[i]) << 8 * (byte % _WORD)
        if byte + size == access:
            _store_words(address + (i * size - byte), access, words)


@device
def _load_words(address: Bytes, access: int, words: Ints) -> None:
    if access == 4 * _WORD:
        words[0], words[1], words[2], words[3] = load_quad(as_ints(address), 0)
    elif access == 2 * _WORD:
        words[0], words[1] = load_pair(as_ints(address), 0)
    else:
        words[0] = as_ints(address)[0] if access == _WORD else int32(as_shorts(address)[0])


@device
def _store_words(address: Bytes, access: int, words: Ints) -> None:
    if access == 4 * _WORD:
        store_vector(as_ints(address), 0, (words[0], words[1], words[2], words[3]))
    elif access == 2 * _WORD:
        store_vector(as_ints(address), 0, (words[0], words[1]))
    elif access == _WORD:
        as_ints(address)[0] = words[0]
    else:
        as_shorts(address)[0] = words[0]
