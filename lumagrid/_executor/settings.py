"""What an operator tells the executor: its settings, and the layout of a call."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from lumagrid._arrays.axes import Axes, ChannelAxis, Shape
from refimpl.backend import TYPE_RANGES, UNIT, Range, colours_of

# To a type checker, a NumPy array in gives a NumPy array out. Other libraries are optional.
# The order matters: mypy takes the last that fits.
Image = TypeVar("Image", Any, np.ndarray)


class Operand(NamedTuple):
    """What one array of a call means. `Pixels` explains colours, limits and weighted."""

    name: str
    axes: Axes
    dtype: np.dtype
    colours: int = 0
    limits: Range = UNIT
    weighted: bool = False
    range_name: str = ""  # The argument that sets the limits.
    is_guessed: bool = False  # Whether the limits are a 16-bit type's, which data may not fill.
    checked: bool = True  # Whether `check_values` applies to it.
    whole: bool = False  # Whether each tile needs all of it, and not just the same pixels.
    steps: tuple[int, int] | None = None  # Kernels get only the rows and columns this far apart.


class Form(NamedTuple):
    """An argument without its pixels."""

    name: str
    shape: Shape
    dtype: np.dtype

    def numbers(self, axes: Axes) -> Operand:
        """As numbers that kernels take as they are."""
        return Operand(self.name, axes, self.dtype)

    def colours(self, axes: Axes, range_name: str, given: Range | None) -> Operand:
        """As colours within the given range or else the type's, perhaps followed by alpha."""
        colours, limits = colours_of(axes.channels), given or TYPE_RANGES[self.dtype]
        operand = Operand(self.name, axes, self.dtype, colours, limits, range_name=range_name)
        return operand._replace(is_guessed=not given and self.dtype in (np.uint16, np.int16))

    def all_colours(self, axes: Axes, range_name: str, given: Range | None) -> Operand:
        """As `colours`, but no channel is alpha."""
        return self.colours(axes, range_name, given)._replace(colours=axes.channels)


class Layout(NamedTuple):
    """The operands of a call, as in `refimpl.backend.Call`, and what a tile of it needs."""

    image: Operand
    out: Operand
    companion: Operand | None = None
    weights: Operand | None = None
    halo: int = 0  # How many pixels a tile must see beyond its own.
    depth_halo: int = 0  # The same along the last axis of the batch, if that is a volume's depth.
    alignment: int = 1  # Tiles start at multiples of this.
    settings: Any = None  # What kernels get in place of the settings, if that depends on shapes.
    doubt: str = ""  # A warning, if the shapes are allowed but hardly what the caller meant.


class Settings(ABC):
    """An operator's checked parameters, which are hashable.

    Each operator joins this to its frozen dataclass in `refimpl`, which is all that back ends read.
    """

    __slots__ = ()
    KERNELS: ClassVar[str]  # The name of the operator's module in each back end.
    INPUTS: ClassVar[Sequence[str]] = ("image",)  # What users call the image, companion, weights.
    VALUES: ClassVar[int] = 0  # The input whose quantity the result holds, and whose name it takes.
    WEIGHS_BY_RATIOS: ClassVar[bool] = True  # If so, the executor may scale the weights.

    @abstractmethod
    def lay_out(self, channel_axis: ChannelAxis, *inputs: Any, **_: Any) -> Layout:
        """Check that the inputs suit each other. There is a `Form` or None for each of `INPUTS`."""
