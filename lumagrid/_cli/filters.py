"""The commands that turn image files into image files."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

import lumagrid as lg
from lumagrid._cli import edits, light
from lumagrid._cli.batch import for_each_picture
from lumagrid._cli.options import FILE, check_options, image_files, options_of
from lumagrid._cli.plan import plan_jobs, require_absent
from lumagrid._files.formats import format_of, has_image_suffix
from lumagrid._files.pixels import as_type, split_alpha

_VALUE_RANGE = "Black and white; by default, those of the file's type."
_CLIP = "Clip float results to their range."


@click.command()
@image_files
@options_of(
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
def enhance(curve: tuple[float, float, float] | None, **options: Any) -> int:
    """Boost or smooth detail without halos (local Laplacian)."""
    files = _take_files(options)
    options["curve"] = curve and lg.paris_curve(*curve)
    check_options(lg.local_laplacian, options)
    return _run(partial(edits.enhance, **options), **files)


@click.command()
@image_files
@options_of(
    lg.bilateral_filter,
    sigma_spatial="How far to smooth, in pixels.",
    sigma_color="Steps well above this fraction of the range survive.",
    guide="An image of the same size whose edges are kept instead.",
    value_range=_VALUE_RANGE,
    guide_range="Black and white in the guide.",
)
def smooth(guide: Path | None, guide_range: Any, **options: Any) -> int:
    """Smooth but keep edges (bilateral grid)."""
    files = _take_files(options)
    check_options(lg.bilateral_filter, options)
    if guide_range and not guide:
        raise click.UsageError("--guide-range needs --guide")
    edges = edits.binnable(lg.read(guide), guide_range) if guide else None
    return _run(partial(edits.smooth, guide=edges, guide_range=guide_range, **options), **files)


@click.command()
@image_files
@options_of(
    lg.box_blur,
    size="The side of the square, in pixels; odd.",
    mode="How the image goes on past its border; valid crops it instead.",
    arithmetic="halide is Halide's 16-bit blur bit for bit, overflow included.",
)
def blur(**options: Any) -> int:
    """Average the square around each pixel (box blur)."""
    files = _take_files(options)
    check_options(lg.box_blur, options)
    return _run(partial(edits.blur, **options), **files)


@click.command()
@image_files
@options_of(
    lg.tone_map,
    exposure="Brightens the result by this many stops.",
    dynamic_range="The stops into which the lighting is compressed.",
    detail="0 keeps texture as it is, and 1 doubles it.",
    saturation="1 keeps colours, and 0 gives grey.",
)
def tonemap(**options: Any) -> int:
    """Make high dynamic range ready to display.

    In an output folder, OpenEXR and Radiance files become PNG unless --format says otherwise.
    """
    files = _take_files(options)
    check_options(lg.tone_map, options)
    return _run(partial(edits.tonemap, **options), **files, usual_suffix=_display_suffix)


@click.command()
@click.argument("small_in", type=FILE)
@click.argument("small_out", type=FILE)
@image_files
@options_of(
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
def transfer(small_in: Path, small_out: Path, weights: Path | None, **options: Any) -> int:
    """Repeat a small copy's edit at full size (guided upsampling).

    SMALL_IN is a scaled-down copy of INPUT, and SMALL_OUT is that copy after any edit.
    """
    files = _take_files(options)
    if weights:
        options["weights"] = as_type(split_alpha(lg.read(weights).pixels)[0], "float32").mean(2)
    return _run(edits.learn_transfer(lg.read(small_in), lg.read(small_out), **options), **files)


COMMANDS = (enhance, smooth, blur, tonemap, transfer)


def _take_files(options: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the options that are about files, which leaves the operator's."""
    names = ("inputs", "output", "overwrite", "suffix", "compare")
    return {name: options.pop(name) for name in names}


def _display_suffix(source: Path) -> str:
    return ".png" if has_image_suffix(source) and format_of(source).linear else source.suffix


def _run(
    edit: edits.Edit,
    inputs: Sequence[Path],
    output: str,
    overwrite: bool,
    suffix: str | None,
    compare: bool,
    usual_suffix: Callable[[Path], str] = lambda source: source.suffix,
) -> int:
    jobs = plan_jobs(inputs, output, suffix, compare, usual_suffix)

    def admit(index: int) -> None:
        for path in jobs[index].outputs:
            require_absent(path)

    def finish(index: int, before: lg.Picture) -> None:
        job = jobs[index]
        after = edit(before, job.result)
        job.result.parent.mkdir(parents=True, exist_ok=True)
        save(job.result, light.encoded_for(job.result, after))
        if job.comparison:
            save(job.comparison, light.side_by_side(before, after))

    sources = [job.source for job in jobs]
    return min(for_each_picture(sources, finish, None if overwrite else admit), 1)


def save(path: Path, picture: lg.Picture) -> None:
    lg.write(path, picture.pixels, like=picture)
