"""Draw the pictures of the README and the manual, nearly all from their own examples.

`python -m docs.draw` draws them all, and `python -m docs.draw adjust front` only those named.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

import lumagrid as lg
from bench.images import DATA, convert, white, with_camera_noise
from docs.examples import ROOT, run_examples

PICTURES = ROOT / "docs" / "pictures"
_GAP = 6
_QUALITY = 82
_LETTERS = 70  # The picture's width over its labels' height, so that all look alike on a page.
_FRONT_SIDE = 400

Panels = dict[str, np.ndarray]  # By their labels.

# For each picture, its panels, given the variables that its page's examples leave behind.
_PANELS: dict[str, Callable[[dict[str, Any]], Panels]] = {
    "smooth": lambda v: {
        "Photograph": v["photo"],
        "bilateral_filter": v["smooth"],
        "box_blur": v["blurred"],
    },
    "smooth.denoise": lambda v: {
        "Noisy": _closer(v["noisy"]),
        "bilateral_filter": _closer(v["by_brightness"]),
        "color_bilateral": _closer(v["clean"]),
    },
    "denoise": lambda v: {
        **_denoised("A camera's noise", with_camera_noise(v["photo"], 150)),
        **_denoised("White noise of 15", v["noisy"]),
    },
    "enhance": lambda v: {"Photograph": v["photo"], "More detail": v["crisp"], "Less": v["soft"]},
    "adjust": lambda v: {
        "Backlit": v["backlit"],
        "Shadows and highlights": v["opened"],
        "With clarity": v["punchy"],
    },
    "tone-map": lambda v: {
        "One exposure": v["plain"][60:460, 200:900, :3],
        "tone_map": v["shown"][60:460, 200:900, :3],
    },
    "upsample": lambda v: {
        "Photograph": v["photo"],
        "A small copy, edited": _enlarged(v["edited"], 8),
        "bgu_upsample": v["result"],
    },
    "upsample.joint": lambda v: {
        "Guide": _closer(v["photo"]),
        "Bilinear": _closer(v["resized"]),
        "joint_upsample": _closer(v["mask"]),
    },
    "masks-and-depth.matte": lambda v: {
        "Guide": v["scene"],
        "Rough outline": v["outline"],
        "guided_filter": v["matte"],
    },
    "masks-and-depth.stereo": lambda v: {
        "Guide": v["left"],
        "Matched, with holes": _disparity(v["matched"]),
        "fill_holes": _disparity(v["filled"]),
    },
    "masks-and-depth.lidar": lambda v: {
        "Points": _disparity(_dots(v["points"])),
        "Nearest point": _disparity(v["blocks"]),
        "fill_holes": _disparity(v["dense"]),
    },
    "masks-and-depth.upsample": lambda v: {
        "Bilinear": _closer(_disparity(v["resized"])),
        "joint_upsample": _closer(_disparity(v["grainy"])),
        "denoise, then joint_upsample": _closer(_disparity(v["large"])),
    },
    "network": lambda v: {
        "Crop": v["crops"][0],
        **{
            name: v["batch"][0, ..., channel] / 5 + 0.5
            for channel, name in enumerate(["Red", "Green", "Blue", "Zeros"])
        },
    },
    "training.views": lambda v: {
        "Scene": _interleaved(v["render"][0]),
        **_view(v, 0, "Dark"),
        **_view(v, 2, "Cool"),
    },
    "training.network": lambda v: {
        "Photograph": _interleaved(v["photo"][0]),
        "adjust": _interleaved(v["wanted"][0]),
        "The network": _interleaved(v["learnt"][0]),
    },
}


@cache
def _variables(page: str) -> dict[str, Any]:
    return run_examples(ROOT / f"{page}.md")


def _front() -> list[Panels]:
    """The README's picture: four squares before, and beneath them the same four after."""
    readme, depth = _variables("README"), _variables("docs/masks-and-depth")
    room = lg.read(DATA / "interior.exr").pixels[..., :3]
    exposed = np.clip(0.18 * room / np.median(room), 0, 1) ** (1 / 2.2)
    coffee = lg.read(DATA / "coffee.png").pixels / 255
    noisy = convert(np.random.default_rng(0).normal(coffee, 0.08).clip(0, 1), "uint8")
    before = {
        "Backlit": _square(readme["photo"].pixels, 0, 140),
        "HDR, at one exposure": _square(exposed, 110, 390),
        "Noise added, enlarged": _square(_closer(noisy), 0, 100),
        "2% of a depth map": _square(_disparity(_dots(depth["points"])), 60, 320),
    }
    after = {
        "adjust": _square(readme["bright"], 0, 140),
        "tone_map": _square(lg.tone_map(room), 110, 390),
        "denoise": _square(_closer(lg.denoise(noisy)), 0, 100),
        "fill_holes, guided by a photo": _square(_disparity(depth["dense"]), 60, 320),
    }
    return [before, after]


