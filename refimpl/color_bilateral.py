"""The bilateral filter of Tomasi and Manduchi (1998), by true colour distance.

`exact` is the textbook filter. `by_bins` comes close to it in a time that does not grow with the
spatial sigma: it gathers similar pixels into bins, and lets each bin stand in for its pixels.

Weights are kept as their logarithms to base 2, called exponents, so that they cannot underflow.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from refimpl._stacks import each_image, require_floats
from refimpl.backend import Call

REACH = 2  # A pixel weighs the bins of the cells up to this many from its own.
MOST_LEVELS, MOST_HUES = 12, 3  # A cell's bins along brightness, and across it.
MOST_BINS = MOST_LEVELS * MOST_HUES
HUE_SIGMAS = 2  # A bin is at most one colour sigma tall, and this many wide, if those suffice.
_FADE = 0.5  # Cells. A cell's weight fades out over this distance, so no seam shows.
_PAIRS_AT_ONCE = 2**18  # Of a pixel and a neighbour. This bounds the memory.


@dataclass(frozen=True, slots=True)
class ColorBilateral:
    """With a `cell`, the filter works by bins, and the call's table is their `cell_profile`."""

    sigma_spatial: float
    sigma_color: float
    radius: int  # Of the exact filter's disc.
    cell: int  # 0 for the exact filter.

    def falloffs(self, colours: int) -> tuple[float, float]:
        """What a squared distance in pixels, and a sum of squared differences, take off log2."""
        return falloff(self.sigma_spatial), falloff(self.sigma_color) / colours


class Samples(NamedTuple):
    """Pixels, or the bins that stand in for them. All fields have the same first axes."""

    colour: np.ndarray  # (..., G)
    value: np.ndarray  # (..., C)
    weight: np.ndarray
    variance: np.ndarray  # Of the colours in a bin, as a mean over the channels.

    def at(self, index: object) -> "Samples":
        return Samples(*(field[index] for field in self))  # type: ignore[call-overload]


def falloff(sigma: float) -> float:
    """A Gaussian's exponent is minus this, times the squared distance."""
    return float(np.log2(np.e) / (2 * sigma**2))


def exact(
    image: np.ndarray,
    sigma_spatial: float,
    sigma_color: float,
    radius: int,
    guide: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Average image (H, W, C) over discs, by a guide (H, W, G) in 0..1 and weights (H, W)."""
    height, width, channels = image.shape
    pixels, strictness = _pixels(image, guide, weights, sigma_color)
    tall, wide = min(radius, height - 1), min(radius, width - 1)
    dy, dx = np.mgrid[-tall : tall + 1, -wide : wide + 1]
    in_disc = dy**2 + dx**2 <= radius**2
    dy, dx = dy[in_disc], dx[in_disc]
    spatial = -falloff(sigma_spatial) * (dy**2 + dx**2)

    result = np.empty((height, width, channels))
    for y, x in _in_pieces(range(height), range(width), len(spatial)):
        v, u = y[:, None] + dy, x[:, None] + dx
        inside = (v >= 0) & (v < height) & (u >= 0) & (u < width)
        around = pixels.at((v.clip(0, height - 1), u.clip(0, width - 1)))
        exponents = _exponents(pixels.colour[y, x], strictness[y, x], around) + spatial
        shares = _shares(np.where(inside, exponents, -np.inf))
        mean = np.einsum("pn,pnc->pc", shares, around.value)
        result[y, x] = np.where(shares.any(axis=1, keepdims=True), mean, image[y, x])
    return result


def by_bins(
    image: np.ndarray,
    sigma_spatial: float,
    sigma_color: float,
    cell: int,
    guide: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """As `exact`, but a pixel's neighbours are itself and the bins of the 5×5 cells around it."""
    height, width, channels = image.shape
    pixels, strictness = _pixels(image, guide, weights, sigma_color)
    corners = list(product(range(0, height, cell), range(0, width, cell)))
    bins = {
        (top, left): _splat(pixels.at(np.s_[top : top + cell, left : left + cell]), sigma_color)
        for top, left in corners
    }
    profile, steps = cell_profile(sigma_spatial, cell), range(-REACH, REACH + 1)

    result = np.empty((height, width, channels))
    for top, left in corners:
        near = [(top + i * cell, left + j * cell) for i, j in product(steps, steps)]
        near = [corner for corner in near if corner in bins]
        around = Samples(*map(np.concatenate, zip(*(bins[each] for each in near), strict=True)))
        v, u = np.repeat(near, [len(bins[each].weight) for each in near], axis=0).T - REACH * cell
        rows, columns = range(top, min(top + cell, height)), range(left, min(left + cell, width))
        for y, x in _in_pieces(rows, columns, len(v) + 1):
            own = pixels.at((y, x))
            spatial = profile[y[:, None] - v] + profile[x[:, None] - u]
            exponents = _exponents(own.colour, strictness[y, x], around) + spatial
            shares = _shares(np.column_stack([_log2(own.weight), exponents]))
            mean = shares[:, :1] * own.value + shares[:, 1:] @ around.value
            result[y, x] = np.where(shares.any(axis=1, keepdims=True), mean, image[y, x])
    return result


def cell_profile(sigma_spatial: float, cell: int) -> np.ndarray:
    """The spatial exponent of a cell's bins along one axis, for each pixel that reaches it."""
    length = (2 * REACH + 1) * cell
    distance = np.abs(np.arange(length) - (length - 1) / 2)
    fade = np.minimum((length / 2 - distance) / (_FADE * cell), 1)
    return np.asarray(np.log2(fade) - falloff(sigma_spatial) * distance**2)


def _pixels(
    image: np.ndarray, guide: np.ndarray | None, weights: np.ndarray | None, sigma_color: float
) -> tuple[Samples, np.ndarray]:
    """The pixels as samples, and the falloff by which each judges its neighbours' colours."""
    weight = np.ones(image.shape[:2]) if weights is None else weights.astype(np.float64)
    value = np.where(weight[..., None] > 0, image, 0).astype(np.float64)
    colour = value if guide is None else guide.astype(np.float64)
    has_colour = (weight > 0) | (guide is not None)  # Without one, a hole takes any neighbour.
    samples = Samples(colour, value, weight, variance=np.zeros_like(weight))
    return samples, has_colour * falloff(sigma_color)


def _exponents(colour: np.ndarray, strictness: np.ndarray, around: Samples) -> np.ndarray:
    """(P, N) for P pixels and their N neighbours, before the spatial part is added.

    A bin's variance counts as distance, so one that mixes unlike colours is trusted less.
    """
    difference = around.colour - colour[:, None]
    distance = np.einsum("png,png->pn", difference, difference) / colour.shape[1] + around.variance
    return np.asarray(_log2(around.weight) - strictness[:, None] * distance)


def _shares(exponents: np.ndarray) -> np.ndarray:
    """The weights that exponents (P, N) stand for. Each row adds up to 1, or else is all zero."""
    peak = exponents.max(axis=1, keepdims=True)
    weights = np.exp2(exponents - np.where(np.isfinite(peak), peak, 0))
    return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1))


