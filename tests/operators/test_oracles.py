"""Every kernel against its reference, over whole images with their borders."""

import numpy as np
import pytest

from bench.images import LAYOUTS, noise, photo
from tests.closeness import assert_close
from tests.table import OPERATORS

# From one pixel, through primes, to just below, at and above whole vectors and whole cells.
SIZES = [
    (1, 1),
    (1, 37),
    (41, 1),
    (2, 3),
    (3, 3),
    (7, 8),
    (8, 15),
    (16, 16),
    (9, 17),
    (31, 33),
    (5, 65),
]
EVERY_TYPE = [(name, dtype) for name, row in OPERATORS.items() for dtype in row.types]
every_operator = pytest.mark.parametrize("name", OPERATORS)


def compare(name, image, backend, *layouts, **options):
    operator = OPERATORS[name]
    expected = operator(image, backend="reference", **options)
    for layout in layouts or ["interleaved"]:
        result = operator(image, layout, backend=backend, **options)
        assert_close(result, expected, operator.tolerance)


@pytest.mark.parametrize(("name", "dtype"), EVERY_TYPE)
def test_types_and_layouts(kernels, name, dtype):
    image = photo(37, 53, OPERATORS[name].example_channels(), dtype)
    compare(name, image, kernels, *LAYOUTS)


@pytest.mark.parametrize(("name", "dtype"), EVERY_TYPE)
def test_channel_counts(kernels, name, dtype):
    for channels in OPERATORS[name].channels:
        compare(name, noise(19, 43, channels, dtype), kernels, "interleaved", "planar")


@every_operator
def test_sizes(kernels, name):
    operator = OPERATORS[name]
    for size in SIZES:
        if min(size) >= operator.smallest:
            for channels in {operator.channels[0], operator.example_channels()}:
                compare(name, noise(*size, channels, operator.usual_type), kernels)


@every_operator
def test_flat_black_and_white(kernels, name):
    dtype = OPERATORS[name].types[0]
    for value in (0, np.iinfo(dtype).max):
        compare(name, np.full((21, 35, 3), value, dtype), kernels)


@every_operator
@pytest.mark.parametrize("size", [(263, 311), (13, 4201)], ids=["photograph", "many-strips"])
def test_larger_images(kernels, name, size):
    compare(name, photo(*size, 3, OPERATORS[name].usual_type), kernels)


@every_operator
@pytest.mark.parametrize("layout", ["interleaved", "planar", "fortran"])
def test_batches(kernels, name, layout):
    images = [noise(11, 23, 3, OPERATORS[name].usual_type, seed) for seed in range(6)]
    compare(name, np.reshape(images, (2, 3, 11, 23, 3)), kernels, layout)


PARAMETERS = [
    *[
        ("blur", {"size": size, "mode": mode})
        for size in (1, 3, 5, 7, 19, 33)
        for mode in ("nearest", "reflect", "mirror", "valid")
    ],
    *[("blur", {"size": 301, "mode": mode}) for mode in ("nearest", "reflect", "mirror")],
    *[("blur-halide", {"mode": mode}) for mode in ("nearest", "reflect", "mirror")],
    *[("bilateral", {"sigma_spatial": cell}) for cell in (1, 2, 7, 17, 32, 100)],
    *[("bilateral", {"sigma_color": sigma}) for sigma in (0.004, 0.13, 0.5, 1, 30)],
    ("bilateral", {"value_range": (-0.5, 3)}),
    *[("laplacian", {"intensity_levels": levels}) for levels in (2, 3, 9, 16, 33)],
    *[("laplacian", {"pyramid_levels": levels}) for levels in (1, 2, 3, 5, 20)],
    ("laplacian", {"detail": -1, "contrast": 0.5}),
    ("laplacian", {"detail": 3, "contrast": 1.5, "clip": False}),
    ("laplacian", {"value_range": (-0.5, 3)}),
    ("tone-map", {"exposure": 1, "dynamic_range": 2, "detail": 1, "saturation": 0.5}),
    *[("bgu", {"cell_size": cell}) for cell in (1, 3, 40)],
    *[("bgu", {"intensity_bins": bins}) for bins in (1, 7, 33)],
    ("bgu", {"prior": "identity", "regularization": 5, "clip": False}),
    ("bgu", {"dtype": "uint8", "value_range": (-0.5, 3), "target_range": (0, 2)}),
    ("bgu-five-outputs", {"prior": "identity"}),
    ("normalize", {"input_scale": -0.5, "dtype": "float64"}),
    ("normalize", {"channels": 3, "dtype": "float16"}),
]


@pytest.mark.parametrize(("name", "options"), PARAMETERS, ids=str)
def test_parameters(kernels, name, options):
    operator = OPERATORS[name]
    for channels in {operator.channels[0], operator.example_channels()}:
        compare(name, noise(45, 70, channels, operator.usual_type), kernels, **options)
