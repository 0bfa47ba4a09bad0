"""The table of operators that drives the benchmarks and, through `tests/table.py`, the tests."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

import lumagrid as lg
from bench.images import LAYOUTS, TYPES, convert, to_unit

Arrays = dict[str, np.ndarray]


def _alone(image: np.ndarray) -> Arrays:
    return {"image": image}


def _guided(image: np.ndarray) -> Arrays:
    guide = convert(to_unit(image[..., ::-1, :3]), "uint8")
    return {"image": image, "guide": guide}


def _edited(image: np.ndarray, shrink: tuple[int, int] = (3, 2), outputs: int = 0) -> Arrays:
    source = np.ascontiguousarray(image[..., :: shrink[0], :: shrink[1], :])
    unit = to_unit(source)
    edit = unit * unit * (3 - 2 * unit)
    if outputs:
        edit = edit[..., np.arange(outputs) % edit.shape[-1]] * np.linspace(1, 0.5, outputs)
    return {"source": source, "target": convert(edit, source.dtype), "image": image}


def _weighted(image: np.ndarray, **options: Any) -> Arrays:
    arrays = _edited(image, **options)
    weights = arrays["source"][..., ::-1, :1]
    return {**arrays, "weights": weights.copy() if image.dtype.kind == "f" else to_unit(weights)}


def _holes(image: np.ndarray) -> np.ndarray:
    """Weights with a scatter of holes, and a large one whose middle is out of every reach."""
    y, x = np.ogrid[: image.shape[-3], : image.shape[-2]]
    weights = np.where((y // 13 == 1) & (x // 23 == 1), 0, (3 * y + x * x) % 7).astype(np.float32)
    return np.broadcast_to(weights[..., None], (*image.shape[:-1], 1)).copy()


def _guided_with_holes(image: np.ndarray) -> Arrays:
    return {**_guided(image), "weights": _holes(image)}


def _guided_with_mask(image: np.ndarray) -> Arrays:
    """One pixel in six is valid. So is the first, for the sake of the smallest images."""
    valid = _holes(image) == 1
    valid[..., 0, 0, :] = True
    return {**_guided(image), "valid": valid.view(np.uint8)}


def _shrunk(image: np.ndarray, shrink: tuple[int, int] = (4, 4)) -> Arrays:
    """Grey scores for an RGB picture, and otherwise as many as it has channels."""
    small = image[..., :: shrink[0], :: shrink[1], : 1 if image.shape[-1] == 3 else None]
    return {"small": np.ascontiguousarray(small), "guide": image}


def _shrunk_with_holes(image: np.ndarray) -> Arrays:
    arrays = _shrunk(image, (2, 3))
    return {**arrays, "weights": _holes(arrays["small"])}


@dataclass(frozen=True)
class Operator:
    function: Callable
    options: dict = field(default_factory=dict)
    arrays: Callable = _alone  # From a (..., H, W, C) image to the function's array arguments.
    channels: tuple = (1, 2, 3, 4)
    types: tuple = TYPES
    smallest: int = 1

    def bind(
        self,
        image: np.ndarray,
        layout: str = "interleaved",
        wrap: Callable = lambda array: array,
        **options: Any,
    ) -> partial:
        """The call on this image, with every array in `layout` and then passed through `wrap`."""
        arrange, channel_axis = LAYOUTS[layout]
        arrays = {name: wrap(arrange(array)) for name, array in self.arrays(image).items()}
        first = [arrays.pop("image")] if self.function is lg.tone_map else []
        options = {**self.options, "channel_axis": channel_axis, **options}
        return partial(self.function, *first, **arrays, **options)

    def __call__(
        self, image: np.ndarray, layout: str = "interleaved", **options: Any
    ) -> np.ndarray:
        """The result, with its channels last again."""
        return np.moveaxis(self.bind(image, layout, **options)(), LAYOUTS[layout][1], -1)

    def with_arrays(self, arrays: Arrays) -> "Operator":
        return replace(self, arrays=lambda _: arrays)

    def example_channels(self) -> int:
        return 3 if 3 in self.channels else self.channels[0]


_ANY = (1, 2, 3, 4, 5)
_COMMON_TYPES = ("uint16", "float32", "float64")
SPEC_BGU = {"cell_size": 16, "intensity_bins": 8, "regularization": 0.1, "prior": "identity"}
HALIDE_BLUR = {"mode": "valid", "arithmetic": "halide"}
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}

OPERATORS = {
    "blur": Operator(lg.box_blur, channels=_ANY),
    "blur-halide": Operator(lg.box_blur, HALIDE_BLUR, types=("uint16",), smallest=3),
    "blur-wide": Operator(lg.box_blur, {"size": 11, "mode": "reflect"}, channels=_ANY),
    "bilateral": Operator(lg.bilateral_filter),
    "bilateral-joint": Operator(
        lg.bilateral_filter, {"sigma_spatial": 3, "sigma_color": 0.07}, _guided, (1, 3, 4, 7)
    ),
    "color": Operator(lg.color_bilateral, {"sigma_spatial": 1.5, "radius": 2}, channels=(1, 3, 5)),
    "color-bins": Operator(lg.color_bilateral, {"sigma_spatial": 8}, channels=(1, 3)),
    "color-joint": Operator(
        lg.color_bilateral, {"radius": 2}, _guided_with_holes, (3,), _COMMON_TYPES
    ),
    "guided": Operator(lg.guided_filter),
    "guided-joint": Operator(
        lg.guided_filter, {"radius": 3, "epsilon": 1e-4}, _guided, (1, 3, 5), _COMMON_TYPES
    ),
    "global": Operator(lg.global_smooth, {"sigma_color": 0.05}),
    "global-joint": Operator(lg.global_smooth, {}, _guided_with_holes, (3,), _COMMON_TYPES),
    "fill": Operator(lg.fill_holes, {}, _guided_with_mask, (1, 3, 5), _COMMON_TYPES),
    "denoise": Operator(lg.denoise),
    "laplacian": Operator(lg.local_laplacian),
    "laplacian-paris": Operator(
        lg.local_laplacian,
        {"curve": lg.paris_curve(0.2, 0.5, 0.8), "intensity_levels": 11, "pyramid_levels": 4},
    ),
    "adjust": Operator(lg.adjust, {"shadows": 0.8, "highlights": -0.6, "clarity": 0.5}),
    "tone-map": Operator(lg.tone_map),
    "bgu": Operator(lg.bgu_upsample, {}, _edited),
    "bgu-spec": Operator(lg.bgu_upsample, SPEC_BGU, partial(_edited, shrink=(8, 8))),
    "bgu-weighted": Operator(lg.bgu_upsample, {"cell_size": 5, "intensity_bins": 3}, _weighted),
    "bgu-five-outputs": Operator(lg.bgu_upsample, {}, partial(_edited, outputs=5)),
    "upsample": Operator(lg.joint_upsample, {}, _shrunk, (1, 3, 5)),
    "upsample-holes": Operator(lg.joint_upsample, {}, _shrunk_with_holes, (3,), _COMMON_TYPES),
    "normalize": Operator(lg.normalize, IMAGENET, channels=(3,)),
    "normalize-three": Operator(lg.normalize, {"channels": 3, "dtype": "f4"}, channels=(3,)),
}
