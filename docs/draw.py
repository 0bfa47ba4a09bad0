"""Draw the manual's pictures from its own examples and figures: `python -m docs.draw`."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from scipy import ndimage

import lumagrid as lg
from bench.images import convert, white
from docs.examples import ROOT, run_examples

PICTURES = ROOT / "docs" / "pictures"
_GAP = 6

# For each picture, its panels, given the variables that its page's examples leave behind.
_PANELS: dict[str, Callable[[dict[str, Any]], list[np.ndarray]]] = {
    "smooth": lambda v: [v["photo"], v["smooth"], v["blurred"]],
    "smooth.denoise": lambda v: [_closer(v[name]) for name in ("noisy", "by_brightness", "clean")],
    "enhance": lambda v: [v["photo"], v["crisp"], v["soft"]],
    "adjust": lambda v: [v[name][:, 300:900] for name in ("backlit", "opened", "punchy")],
    "tone-map": lambda v: [v[name][60:460, 200:900, :3] for name in ("plain", "shown")],
    "upsample": lambda v: [v["photo"], v["edited"].repeat(8, 0).repeat(8, 1), v["result"]],
    "upsample.joint": lambda v: [
        _closer(np.atleast_3d(v[n])) for n in ("photo", "resized", "mask")
    ],
    "masks-and-depth.matte": lambda v: [v["scene"], v["outline"], v["matte"]],
    "masks-and-depth.stereo": lambda v: [v["left"], *_disparities(v["matched"], v["filled"])],
    "masks-and-depth.lidar": lambda v: _disparities(_dots(v["points"]), v["blocks"], v["dense"]),
    "masks-and-depth.upsample": lambda v: [
        _closer(each) for each in _disparities(v["resized"], v["grainy"], v["large"])
    ],
    "network": lambda v: [v["crops"][0], *np.split(v["batch"][0] / 5 + 0.5, 4, axis=2)],
    "training.views": lambda v: _interleaved(v["render"][0], *_view(v, 0), *_view(v, 2)),
    "training.network": lambda v: _interleaved(v["photo"][0], v["wanted"][0], v["learnt"][0]),
}


def _closer(picture: np.ndarray) -> np.ndarray:
    return picture[130:330, 150:450].repeat(2, axis=0).repeat(2, axis=1)


def _disparities(*maps: np.ndarray) -> list[np.ndarray]:
    """From blue for far to red for near, and black for holes."""
    levels = [np.uint8(np.clip(4 * np.nan_to_num(each), 0, 255)) for each in maps]
    colours = [cv2.applyColorMap(each, cv2.COLORMAP_TURBO)[..., ::-1] for each in levels]
    return [each * (level > 0)[..., None] for each, level in zip(colours, levels, strict=True)]


def _dots(points: np.ndarray) -> np.ndarray:
    return ndimage.maximum_filter(np.nan_to_num(points, posinf=0), 3)


def _view(variables: dict[str, Any], index: int) -> list[Any]:
    seen = variables["views"].masked_fill(variables["held_out"], 0.5)
    return [seen[index], variables["corrected"][index]]


def _interleaved(*tensors: Any) -> list[np.ndarray]:
    return [each.detach().permute(1, 2, 0).numpy() for each in tensors]


def draw_picture(picture: str) -> None:
    """A picture is named after its page, and then after a dot if the page has several."""
    panels, page = [], picture.partition(".")[0]
    for panel in _PANELS[picture](run_examples(ROOT / "docs" / f"{page}.md")):
        unit = np.broadcast_to(panel / white(panel.dtype), (*panel.shape[:2], 3))
        panels += [np.clip(unit, 0, 1), np.ones((len(panel), _GAP, 3))]
    lg.write(PICTURES / f"{picture}.jpg", convert(np.hstack(panels[:-1]), "uint8"))


if __name__ == "__main__":
    for each in _PANELS:
        draw_picture(each)
