"""A program written against release 0.1.0, which uses every public name, argument and flag.

Never change what it calls. Its records are older than the convention of `reopen`, so what it
stored has tests of its own.
"""

import dataclasses
import pickle
from functools import partial
from pathlib import Path

import numpy as np

import lumagrid as lg
import refimpl.bgu
import refimpl.bilateral
import refimpl.blur
import refimpl.laplacian
import refimpl.normalize
from tests.release.pinning import library_interface, run_command

interface = library_interface

_y, _x = np.ogrid[:12, :16]
UNIT = np.dstack(
    [0.45 + 0.2 * (_x > 7) + 0.04 * np.sin(0.9 * _x + 1.3 * _y + 2 * c) for c in range(3)]
).astype(np.float32)
RGB8 = np.rint(255 * UNIT).astype(np.uint8)
GREY16 = np.rint(4095 * UNIT[..., 1]).astype(np.uint16)
SMALL, EDITED = UNIT[::2, ::2], UNIT[::2, ::2, ::-1] ** 2
FIT = {"cell_size": 3, "intensity_bins": 4, "regularization": 0.01, "prior": "identity"}
RANGES = {"value_range": (0, 2), "target_range": (-1, 1)}
WEIGHTS = SMALL[..., 0]


def _shared(shape=UNIT.shape, dtype="float32", **more):
    return {"channel_axis": -1, "out": np.empty(shape, dtype), "backend": "cpu", **more}


def _gentle(value, level):
    return level + 0.8 * (value - level) + 0.05 * np.sin(6 * (value - level))


def fit():
    options = {"channel_axis": -1, "backend": "cpu", "check_values": False}
    return lg.bgu_fit(source=SMALL, target=EDITED, weights=WEIGHTS, **FIT, **RANGES, **options)


def library():
    checked = {"check_values": True}
    model = fit()
    return {
        "blur": lg.box_blur(RGB8),
        "blur by name": lg.box_blur(image=UNIT, size=5, mode="mirror", **_shared()),
        "blur halide": lg.box_blur(GREY16, 3, mode="valid", arithmetic="halide"),
        "blur planar": lg.box_blur(UNIT.T, 7, mode="reflect", channel_axis=0, backend="reference"),
        "blur of lists": lg.box_blur([[0.0, 0.3, 0.9]]),
        "bilateral": lg.bilateral_filter(RGB8),
        "bilateral by place": lg.bilateral_filter(GREY16, 2, 0.2, value_range=[0, 4095]),
        "bilateral by name": lg.bilateral_filter(
            image=UNIT,
            sigma_spatial=3,
            sigma_color=0.07,
            guide=GREY16,
            guide_range=(0, 4095),
            **_shared(**checked),
        ),
        "laplacian": lg.local_laplacian(RGB8),
        "laplacian by place": lg.local_laplacian(UNIT, -0.5, 0.7, intensity_levels=12),
        "laplacian by name": lg.local_laplacian(
            image=UNIT, detail=2, contrast=1.1, pyramid_levels=3, value_range=(0, 2), clip=False
        ),
        "laplacian curve": lg.local_laplacian(UNIT, curve=_gentle, **_shared(**checked)),
        "paris curve": lg.paris_curve(sigma=0.2, alpha=0.5, beta=0.8)(UNIT, 0.5),
        "tone map": lg.tone_map(UNIT),
        "tone map by name": lg.tone_map(
            hdr=UNIT,
            exposure=-0.5,
            dynamic_range=0.4,
            detail=0.5,
            saturation=0.7,
            **_shared(**checked),
        ),
        "model": model.coefficients,
        "model rebuilt": lg.bgu_apply(lg.BGUModel(**dataclasses.asdict(model)), UNIT),
        "apply": lg.bgu_apply(
            model=model,
            image=UNIT,
            value_range=(0, 2),
            clip=False,
            dtype="f4",
            **_shared(**checked),
        ),
        "upsample": lg.bgu_upsample(RGB8[::2, ::2], EDITED, RGB8),
        "upsample by name": lg.bgu_upsample(
            source=SMALL,
            target=EDITED,
            image=UNIT,
            weights=WEIGHTS,
            clip=True,
            dtype=np.uint8,
            **FIT,
            **RANGES,
            **_shared(dtype="uint8", **checked),
        ),
        "normalize": lg.normalize(RGB8, 0.5, (0.2, 0.3, 0.4)),
        "normalize by name": lg.normalize(
            image=RGB8, mean=[1, 2, 3], std=2, input_scale=0.01, channels=3, dtype="f4", **_shared()
        ),
    }


