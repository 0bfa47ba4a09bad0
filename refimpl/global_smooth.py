"""The fast global smoother of Min, Choi, Lu, Ham, Sohn and Do (2014), and the filling of holes.

Along one line of pixels f, the smoother finds the u that minimises

    sum((u[i] - f[i])²) + sum(links[i] * (u[i + 1] - u[i])²)

which is the solution of a tridiagonal system. It does so along all rows and then along all columns,
in three turns with ever weaker links.

Each edge that a weight crosses shrinks it by many powers of ten, so that in a wide hole it would
underflow even float64. The systems are therefore solved on logarithms.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from refimpl._stacks import each_image, require_floats
from refimpl.backend import Call, Fault, Pixels, colours_of

TURNS = 3
WEAKENING = 4  # Of the links, from one turn to the next.
WEAKEST_LINK = 2.0**-100  # No edge cuts a hole off altogether.
# Kernels keep a weight's power of 2 apart from its digits. These are the power of a weight of 0,
# and the power of the least share that one weight can have in its sum with another.
NO_WEIGHT, NEGLIGIBLE = -(2**30), -120


@dataclass(frozen=True, slots=True)
class GlobalSmooth:
    """If it `fills`, only holes change, and the call's weights are a mask of the other pixels."""

    smoothness: float
    sigma_color: float
    fills: bool

    def link_exponent(self, colours: int) -> tuple[float, float]:
        """The a and b for which a link is `2 ** (a - b * sqrt(sum of squared differences))`."""
        strongest = np.log2(max(self.smoothness, WEAKEST_LINK))
        return float(strongest), float(np.log2(np.e) / (self.sigma_color * np.sqrt(colours)))


def global_smooth(
    image: np.ndarray,
    smoothness: float,
    sigma_color: float,
    guide: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Smooth image (H, W, C) by a guide (H, W, G) in 0..1, with weights (H, W, 1)."""
    weights = np.ones((*image.shape[:2], 1)) if weights is None else weights.astype(np.float64)
    if not weights.any():
        return image
    guide = np.where(weights > 0, image, np.nan) if guide is None else guide
    guide = guide[..., : colours_of(guide.shape[2])]
    across = find_links(guide.swapaxes(0, 1), smoothness, sigma_color)
    down = find_links(guide, smoothness, sigma_color)

    # A logarithm has no sign, so the positive and the negative parts are smoothed apart.
    products = np.where(weights > 0, image, 0) * weights
    with np.errstate(divide="ignore"):
        logs = np.log(np.dstack([products, -products, weights]).clip(min=0))
    for turn in range(TURNS):
        logs = solve(logs.swapaxes(0, 1), across / WEAKENING**turn).swapaxes(0, 1)
        logs = solve(logs, down / WEAKENING**turn)
    positive, negative = np.split(np.exp(logs[..., :-1] - logs[..., -1:]), 2, axis=2)
    return np.asarray(positive - negative)


def find_links(guide: np.ndarray, smoothness: float, sigma_color: float) -> np.ndarray:
    """Between each pixel and the next along the first axis: (N, M, G) -> (N - 1, M, 1).

    NaN stands for the hole of an image that guides itself. It has no colour, and so makes no edge.
    """
    squares = np.diff(guide.astype(np.float64), axis=0) ** 2
    distance = np.nan_to_num(np.sqrt(squares.mean(axis=2, keepdims=True)))
    return np.asarray(np.maximum(smoothness * np.exp(-distance / sigma_color), WEAKEST_LINK))


def solve(logs: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Gaussian elimination along the first axis, from the logarithms of f to those of u."""
    pivots = 1 + np.pad(links, ((0, 1), (0, 0), (0, 0)))
    for i, link in enumerate(links):
        pivots[i + 1] += link - link**2 / pivots[i]
    ratios, logs = np.log(links / pivots[:-1]), logs.copy()
    for i, ratio in enumerate(ratios):
        logs[i + 1] = np.logaddexp(logs[i + 1], ratio + logs[i])
    logs -= np.log(pivots)
    for i in reversed(range(len(ratios))):
        logs[i] = np.logaddexp(logs[i], ratios[i] + logs[i + 1])
    return logs


def with_mask(call: Call[np.ndarray]) -> Call[np.ndarray]:
    """A call that fills, with weights of 1 for its valid pixels and 0 for its holes.

    Unless a mask says otherwise, a hole has a channel that is not finite, or is an integer pixel
    whose channels are all 0.
    """
    source = (call.weights or call.image).array
    channels = np.split(source, source.shape[3], axis=3)  # NumPy is slow along so short an axis.
    if source.dtype.kind == "f":
        valid = reduce(np.logical_and, [np.isfinite(each) for each in channels])
    else:
        valid = reduce(np.logical_or, [each != 0 for each in channels])
    return call._replace(
        image=call.image._replace(weighted=True), weights=Pixels(valid.view(np.uint8))
    )


def lacks_data(call: Call[np.ndarray]) -> bool:
    """Whether values are checked, and some image is all holes."""
    assert call.weights is not None
    return bool(call.image.fault) and not call.weights.array.any(axis=(1, 2, 3)).all()


def run(settings: GlobalSmooth, call: Call[np.ndarray]) -> int:
    """This reference as a back end."""
    require_floats(call, 8 * call.image.array.shape[3] + 12)
    if settings.fills and lacks_data(call := with_mask(call)):
        return Fault.NO_DATA

    def compute(image: np.ndarray, *others: np.ndarray) -> np.ndarray:
        guide = others[0] if call.companion else None
        weights = others[-1] if call.weights else None
        smooth = global_smooth(image, settings.smoothness, settings.sigma_color, guide, weights)
        return np.where(others[-1], image, smooth) if settings.fills else smooth

    return each_image(call, compute)