def _square(picture: np.ndarray, top: int, left: int) -> np.ndarray:
    return picture[top : top + _FRONT_SIDE, left : left + _FRONT_SIDE]


def _enlarged(picture: np.ndarray, times: int) -> np.ndarray:
    return picture.repeat(times, axis=0).repeat(times, axis=1)


def _closer(picture: np.ndarray) -> np.ndarray:
    return _enlarged(picture[130:330, 150:450], 2)


def _denoised(label: str, noisy: np.ndarray) -> Panels:
    crop = np.s_[70:330, 250:470]
    return {label: noisy[crop], f"{label}, denoised": lg.denoise(noisy)[crop]}


def _disparity(disparity: np.ndarray) -> np.ndarray:
    """From blue for far to red for near, and black for holes."""
    levels = np.uint8(np.clip(4 * np.nan_to_num(disparity), 0, 255))
    return cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)[..., ::-1] * (levels > 0)[..., None]


def _dots(points: np.ndarray) -> np.ndarray:
    return ndimage.maximum_filter(np.nan_to_num(points, posinf=0), 3)


def _view(variables: dict[str, Any], index: int, name: str) -> Panels:
    seen = variables["views"].masked_fill(variables["held_out"], 0.5)
    predicted = variables["corrected"][index]
    return {f"{name} view": _interleaved(seen[index]), f"{name}, learnt": _interleaved(predicted)}


def _interleaved(tensor: Any) -> np.ndarray:
    return tensor.detach().permute(1, 2, 0).numpy()


def _labelled(panel: np.ndarray, label: str, size: int) -> Image.Image:
    unit = np.clip(np.atleast_3d(panel) / white(panel.dtype), 0, 1)
    image = Image.fromarray(convert(np.broadcast_to(unit, (*panel.shape[:2], 3)), "uint8"))
    pen, font, margin = ImageDraw.Draw(image, "RGBA"), ImageFont.load_default(size), size // 3
    corner = (pen.textlength(label, font) + 2 * margin, image.height)
    pen.rectangle([(0, image.height - size - 2 * margin), corner], fill=(0, 0, 0, 190))
    pen.text((margin, image.height - margin), label, "white", font, anchor="ld")
    return image


def _sheet(rows: list[Panels]) -> Image.Image:
    """The panels of one picture all have the same size."""
    height, width = np.add(next(iter(rows[0].values())).shape[:2], _GAP)
    sheet = Image.new("RGB", (len(rows[0]) * width - _GAP, len(rows) * height - _GAP), "white")
    for y, row in enumerate(rows):
        for x, (label, panel) in enumerate(row.items()):
            sheet.paste(_labelled(panel, label, sheet.width // _LETTERS), (x * width, y * height))
    return sheet


def draw_picture(name: str) -> None:
    """A picture is named after its page, and then after a dot if the page has several."""
    page = f"docs/{name.partition('.')[0]}"
    rows = _front() if name == "front" else [_PANELS[name](_variables(page))]
    _sheet(rows).save(PICTURES / f"{name}.jpg", quality=_QUALITY, optimize=True)


if __name__ == "__main__":
    for each in sys.argv[1:] or ["front", *_PANELS]:
        draw_picture(each)
