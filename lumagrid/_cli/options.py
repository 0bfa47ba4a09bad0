"""The functions' parameters as options, with the defaults that their signatures give."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from lumagrid._cli.streams import input_path
from lumagrid._executor.execute import BACKENDS
from lumagrid._files.formats import BY_SUFFIX
from lumagrid._operators import bgu_fit, blur

Decorator = Callable[[Any], Any]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def numbers(text: str | float) -> list[float]:
    try:
        return [float(part) for part in str(text).split(",")]
    except ValueError:
        raise ValueError(f"give one number or three, as in 0.5,0.4,0.3, not {text!r}") from None


_RANGE = {"type": (float, float), "metavar": "LOW HIGH"}
_PER_CHANNEL = {"type": numbers, "metavar": "X|R,G,B"}
# Where no type is given, it is the default's.
_KINDS: dict[str, dict[str, Any]] = {
    "arithmetic": {"type": click.Choice(blur.ARITHMETICS)},
    "backend": {"type": click.Choice(BACKENDS)},
    "dtype": {"type": click.Choice(["float16", "float32", "float64"])},
    "guide": {"type": FILE},
    "guide_range": _RANGE,
    "input_scale": {"type": float},
    "intensity_levels": {"type": int},
    "mean": _PER_CHANNEL,
    "meter": {"type": FILE},
    "mode": {"type": click.Choice(blur.MODES)},
    "prior": {"type": click.Choice(bgu_fit.PRIORS)},
    "radius": {"type": int},
    "std": _PER_CHANNEL,
    "target_range": _RANGE,
    "valid": {"type": FILE},
    "value_range": _RANGE,
    "weights": {"type": FILE},
}


def _together(*decorators: Decorator) -> Decorator:
    def decorate(callback: Any) -> Any:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return decorate


def options_of(function: Callable[..., Any], **helps: str) -> Decorator:
    """An option for each named parameter of a function, and for its back end."""
    parameters = inspect.signature(function).parameters
    helps["backend"] = "Where to compute."
    return _together(*(_option(parameters[name], text) for name, text in helps.items()))


def _option(parameter: inspect.Parameter, text: str) -> Decorator:
    flag = parameter.name.replace("_", "-")
    spelling = f"--{flag}/--no-{flag}" if isinstance(parameter.default, bool) else f"--{flag}"
    kind = _KINDS.get(parameter.name, {})
    return click.option(spelling, default=parameter.default, help=text, **kind)


def check_options(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Refuse a bad option once, not once for each file: an empty batch is checked but not run."""
    side = max(options.get("size", 1), 1) % (blur.MAX_SIZE + 1)
    try:
        function(np.empty((0, side, side, 3), np.uint16), **options)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def inputs_and_output(output_help: str) -> Decorator:
    return _together(
        click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=input_path),
        click.option("-o", "--output", required=True, metavar="OUTPUT", help=output_help),
        click.option("--overwrite", is_flag=True, help="Replace files that exist."),
        click.option("-r", "--recursive", is_flag=True, help="Take the files in subfolders too."),
    )


image_files = _together(
    inputs_and_output(
        "A file for one input file, or else a folder. A - is standard output or input."
    ),
    click.option(
        "--format",
        "suffix",
        type=click.Choice([suffix[1:] for suffix in BY_SUFFIX], case_sensitive=False),
        help="For an output folder or standard output; by default, each input's.",
    ),
    click.option(
        "--quality",
        type=click.IntRange(1, 100),
        help="For JPEG (by default 95), AVIF (90), HEIC (80), and WebP (by default lossless).",
    ),
    click.option("--compare", is_flag=True, help="Also write before and after, side by side."),
)
