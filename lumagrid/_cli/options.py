"""The functions' parameters as options, with the defaults that their signatures give."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
import numpy as np

from lumagrid._cli.streams import input_path
from lumagrid._files.formats import BY_SUFFIX
from lumagrid._operators import blur

Decorator = Callable[[Any], Any]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def numbers(text: str | float) -> list[float]:
    try:
        return [float(part) for part in str(text).split(",")]
    except ValueError:
        raise ValueError(f"give one number or three, as in 0.5,0.4,0.3, not {text!r}") from None


# The types of the parameters whose annotations do not give them.
_KINDS: dict[str, dict[str, Any]] = {
    "dtype": {"type": click.Choice(["float16", "float32", "float64"])},
    **{name: {"type": FILE} for name in ("guide", "meter", "valid", "weights")},
    **{name: {"type": numbers, "metavar": "X|R,G,B"} for name in ("mean", "std")},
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
    kind = _KINDS.get(parameter.name) or _kind_of(parameter.annotation)
    return click.option(spelling, default=parameter.default, help=text, **kind)


def _kind_of(annotation: Any) -> dict[str, Any]:
    if get_origin(annotation) is Literal:
        return {"type": click.Choice(get_args(annotation))}
    if annotation == tuple[float, float] | None:
        return {"type": (float, float), "metavar": "LOW HIGH"}
    # Without a type, Click takes that of the default.
    return {"type": {int | None: int, float | None: float}.get(annotation)}


def check_options(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Refuse a bad option once, not once for each file: an empty batch is checked but not run."""
    side = max(options.get("size", 1), 1) % (blur.MAX_SIZE + 1)
    empty = np.empty((0, side, side, 3), np.uint16)
    try:
        function(empty, **options | ({"guide": empty} if options.get("guide") else {}))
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
        "A file for one input file, or else a folder. Use - here or as INPUT for a pipe."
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
