"""The percentiles of log luminance from which a tone map sets its exposure, found on the GPU.

Each sample becomes a key of 24 bits: its log luminance in fixed point. For a percentile, a block
counts the keys by their upper 12 bits, finds the bucket that holds its rank, and counts that
bucket's keys by their lower 12 bits. Each of the three percentiles has a block, which first tests
for a background of noise, as the reference does.
"""

import numpy as np

from kernels_cuda.device.common import ONE, ZERO
from kernels_cuda.device.intrinsics import (
    WARP,
    add_atomically,
    as_ints,
    divide,
    dot,
    int_registers,
    larger,
    log2,
    magnitude,
    nearest_int,
    reciprocal,
    shared_floats,
    warp_sum,
)
from kernels_cuda.device.pixels import Image, describe, load_colour, locate
from kernels_cuda.jit.compiling import Block, block_position, kernel, thread_index, thread_position
from kernels_cuda.jit.language import Floats, Ints, device, float32, int32, unrolled
from kernels_cuda.jit.toolkit import cuda
from kernels_cuda.runtime.plans import Plan
from kernels_cuda.runtime.views import View
from refimpl import tonemap
from refimpl.backend import Pixels

REC_709 = tuple(map(float32, tonemap.REC_709))

_THREADS = WARP * WARP
_IN_FLIGHT = 8  # The keys that a thread loads at a time.
_DIGIT_BITS = 12
_BUCKETS = 2**_DIGIT_BITS
_BUCKETS_EACH = _BUCKETS // _THREADS
# Shared memory holds the buckets, their sum for each thread and each warp, and a bucket and a rank.
# `_block_sum` has a float for each warp apart from those, as it may start while they are read.
_THREAD_SUMS = _BUCKETS
_WARP_SUMS = _THREAD_SUMS + _THREADS
_FOUND = _WARP_SUMS + WARP
_PARTIAL_SUMS = _FOUND + 2
_SHARED_BYTES = 4 * (_PARTIAL_SUMS + WARP)

_USABLE_STOPS = float32(127)  # Either way from 1. Darker samples are black, brighter ones broken.
_PER_STOP, _KEY_OF_ONE, _UNUSABLE = float32(2**16), 2**23, -1
_STOPS_PER_KEY = float32(1 / _PER_STOP)
_WHOLE = 10_000  # Ranks are worked out in integers, as parts of this.
_PARTS = tuple(round(each * _WHOLE) for each in tonemap.PERCENTILES)
_NOISE_REACH = round(tonemap.NOISE_REACH * _PER_STOP)
_LEAST_GRAIN = float32(tonemap.LEAST_GRAIN * _PER_STOP)
# The fields of the tests for noise, each as a tuple that a loop can index.
_SUSPECTS = tuple(round(test.percentile * _WHOLE) for test in tonemap.NOISE_TESTS)
_DEPTHS = tuple(round(test.depth * _PER_STOP) for test in tonemap.NOISE_TESTS)
_GAPS = tuple(test.gap for test in tonemap.NOISE_TESTS)
_FEATURELESS = tuple(float32(test.featureless) for test in tonemap.NOISE_TESTS)
_FEWEST_LIT = float32(tonemap.FEWEST_LIT)


def log_percentiles(plan: Plan, samples: Pixels[View]) -> View:
    """(images, percentiles) in stops, or zeros for an image with no usable sample."""
    images, height, width, _ = samples.array.shape
    count = height * width
    keys, found = plan.scratch((images, count), np.int32), plan.scratch((images, len(_PARTS)))
    plan.cover(_make_keys, (count, 1, images), describe(samples), keys, count)
    plan.launch(_select, (len(_PARTS), 1, images), keys, count, found, shared_bytes=_SHARED_BYTES)
    return found


@device
def _not_negative(value: float) -> float:
    """NaN stays, and makes its sample unusable."""
    return ZERO if value < ZERO else value


@kernel(128)
@cuda.jit
def _make_keys(first: Block, samples: Image, keys: Ints, count: int) -> None:
    index, _, n = thread_position(first)
    if index < count:
        y, x = divide(index, samples.width)
        red, green, blue = load_colour(samples, locate(samples, n, y, x))
        colour = _not_negative(red), _not_negative(green), _not_negative(blue)
        stops = log2(colour[0] if samples.colours == 1 else dot(colour, REC_709))
        is_usable = magnitude(stops) < _USABLE_STOPS
        key = nearest_int(stops * _PER_STOP) + _KEY_OF_ONE if is_usable else _UNUSABLE
        keys[n * count + index] = key


@device
def _key(keys: Ints, count: int, index: int) -> int:
    return keys[index] if index < count else _UNUSABLE


@device
def _running_sum(values: Ints, own: int) -> tuple[int, int]:
    """Of as many values as a warp has threads: the sum of those before `own`, and that of all."""
    before = total = int32(0)
    for other in range(int32(WARP)):
        total += values[other]
        before = total if other < own else before
    return before, total