def _splat(cell: Samples, sigma_color: float) -> Samples:
    """The pixels of one cell, as those of its bins that are not empty."""
    pixels = cell.at(cell.weight > 0)
    if not len(pixels.weight):
        return pixels
    bins = _choose_bins(pixels.colour.astype(np.float32), sigma_color)
    members = (bins == np.unique(bins)[:, None]) * pixels.weight
    weight = members.sum(axis=1)
    members /= weight[:, None]
    colour = members @ pixels.colour
    variance = (members @ pixels.colour**2 - colour**2).mean(axis=1)
    return Samples(colour, members @ pixels.value, weight, variance)


def _choose_bins(colours: np.ndarray, sigma_color: float) -> np.ndarray:
    """A bin for each of a cell's float32 colours (N, G), by brightness and by hue.

    Brightness is the sum of the channels. Hue is how far one channel is from their mean, on the
    same scale, and each cell takes the channel for which that varies the most. So colours of equal
    brightness get different bins.
    """
    channels = colours.shape[1]
    brightness = np.cumsum(colours, axis=1)[:, -1]  # Unlike `sum`, this adds from left to right.
    hues = colours * np.float32(channels) - brightness[:, None]
    hue = hues[:, np.ptp(hues, axis=0).argmax()]
    per_unit = np.float32(1 / (channels * sigma_color))
    level = _cut_evenly(brightness, per_unit, MOST_LEVELS)
    return np.asarray(level * MOST_HUES + _cut_evenly(hue, per_unit / HUE_SIGMAS, MOST_HUES))


def _cut_evenly(values: np.ndarray, per_unit: np.float32, most: int) -> np.ndarray:
    """Which of up to `most` equal parts of their span the values are in."""
    span = np.ptp(values)
    last = np.floor(np.fmin(span * per_unit, most - 1))
    if not last > 0:
        return np.zeros(len(values), np.intp)
    return np.fmin((values - values.min()) * ((last + 1) / span), last).astype(np.intp)


def _in_pieces(rows: range, columns: range, neighbours: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The y and x of all pixels in a rectangle, a bounded number of them at a time."""
    y, x = np.divmod(np.arange(len(rows) * len(columns)), len(columns))
    step = max(_PAIRS_AT_ONCE // neighbours, 1)
    return [
        (y[i : i + step] + rows.start, x[i : i + step] + columns.start)
        for i in range(0, len(y), step)
    ]


def _log2(weights: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log2(weights))


def run(settings: ColorBilateral, call: Call[np.ndarray]) -> int:
    """This reference as a back end."""
    channels = sum(each.array.shape[3] for each in (call.image, call.companion) if each)
    require_floats(call, 4 * channels + 8)
    method, size = (by_bins, settings.cell) if settings.cell else (exact, settings.radius)

    def compute(image: np.ndarray, *others: np.ndarray) -> np.ndarray:
        guide = others[0] if call.companion else None
        weights = others[-1][..., 0] if call.weights else None
        return method(image, settings.sigma_spatial, settings.sigma_color, size, guide, weights)

    return each_image(call, compute)
