"""Each vector operation against NumPy. `test_processes` repeats this for other targets."""

import numba
import numpy as np
import pytest
import scipy.linalg
from numba import float32, float64, int32

from kernels_cpu import simd
from kernels_cpu.rows.powers import quick_exp2
from kernels_cpu.rows.solve import solve
from kernels_cpu.runtime import tiles
from kernels_cpu.runtime.records import address_of
from kernels_cpu.simd import LANES, STORAGE, load, pointer, store

RANDOM = np.random.default_rng(0)


def lanewise(operation, result_type, *arrays):
    """Apply a function of two vectors to arrays whose length is a multiple of LANES."""
    operation = numba.njit(operation)
    result = np.empty(len(arrays[0]), result_type)
    kind, result_kind = (STORAGE.get(each.dtype.char, int32) for each in (arrays[0], result))

    @numba.njit
    def apply(first, second, out, count):
        a, b = pointer(address_of(first), kind), pointer(address_of(second), kind)
        for i in range(0, count, LANES):
            store(pointer(address_of(out), result_kind) + i, operation(load(a + i), load(b + i)))

    apply(*(each.view(np.uint8) for each in (arrays[0], arrays[-1], result)), len(result))
    return result


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (lambda a, b: (a + b) / (2 - b) * 0.5, lambda a, b: (a + b) / (2 - b) * 0.5),
        (lambda a, b: simd.unfused_product(a, b) + a, lambda a, b: a * b + a),
        (lambda a, b: simd.lerp(a, b, 0.25), lambda a, b: a + (b - a) * 0.25),
        (lambda a, b: simd.minimum(simd.maximum(a, 0), b), lambda a, b: np.fmin(np.fmax(a, 0), b)),
        (lambda a, b: simd.where_less(a, b, 7, b), lambda a, b: np.where(a < b, 7, b)),
        (
            lambda a, b: simd.where_equal(simd.floor(a), 1, a, b),
            lambda a, b: np.where(a // 1 == 1, a, b),
        ),
        (lambda a, b: simd.split(simd.join((a, b, b, a * 2)) + 1)[3], lambda a, _: a * 2 + 1),
        (lambda a, _: simd.nearest(simd.absolute(a)), lambda a, _: np.rint(np.abs(a))),
    ],
)
def test_float_arithmetic(operation, expected):
    a, b = RANDOM.normal(0, 3, (2, 256)).astype(np.float32)
    a[:5] = np.nan, 0.5, 1.5, -2.5, 1e30
    np.testing.assert_array_equal(lanewise(operation, np.float32, a, b), expected(a, b))


def test_total():
    whole = RANDOM.integers(-1000, 1000, 64).astype(np.float32)
    result = lanewise(lambda a, _: a * 0 + simd.total(a), np.float32, whole)
    np.testing.assert_array_equal(result, whole.reshape(-1, LANES).sum(axis=1).repeat(LANES))


def test_quick_powers_of_two():
    exponents = np.linspace(-125, 127, 4096, dtype=np.float32)
    exponents[:4] = -np.inf, -1e30, -200, 0
    result = lanewise(
        lambda a, b: simd.split(quick_exp2(simd.join((b, a))))[1], np.float32, exponents
    )
    np.testing.assert_array_equal(result[:4], [0, 0, 0, 1])
    np.testing.assert_allclose(result[4:], np.exp2(exponents[4:]), rtol=4e-6)


def test_integer_arithmetic():
    a, b = RANDOM.integers(-1000, 1000, (2, 64), np.int32)

    def mixture(a, b):
        return ((a * b >> 2) + (a << 3) - (b & 5) + simd.iota()) + simd.largest(a)

    largest = a.reshape(-1, LANES).max(axis=1).repeat(LANES)
    expected = (a * b >> 2) + (a << 3) - (b & 5) + np.arange(64) % LANES + largest
    np.testing.assert_array_equal(lanewise(mixture, np.int32, a, b), expected)
    as_floats = lanewise(lambda a, _: simd.bitcast(a, float32), np.float32, a)
    np.testing.assert_array_equal(as_floats.view(np.int32), a)


def test_every_float16_widens_exactly():
    bits = np.arange(2**16).astype(np.uint16).view(np.float16)
    result = lanewise(lambda half, _: simd.convert(half, float32), np.float32, bits)
    np.testing.assert_array_equal(result, bits)


def test_float16_rounds_as_numpy_does():
    halves = np.arange(0x7C01).astype(np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    near = [halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)]
    values = np.concatenate([*near, np.float32([65519.996, 65520, 1e38, 1e-45, np.nan])])
    values = np.resize(np.concatenate([values, -values]), 2**18)
    half = STORAGE["e"]
    result = lanewise(lambda v, _: simd.narrow(v, half), np.float16, values)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(result, values.astype(np.float16))
    np.testing.assert_array_equal(np.signbit(result), np.signbit(values))


