"""The commands that turn image files into image files."""

from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import lumagrid as lg
from lumagrid._cli.messages import examples, say
from lumagrid._cli.options import FILE, check_options
from lumagrid._cli.results import edits_files
from lumagrid._editing import edits
from lumagrid._editing.layers import Edit
from lumagrid._editing.transfer import learn

_VALUE_RANGE = "Black and white; by default, those of the file's type."
_GUIDE = "An image of the same size whose edges are kept instead."
_GUIDE_RANGE = "Black and white in the guide."
_CLIP = "Clip float results to their range."
_needs_guide = click.option(
    "--guide", type=FILE, required=True, help="A picture of the same scene and size."
)


@click.command(epilog=examples("enhance photo.jpg -o crisp.jpg --detail 0.5 --compare"))
@edits_files(
    lg.local_laplacian,
    detail="0 leaves detail alone, 1 about doubles it, and -1 flattens it.",
    contrast="Scales large differences: below 1 compresses them.",
    intensity_levels="More levels make detail mean smaller differences.",
    pyramid_levels="Features up to 2 to this power in pixels are affected.",
    value_range=_VALUE_RANGE,
    clip=_CLIP,
)
@click.option(
    "--paris-curve",
    "curve",
    type=(float, float, float),
    metavar="SIGMA ALPHA BETA",
    help="The curve of MATLAB's locallapfilt, in place of --detail and --contrast.",
)
def enhance(curve: tuple[float, float, float] | None, **options: Any) -> Edit:
    """Boost or smooth detail without halos (local Laplacian)."""
    options["curve"] = curve and lg.paris_curve(*curve)
    check_options(lg.local_laplacian, options)
    return edits.enhance(**options)


@click.command(epilog=examples("adjust backlit.jpg -o bright.jpg --shadows 0.6 --highlights -0.4"))
@edits_files(
    lg.adjust,
    shadows="From -1 to 1: darkens or brightens the dark regions.",
    highlights="From -1 to 1: darkens or brightens the bright regions.",
    clarity="From -1 to 1: softens or strengthens local contrast.",
    value_range=_VALUE_RANGE,
)
def adjust(**options: Any) -> Edit:
    """Set shadows, highlights and clarity (local Laplacian)."""
    check_options(lg.adjust, options)
    is_idle = not (options["shadows"] or options["highlights"] or options["clarity"])
    if is_idle:
        say("note", "nothing changes without --shadows, --highlights or --clarity")
    return edits.adjust(**options)._replace(changes_nothing=is_idle)


@click.command(epilog=examples("smooth scans/ -o smooth/ --sigma-spatial 4 --format tif"))
@edits_files(
    lg.bilateral_filter,
    sigma_spatial="How far to smooth, in pixels.",
    sigma_color="Steps well above this fraction of the range survive.",
    guide=_GUIDE,
    value_range=_VALUE_RANGE,
    guide_range=_GUIDE_RANGE,
)
def smooth(guide: Path | None, guide_range: Any, **options: Any) -> Edit:
    """Smooth but keep edges (bilateral grid)."""
    check_options(lg.bilateral_filter, options)
    return edits.smooth(**options, **_guide_options(guide, guide_range))


@click.command(
    epilog=examples(
        "denoise night.jpg -o clean.jpg --auto",
        "denoise cells.tif -o clean.tif --auto --volume --strength 1.3",
        "denoise night.jpg -o clean.jpg --sigma-spatial 2 --sigma-color 0.06",
    )
)
@click.option("--auto", is_flag=True, help="Measure the noise and remove just that. Recommended.")
@click.option("--strength", default=1.0, help="With --auto: 0.7 leaves grain, 1.5 smooths more.")
@click.option("--volume", is_flag=True, help="With --auto: use the neighbouring slices of a stack.")
@edits_files(
    lg.color_bilateral,
    sigma_spatial="How far to smooth, in pixels.",
    sigma_color="About twice the noise, as a fraction of the range. Larger steps survive.",
    radius="Be exact over a disc of this many pixels; by default, as --sigma-spatial needs.",
    guide=_GUIDE,
    weights="A grey image that says how much each pixel counts. Black ones are filled in.",
    value_range=_VALUE_RANGE,
    guide_range=_GUIDE_RANGE,
)
def denoise(auto: bool, strength: float, volume: bool, **options: Any) -> Edit:
    """Remove noise: use --auto, which needs no other option.

    Without it, this is a bilateral filter that keeps the edges between colours. Its sigmas must
    suit the noise, or it makes a picture worse.
    """
    for name in options.keys() - {"backend"} if auto else ("strength", "volume"):
        if click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
            problem = "cannot be used with" if auto else "needs"
            raise click.UsageError(f"--{name.replace('_', '-')} {problem} --auto")
    if not auto:
        return _bilateral(**options)
    options = {"strength": strength, "backend": options["backend"]}
    check_options(lg.denoise, options)
    edit_for = partial(edits.denoise_automatically, **options)
    return edit_for()._replace(
        changes_nothing=not strength, for_volumes=edit_for if volume else None
    )


