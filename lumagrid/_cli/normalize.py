"""The command that turns image files into one array for a network."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import click
import numpy as np

import lumagrid as lg
from lumagrid._atomic import replacing
from lumagrid._cli.batch import for_each_picture
from lumagrid._cli.messages import examples, say
from lumagrid._cli.options import check_options, inputs_and_output, options_of
from lumagrid._cli.plan import find_images, require_absent
from lumagrid._cli.streams import opened
from lumagrid._editing import layers
from lumagrid._files.pixels import as_rgb, is_opaque


class _Stack:
    """A .npy file that grows by one image at a time, so that a folder need not fit in memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._shape: tuple[int, ...] = ()
        self._dtype = np.dtype(None)
        self.count = 0

    def append(self, image: np.ndarray) -> None:
        if not self.count:
            self._shape, self._dtype = image.shape, image.dtype
            self.write_header()
        elif image.shape != self._shape:
            raise ValueError(
                f"it is {image.shape[1]}×{image.shape[0]} and the first image is "
                f"{self._shape[1]}×{self._shape[0]}: resize it, or give it an array of its own"
            )
        elif image.dtype != self._dtype:
            raise ValueError(f"it gives {image.dtype} and the first {self._dtype}: pass --dtype")
        self._file.write(image.data)
        self.count += 1

    def write_header(self) -> None:
        # NumPy pads headers so that the first axis can grow without moving the data.
        shape = (self.count, *self._shape)
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(
            self._file, {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        )


@click.command(epilog=examples("normalize crops/ -o batch.npy --mean 0.5 --std 0.2,0.3,0.2"))
@inputs_and_output("The .npy file, of shape (images, height, width, channels).")
@options_of(
    lg.normalize,
    mean="Subtracted from each channel, after scaling.",
    std="Divides each channel, last.",
    input_scale="By default, what takes the file's white to 1.",
    channels="4 adds a channel of zeros, and 3 does not.",
    dtype="By default float16 for 8-bit files, float32 for 16-bit ones, and a float file's own.",
)
def normalize(
    inputs: Sequence[Path], output: str, overwrite: bool, recursive: bool, **options: Any
) -> int:
    """Scale, centre and stack images of one size for a network.

    Prints the file behind each row of the array, in order.
    """
    check_options(lg.normalize, options)
    destination = Path(output)
    if destination.suffix.lower() != ".npy":
        raise click.UsageError(f"the output must be a .npy file, not {output}")
    if not overwrite:
        require_absent(destination)
    sources = [each.path for each in find_images(inputs, recursive, destination)]
    destination.parent.mkdir(parents=True, exist_ok=True)
    with replacing(destination) as temporary, open(temporary, "wb") as file:
        rows = _fill(_Stack(file), sources, options)
    click.echo("\n".join(map(str, rows)))
    return int(len(rows) < len(sources))


def _fill(stack: _Stack, sources: list[Path], options: dict[str, Any]) -> list[Path]:
    """Append each good file, and return those files."""
    rows = []

    def append(index: int, picture: lg.Picture, read_ahead: Callable[[], None]) -> None:
        read_ahead()  # Normalising takes far less time than reading.
        colours, alpha = layers.shown(picture)
        if not is_opaque(alpha):
            say("warning", f"{sources[index]}: alpha was dropped")
        if colours.pixels.shape[-1] + alpha.shape[-1] < layers.meanings(picture).total:
            say("warning", f"{sources[index]}: its further bands were dropped")
        try:
            stack.append(lg.normalize(as_rgb(colours.pixels), **options))
        except OSError as error:  # Part of a row would shift all the later ones.
            raise click.ClickException(f"cannot write the array: {error.strerror}") from None
        rows.append(sources[index])

    for_each_picture(
        sources, lambda index: lg.read(opened(sources[index])), append, options["backend"]
    )
    if not rows:
        raise click.exceptions.Exit(1)
    stack.write_header()
    return rows