@device
def _count(keys: Ints, count: int, least: int, prefix: int, shift: int) -> tuple[int, int]:
    """Count the keys from `least` that start with `prefix`, by their digit `shift` bits up.

    The result is how many lie before this thread's own buckets, and how many there are in all.
    """
    thread, buckets, loaded = thread_index()[0], as_ints(shared_floats()), int_registers(_IN_FLIGHT)
    for i in unrolled(_BUCKETS_EACH):
        buckets[i * _THREADS + thread] = 0
    cuda.syncthreads()
    for start in range(thread, count, _IN_FLIGHT * _THREADS):
        for i in unrolled(_IN_FLIGHT):
            loaded[i] = _key(keys, count, start + i * _THREADS)
        for i in unrolled(_IN_FLIGHT):
            if loaded[i] >= least and loaded[i] >> shift + _DIGIT_BITS == prefix:
                add_atomically(buckets, loaded[i] >> shift & _BUCKETS - 1, 1)
    cuda.syncthreads()
    (warp, lane), own = divide(thread, WARP), int32(0)
    for i in unrolled(_BUCKETS_EACH):
        own += buckets[thread * _BUCKETS_EACH + i]
    buckets[_THREAD_SUMS + thread] = own
    cuda.syncthreads()
    in_warp, warp_total = _running_sum(buckets + (_THREAD_SUMS + warp * WARP), lane)
    if lane == 0:
        buckets[_WARP_SUMS + warp] = warp_total
    cuda.syncthreads()
    before, total = _running_sum(buckets + _WARP_SUMS, warp)
    return before + in_warp, total


@device
def _find(rank: int, before: int) -> tuple[int, int]:
    """The bucket that holds the key of this rank, and that key's rank within the bucket."""
    buckets = as_ints(shared_floats())
    for i in unrolled(_BUCKETS_EACH):
        bucket = thread_index()[0] * _BUCKETS_EACH + i
        if before <= rank < before + buckets[bucket]:
            buckets[_FOUND], buckets[_FOUND + 1] = bucket, rank - before
        before += buckets[bucket]
    cuda.syncthreads()
    return buckets[_FOUND], buckets[_FOUND + 1]


@device
def _percentile(keys: Ints, count: int, least: int, parts: int) -> int:
    """Of the keys from `least` on."""
    before, usable = _count(keys, count, least, 0, _DIGIT_BITS)
    if not usable:
        return int32(_KEY_OF_ONE)
    upper, rank = _find(divide(usable * parts, _WHOLE)[0], before)
    lower, _ = _find(rank, _count(keys, count, least, upper, 0)[0])
    return upper << _DIGIT_BITS | lower


@device
def _block_sum(value: float) -> float:
    (warp, lane), sums = divide(thread_index()[0], WARP), shared_floats() + _PARTIAL_SUMS
    value = warp_sum(value)
    if lane == 0:
        sums[warp] = value
    cuda.syncthreads()
    value = warp_sum(sums[lane])
    cuda.syncthreads()
    return value


@device
def _mean_difference(keys: Ints, count: int, lit: int, gap: int) -> float:
    """Over the pairs of keys that lie this far apart, and are usable but less than `lit`."""
    total = pairs = ZERO
    for start in range(thread_index()[0], count, _IN_FLIGHT * _THREADS):
        for i in unrolled(_IN_FLIGHT):
            index = start + i * _THREADS
            a, b = _key(keys, count, index), _key(keys, count, index + gap)
            is_dim = (min(a, b) != _UNUSABLE) & (max(a, b) < lit)
            total, pairs = total + float32(abs(a - b) * is_dim), pairs + float32(is_dim)
    return _block_sum(total) * reciprocal(larger(_block_sum(pairs), ONE))


@device
def _is_noise(keys: Ints, count: int, lit: int, test: int) -> bool:
    found = ZERO
    for start in range(thread_index()[0], count, _IN_FLIGHT * _THREADS):
        for i in unrolled(_IN_FLIGHT):
            found += float32(_key(keys, count, start + i * _THREADS) >= lit)
    if _block_sum(found) < _FEWEST_LIT:
        return False
    grain = _mean_difference(keys, count, lit, 1)
    spread = _mean_difference(keys, count, lit, _GAPS[test] or divide(count, 3)[0] + 1)
    return grain > _LEAST_GRAIN and grain > _FEATURELESS[test] * spread


@device
def _least_key(keys: Ints, count: int) -> int:
    """The least key that sets the exposure. It leaves out a background of nothing but noise."""
    white = _percentile(keys, count, 0, _PARTS[2])
    for test in range(int32(len(_SUSPECTS))):
        suspect = _percentile(keys, count, 0, _SUSPECTS[test])
        lit = suspect + _NOISE_REACH + 1
        if white - suspect >= _DEPTHS[test] and _is_noise(keys, count, lit, test):
            return lit
    return int32(0)


@kernel(_THREADS)
@cuda.jit
def _select(first: Block, keys: Ints, count: int, found: Floats) -> None:
    percentile, _, n = block_position(first)
    keys += n * count
    key = _percentile(keys, count, _least_key(keys, count), _PARTS[percentile])
    if thread_index()[0] == 0:
        found[n * len(_PARTS) + percentile] = float32(key - _KEY_OF_ONE) * _STOPS_PER_KEY