@pytest.mark.parametrize("kind", "BHh")
def test_integers_round_and_saturate(kind):
    edges = [
        -np.inf,
        -1e30,
        -1,
        0.49,
        0.5,
        1.5,
        2.5,
        254.5,
        255.5,
        4e4,
        65535.4,
        65536,
        1e30,
        np.inf,
    ]
    values, dtype = np.resize(np.float32(edges), 16), STORAGE[kind]
    result = lanewise(lambda v, _: simd.narrow(v, dtype), kind, values)
    np.testing.assert_array_equal(
        result, np.clip(np.rint(values), np.iinfo(kind).min, np.iinfo(kind).max)
    )


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_pixels_come_apart_and_go_back(channels):
    @numba.njit
    def there_and_back(pixels, planes, copy):
        apart = simd.load_pixels(pointer(address_of(pixels), numba.uint16), channels)
        for c in range(channels):
            store(pointer(address_of(planes[c]), float32), apart[c])
        simd.store_pixels(pointer(address_of(copy), numba.uint16), apart)

    pixels = RANDOM.integers(0, 65536, (LANES, channels), np.uint16)
    planes, copy = np.zeros((channels, LANES), np.float32), np.zeros_like(pixels)
    there_and_back(pixels, planes, copy)
    np.testing.assert_array_equal(planes.T, pixels)
    np.testing.assert_array_equal(copy, pixels)


@pytest.mark.parametrize("run", [2, 4])
def test_gather(run):
    @numba.njit
    def fetch(table, offsets, out):
        runs = simd.gather(
            pointer(address_of(table), float32), pointer(address_of(offsets), int32), run
        )
        found = simd.columns(runs)
        for k in range(run):
            store(pointer(address_of(out[k]), float32), found[k])

    table, offsets = RANDOM.random(100, np.float32), RANDOM.integers(0, 96, LANES, np.int32)
    out = np.zeros((run, LANES), np.float32)
    fetch(table, offsets, out)
    np.testing.assert_array_equal(out, table[offsets + np.arange(run)[:, None]])


def test_permute_wraps_round():
    @numba.njit
    def pick(values, lanes, out):
        picks = load(pointer(address_of(lanes), int32))
        picked = simd.permute(load(pointer(address_of(values), float32)), picks)
        store(pointer(address_of(out), float32), picked)

    values, lanes = RANDOM.random(LANES, np.float32), RANDOM.integers(0, 3 * LANES, LANES, np.int32)
    out = np.zeros_like(values)
    pick(values, lanes, out)
    np.testing.assert_array_equal(out, values[lanes % LANES])


def test_long_vectors():
    @numba.njit
    def scale_each(values, gains, out):
        repeated = simd.repeat(load(pointer(address_of(gains), float32)), 4)
        parts = simd.split(
            simd.load_like(pointer(address_of(values), float32), repeated) * repeated
        )
        for k in range(4):
            store(pointer(address_of(out[k]), float32), parts[k])

    values, gains = RANDOM.random((4, LANES), np.float32), RANDOM.random(LANES, np.float32)
    out = np.zeros_like(values)
    scale_each(values, gains, out)
    np.testing.assert_array_equal(out, values * gains)


@numba.njit
def _solve(moments, offsets, prior, strength, out):
    systems, lanes = pointer(address_of(moments), float64), pointer(address_of(offsets), int32)
    solve(
        systems,
        lanes,
        3,
        pointer(address_of(prior), float64),
        strength,
        pointer(address_of(out), float64),
    )


@pytest.mark.parametrize("spread", [1, 1e-3, 1e-6, 0])
def test_the_ldlt_kernel_is_scipys_cholesky(spread):
    pixels = RANDOM.random((LANES, 1, 4)) + spread * RANDOM.normal(size=(LANES, 256, 4))
    moments = np.dstack([pixels, RANDOM.random((LANES, 256, 3))]).mT @ pixels
    prior, strength, out = RANDOM.random((3, 4)), 1e-6, np.zeros((3, 4, LANES))
    _solve(moments, np.arange(LANES, dtype=np.int32) * 28, prior, strength, out)
    for lane, system in enumerate(moments):
        matrix = system[:4] + strength * np.eye(4)
        expected = scipy.linalg.solve(matrix, (system[4:] + strength * prior).T, assume_a="pos").T
        bound = 10 * np.finfo(float).eps * np.linalg.cond(matrix) * np.abs(expected).max()
        assert np.abs(out[..., lane] - expected).max() <= bound


@pytest.mark.parametrize("threads", [1, 2, 7, 32])
@pytest.mark.parametrize("shape", [(1, 2560, 1536), (3, 100, 5000), (500, 64, 64), (1, 1, 10**7)])
def test_shares_are_even_and_cover_everything_once(threads, shape):
    images, rows, columns = shape
    shares = tiles.share_out((tiles.Stage(rows, columns, 768, band=256),), images, threads)
    covered = np.zeros((images * rows, columns), np.uint8)
    for share in map(tiles.Share._make, shares):
        part = covered[share.start : share.stop, share.left : share.right]
        part += 1
        assert part.size < 1.1 * covered.size / threads
    assert (covered == 1).all()