def _bilateral(guide: Path | None, guide_range: Any, weights: Path | None, **options: Any) -> Edit:
    check_options(lg.color_bilateral, options)
    mask = edits.weights_from(lg.read(weights)) if weights else None
    return edits.denoise(mask, **options, **_guide_options(guide, guide_range))


@click.command(epilog=examples("fill depth.png --guide photo.jpg -o filled.png"))
@_needs_guide
@edits_files(
    lg.fill_holes,
    valid="A grey image that is black at the holes. With it, zeros in INPUT are values.",
    guide_range=_GUIDE_RANGE,
)
def fill(guide: Path, guide_range: Any, valid: Path | None, backend: str) -> Edit:
    """Fill the holes of a depth map along a picture's edges.

    Holes are NaN and infinity, clear pixels, and a file's no-data value. In an integer file
    without such a value, they are the zeros.
    """
    check_options(lg.fill_holes, {"guide": guide, "guide_range": guide_range})
    mask = edits.weights_from(lg.read(valid)) if valid else None
    return edits.fill(mask, backend=backend, **_guide_options(guide, guide_range))


@click.command(
    epilog=examples("refine mask.png --guide photo.jpg -o matte.png --radius 40 --epsilon 1e-4")
)
@_needs_guide
@edits_files(
    lg.guided_filter,
    radius="In pixels: more than the distance by which the mask's edge is off.",
    epsilon="Smaller values follow fainter edges. It is a variance, on a scale of 0 to 1.",
    guide_range=_GUIDE_RANGE,
)
def refine(guide: Path, guide_range: Any, **options: Any) -> Edit:
    """Give a rough mask the edges of a picture (guided filter).

    If INPUT is partly transparent, its alpha is the mask, and its colours are kept.
    """
    check_options(lg.guided_filter, {**options, "guide": guide, "guide_range": guide_range})
    return edits.refine(**options, **_guide_options(guide, guide_range))


@click.command(
    epilog=examples(
        "blur photo.jpg -o soft.jpg --size 9", "blur - -o - --format png < in.jpg > out.png"
    )
)
@edits_files(
    lg.box_blur,
    size="The side of the square, in pixels; odd.",
    mode="How the image goes on past its border; valid crops it instead.",
    arithmetic="halide is Halide's 16-bit blur bit for bit, overflow included.",
)
def blur(**options: Any) -> Edit:
    """Average the square around each pixel (box blur)."""
    check_options(lg.box_blur, options)
    return edits.blur(**options)


@click.command(
    epilog=examples(
        "tonemap forest.exr -o forest.jpg --exposure 0.5",
        "tonemap frames/ -o shown/ --meter frames/0001.exr",
    )
)
@edits_files(
    lg.tone_map,
    exposure="Brightens the result by this many stops.",
    dynamic_range="The stops into which the lighting is compressed.",
    detail="0 keeps texture as it is, and 1 doubles it.",
    saturation="1 keeps colours, and 0 gives grey.",
    meter="An image that sets the exposure of all inputs, so that frames do not flicker.",
)
def tonemap(meter: Path | None, **options: Any) -> Edit:
    """Make high dynamic range ready to display.

    In an output folder, OpenEXR and Radiance files become PNG unless --format says otherwise.
    """
    check_options(lg.tone_map, options)
    options["meter"] = edits.meter_from(lg.read(meter)) if meter else None
    return edits.tonemap(**options)


@click.command(epilog=examples("transfer small.png small-edited.png full.tif -o full-edited.tif"))
@click.argument("small_in", type=FILE)
@click.argument("small_out", type=FILE)
@edits_files(
    lg.bgu_upsample,
    cell_size="The side of a grid cell, in pixels of SMALL_IN.",
    intensity_bins="The grid's cells along brightness.",
    regularization="How hard cells are pulled towards the prior.",
    prior="What cells with few pixels do: follow the whole image, or change nothing.",
    weights="A grey image that says how much each pixel of SMALL_IN counts.",
    value_range="Black and white in SMALL_IN and in each INPUT.",
    target_range="Black and white in SMALL_OUT.",
    clip=_CLIP,
)
def transfer(small_in: Path, small_out: Path, weights: Path | None, **options: Any) -> Edit:
    """Repeat a small copy's edit at full size (guided upsampling).

    SMALL_IN is a scaled-down copy of INPUT, and SMALL_OUT is that copy after any edit.
    """
    mask = lg.read(weights) if weights else None
    return learn(lg.read(small_in), lg.read(small_out), mask, **options)


def _guide_options(guide: Path | None, guide_range: Any) -> dict[str, Any]:
    if guide_range and not guide:
        raise click.UsageError("--guide-range needs --guide")
    edges = edits.guide_from(lg.read(guide), guide_range) if guide else None
    return {"guide": edges, "guide_range": guide_range}
