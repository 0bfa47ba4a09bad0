"""A program written against release 0.3.0, which uses every name, argument and flag that it added.

Never change what it calls.
"""

import io
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

import lumagrid as lg
from tests.release.pinning import library_interface, run_command
from tests.release.release_0_2_0 import RGB8, TRUST, UNIT

interface = library_interface

_y, _x = np.ogrid[:20, :28]
DEPTH = (1 + 2 * (_x > 13) + _y / 40).astype(np.float32)
KNOWN = (_x + 3 * _y) % 4 == 0
MASK = np.broadcast_to(np.uint8(255) * (_x > 11), DEPTH.shape)


def _noisy(shape):
    """Two flat halves. NumPy promises that this generator's numbers never change."""
    halves = np.where(np.arange(shape[1]) < shape[1] // 2, 80, 170)
    clean = halves.reshape(-1, *[1] * (len(shape) - 2))
    return np.random.RandomState(0).normal(clean, 8, shape).round().astype(np.uint8)


NOISY, VOLUME = _noisy((48, 64, 3)), _noisy((12, 32, 32))


def _shared(like):
    return {"channel_axis": "auto", "out": np.empty_like(like), "backend": "cpu"}


def library():
    ranges = {"value_range": (0, 4), "guide_range": (0, 255)}
    by_name = {"image": DEPTH, "guide": RGB8, "check_values": True}
    return {
        "guided": lg.guided_filter(RGB8),
        "guided by place": lg.guided_filter(UNIT, 2, 0.001),
        "guided by name": lg.guided_filter(
            radius=3, epsilon=0.02, **by_name, **ranges, **_shared(DEPTH)
        ),
        "global": lg.global_smooth(RGB8),
        "global by place": lg.global_smooth(UNIT, 30, 0.05),
        "global by name": lg.global_smooth(
            smoothness=9, sigma_color=0.1, weights=TRUST, **by_name, **ranges, **_shared(DEPTH)
        ),
        "fill": lg.fill_holes(np.where(KNOWN, DEPTH, np.nan), RGB8),
        "fill zeros": lg.fill_holes(np.uint16(1000 * DEPTH * KNOWN), UNIT),
        "fill by name": lg.fill_holes(
            valid=KNOWN, guide_range=(0, 255), **by_name, **_shared(DEPTH)
        ),
        "denoise": lg.denoise(NOISY),
        "denoise by place": lg.denoise(NOISY, 0.7),
        "denoise by name": lg.denoise(
            image=NOISY, strength=1.2, noise=6, volume=False, check_values=True, **_shared(NOISY)
        ),
        "denoise volume": lg.denoise(VOLUME, volume=True),
        # As a fraction of the range, for which the tolerance of floats is made.
        "noise": lg.estimate_noise(NOISY) / 255,
        "noise of a volume": lg.estimate_noise(image=VOLUME, volume=True) / 255,
    }


def streams():
    lg.write(buffer := io.BytesIO(), RGB8, format="png")
    stored = buffer.getvalue()
    return {"bytes": lg.read(stored).pixels, "file object": lg.read(io.BytesIO(stored)).pixels}


_COMMANDS = {
    "matte.png": "refine mask.png --guide photo.png --radius 4 --epsilon 0.001 --guide-range 0 255",
    "filled.png": "fill sparse.png --guide photo.png --guide-range 0 255",
    "valid.png": "fill sparse.png --guide photo.png --valid known.png",
    "clean.png": "denoise noisy.png --auto --strength 0.8",
    "volume.tif": "denoise stack.tif --auto --volume",
}


def commands():
    inputs = {"photo": RGB8, "mask": MASK, "noisy": NOISY, "known": np.uint8(255) * KNOWN}
    for name, pixels in {**inputs, "sparse": np.uint16(1000 * DEPTH * KNOWN)}.items():
        lg.write(f"{name}.png", pixels)
    tifffile.imwrite("stack.tif", VOLUME, imagej=True, metadata={"axes": "ZYX"})
    for output, line in _COMMANDS.items():
        run_command(f"{line} --output {output}")
    return {f"command {output}": lg.read(output, pages="all").pixels for output in _COMMANDS}


def results():
    return {**library(), **streams(), **commands()}


def store(folder):
    like = lg.Picture(pixels=RGB8, metadata={"Artist": "lumagrid"})
    for name in ("tagged.jpg", "tagged.tif", "tagged.exr"):
        lg.write(name, RGB8, like=like)
    objects = {
        "pictures": {path.name: lg.read(path) for path in sorted(Path().glob("tagged.*"))},
        "step": partial(lg.guided_filter, radius=2),
        "names": {name: getattr(lg, name) for name in lg.__all__},
    }
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))


def reopen(folder):
    objects = pickle.loads((folder / "objects.pickle").read_bytes())
    found = {
        "step": objects["step"](RGB8),
        "names": [name for name, each in objects["names"].items() if each is getattr(lg, name)],
    }
    for name, picture in objects["pictures"].items():
        lg.write(f"again-{name}", picture.pixels, like=picture)
        found[f"pixels of {name}"] = picture.pixels
        found[f"artist of {name}"] = lg.read(f"again-{name}").metadata["Artist"]
    return {f"stored {name}": each for name, each in found.items()}
