"""Joint bilateral upsampling, after Kopf, Cohen, Lischinski and Uyttendaele (2007).

Each large pixel is a weighted mean of the small pixels around it. A small pixel weighs more the
nearer it is, and the more the guide's colour under it is like that of the large pixel.

The paper has a Gaussian for each of the two. Here the spatial weight is the tent of bilinear
resizing, so a flat guide gives just that. The colour weight has a longer tail than a Gaussian, so
a pixel that is unlike all its neighbours gets a blend of them and not the least unlike one.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from refimpl._stacks import each_image, require_floats
from refimpl.backend import Call, Window

NEAR, FAR = 1, 3  # The tents' radii in small pixels: the usual one, and the one that fills holes.
FAR_SHARE = 1 / 324  # This makes the squared far tent add up to about 1.
DISTRUST = 0.25  # How much of the variance under a small pixel counts as colour distance.


@dataclass(frozen=True, slots=True)
class JointUpsample:
    """The result goes pixel for pixel with the guide, so that is the call's image."""

    sigma_color: float

    def strictness(self, colours: int) -> float:
        """What a sum of squared differences is multiplied by, in the colour weight."""
        return 1 / (colours * (2 * self.sigma_color) ** 2)


def joint_upsample(
    small: np.ndarray,
    guide: np.ndarray,
    sigma_color: float,
    weights: np.ndarray | None = None,
    window: Window | None = None,
) -> np.ndarray:
    """Enlarge small (h, w, C), with weights (h, w), to the size of guide (H, W, G) in 0..1.

    `window` places a guide that is only a piece of the picture.
    """
    window = window or Window(0, 0, *guide.shape[:2])
    rows = Axis(small.shape[0], window.height, window.top, guide.shape[0])
    columns = Axis(small.shape[1], window.width, window.left, guide.shape[1])
    guide = guide.astype(np.float64)
    weight = np.ones(small.shape[:2]) if weights is None else weights.astype(np.float64)
    value = np.where(weight[..., None] > 0, small, 0)

    # Shrink: the guide's mean colour and its variance under each small pixel.
    colour, square = (columns.shrink(rows.shrink(each, 0), 1) for each in (guide, guide**2))
    variance = (square - colour**2).mean(axis=2)

    def neighbours(radius: int) -> list[tuple[tuple[np.ndarray, ...], np.ndarray]]:
        pairs = product(rows.tent(radius), columns.tent(radius))
        return [(np.ix_(v, u), np.outer(down, across)) for (v, down), (u, across) in pairs]

    # The part of the near tent that falls on holes is shared out over the far one.
    near = neighbours(NEAR)
    missing = sum(tent * (weight[at] == 0) for at, tent in near)
    far = [(at, tent**2 * FAR_SHARE * missing) for at, tent in neighbours(FAR) if np.any(missing)]

    sums, total = np.zeros((*guide.shape[:2], small.shape[2])), np.zeros(guide.shape[:2])
    for at, spatial in near + far:
        distance = ((guide - colour[at]) ** 2).mean(axis=2) + DISTRUST * variance[at]
        share = spatial * weight[at] / (1 + distance / (2 * sigma_color) ** 2) ** 4
        sums += share[..., None] * value[at]
        total += share
    own = small[np.ix_(rows.nearest(), columns.nearest())].astype(np.float64)
    return np.asarray(np.divide(sums, total[..., None], out=own, where=total[..., None] > 0))


class Axis:
    """How `small` pixels lie over `large` ones, of which `count` from `start` on are at hand.

    Both cover the same length, so the centre of large pixel i is at small pixel
    (i + ½) × small / large − ½. Whole numbers keep that exact.
    """

    def __init__(self, small: int, large: int, start: int, count: int) -> None:
        self.small, self.large, self.start, self.count = small, large, start, count
        centres = (2 * np.arange(start, start + count) + 1) * small - large
        self.before, rest = np.divmod(centres, 2 * large)
        self.fraction = (rest.astype(np.float32) / np.float32(2 * large)).astype(np.float64)

    def tent(self, radius: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each small pixel under a tent, its index and the tent's height, by large pixel."""
        return [
            (np.clip(self.before + step, 0, self.small - 1), radius - abs(step - self.fraction))
            for step in range(1 - radius, radius + 1)
        ]

    def nearest(self) -> np.ndarray:
        return np.asarray(np.clip(self.before + (self.fraction >= 0.5), 0, self.small - 1))

    def covered(self) -> tuple[np.ndarray, np.ndarray]:
        """The range of large pixels whose centres each small one covers, or else the next one."""
        edges = (2 * np.arange(self.small + 1) * self.large + self.small - 1) // (2 * self.small)
        first = np.clip(edges[:-1] - self.start, 0, self.count - 1)
        return first, np.clip(edges[1:] - self.start, first + 1, self.count)

    def shrink(self, image: np.ndarray, axis: int) -> np.ndarray:
        """The mean of the large pixels that each small one covers."""
        first, stop = self.covered()
        sums = np.insert(np.cumsum(image, axis), 0, 0, axis)
        count = (stop - first).reshape(-1, *[1] * (image.ndim - axis - 1))
        return np.asarray((sums.take(stop, axis) - sums.take(first, axis)) / count)


def run(settings: JointUpsample, call: Call[np.ndarray]) -> int:
    """This reference as a back end. The call's image is the guide, and its companion is small."""
    channels = call.image.array.shape[3] + call.out.array.shape[3]
    require_floats(call, 4 * channels + 2 * (2 * FAR) ** 2)

    def compute(guide: np.ndarray, small: np.ndarray, *weights: np.ndarray) -> np.ndarray:
        weight = weights[0][..., 0] if weights else None
        return joint_upsample(small, guide, settings.sigma_color, weight, call.window)

    return each_image(call, compute)