def references():
    table = refimpl.laplacian.remapping_table(detail=1, contrast=0.9, intensity_levels=5)
    maps = refimpl.bgu.bgu_fit(SMALL, EDITED, 3, 4, 0.01, "global", weights=WEIGHTS)
    return {
        "refimpl blur": refimpl.blur.box_blur(UNIT, 5, "reflect", "exact"),
        "refimpl bilateral": refimpl.bilateral.bilateral_filter(UNIT, 3, 0.07, UNIT[..., :1]),
        "refimpl laplacian": refimpl.laplacian.local_laplacian(UNIT, table, 0.9, 4, 0.02),
        "refimpl bgu": refimpl.bgu.bgu_apply(maps, UNIT, (1 / 8, 1 / 8), origin=(1, 2)),
        "refimpl solve": refimpl.bgu.solve_ldlt(np.eye(3) + 1, UNIT[0, :3]),
        "refimpl normalize": refimpl.normalize.normalize(RGB8, 0.5, 0.25, 1 / 255, 4),
    }


_COMMANDS = {
    "enhance.png": "enhance in.png --detail 2 --contrast 0.9 --intensity-levels 6 "
    "--pyramid-levels 3 --value-range 0 255 --no-clip --backend cpu --overwrite --compare",
    "paris.png": "enhance in.png --paris-curve 0.2 1 1 --clip",
    "smooth.png": "smooth in.png --sigma-spatial 3 --sigma-color 0.07 --guide grey.png "
    "--guide-range 0 4095 --value-range 0 255",
    "blur.png": "blur grey.png --size 3 --mode valid --arithmetic halide --format png",
    "tonemap.png": "tonemap in.png --exposure -0.5 --dynamic-range 4 --detail 0.5 --saturation 0.7",
    "transfer.png": "transfer small.png edited.png in.png --cell-size 3 --intensity-bins 4 "
    "--regularization 0.01 --prior identity --weights small.png --value-range 0 255 "
    "--target-range 0 255 --clip",
    "batch.npy": "normalize in.png in.png --mean 0.5 --std 0.2,0.3,0.4 --input-scale 0.004 "
    "--channels 3 --dtype float32",
}


def files():
    """Run in an empty folder."""
    like = lg.Picture(pixels=RGB8, linear=False, icc_profile=None, metadata={"Artist": "lumagrid"})
    inputs = {"in": RGB8, "grey": GREY16, "small": RGB8[::2, ::2], "edited": 255 - RGB8[::2, ::2]}
    for name, pixels in inputs.items():
        lg.write(path=f"{name}.png", pixels=pixels, like=like)
    results = {}
    for suffix in ("png", "tif", "webp", "exr", "hdr"):
        lg.write(Path(f"copy.{suffix}"), RGB8)
        picture = lg.read(path=f"copy.{suffix}")
        results[f"file {suffix}"] = picture.pixels
        results[f"file {suffix} is linear"] = np.float32(picture.linear)
    for suffix in ("jpg", "tif", "exr"):
        lg.write(f"tagged.{suffix}", RGB8, like=like)
        artist = lg.read(f"tagged.{suffix}").metadata["Artist"]
        results[f"file {suffix} artist"] = np.frombuffer(artist.encode(), np.uint8)
    for output, line in _COMMANDS.items():
        run_command(f"{line} --output {output}")
        saved = np.load(output) if output.endswith("npy") else lg.read(output).pixels
        results[f"command {output}"] = saved
    return results


def results():
    return {**library(), **references(), **files()}


def store(folder):
    """A model, and what a program may have pickled, such as a pipeline that holds our functions."""
    lg.write("stored.exr", UNIT, like=lg.Picture(pixels=UNIT, metadata={"Artist": "lumagrid"}))
    objects = {
        "model": fit(),
        "picture": lg.read("stored.exr"),
        "curve": lg.paris_curve(0.2, 0.5, 0.8),
        "step": partial(lg.box_blur, size=5),
        "error": lg.BackendUnavailableError("no GPU"),
        "names": {name: getattr(lg, name) for name in lg.__all__},
    }
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))
    fit().save(folder / "model.npz")


def reopen(folder):
    return {}
