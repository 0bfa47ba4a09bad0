"""How close a result must be to the expected one."""

import numpy as np

from bench.images import white


def assert_close(result, expected, tolerance):
    """Within `tolerance` of the range, and one step of the type where that can tip a rounding."""
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    actual, wanted = result.astype(np.float64), expected.astype(np.float64)
    allowed = tolerance * (65535 if result.dtype == np.int16 else white(result.dtype))
    if result.dtype.kind in "ui":
        step = 1 if tolerance else 0
        # A value within `allowed` of a half may round either way. More than that is a bias.
        assert abs((actual - wanted).sum()) <= allowed * actual.size + step * (2 + actual.size / 50)
    else:
        step = np.abs(wanted) * max(np.finfo(result.dtype).eps, np.finfo(np.float32).eps)
    excess = np.abs(actual - wanted) - step
    assert (excess <= allowed).all(), f"off by {excess.max():.3g}, and {allowed:.3g} is allowed"


def errors(result, expected):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    return np.abs(result.astype(np.float64) - expected)
