"""An image in memory, with what its file said about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Storage(NamedTuple):
    """How a file stored a picture, as far as writing it again needs to know."""

    attribute_types: Mapping[str, str] = {}
    premultiplied: bool = False
    # OpenEXR's data window and display window, each as (x, y, width, height).
    windows: tuple[tuple[int, ...], tuple[int, ...]] | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Picture:
    """What `read` returns, and what `write` takes metadata from.

    `dataclasses.replace` gives a copy with other attributes.

    Attributes
    ----------
    pixels : ndarray
        (height, width) for grey, or else (height, width, channels). Upright, in the file's own
        type, and not premultiplied by alpha.
    linear : bool
        Whether the file says that its values are proportional to light, as OpenEXR and Radiance
        files do, rather than encoded for display.
    icc_profile : bytes or None
        The colour profile. It has not been applied to the pixels.
    metadata : mapping
        Camera data, captions and the like under OpenImageIO's names, such as "Make", "FNumber"
        and "GPS:Latitude".
    """

    __module__ = "lumagrid"

    pixels: np.ndarray
    linear: bool = False
    icc_profile: bytes | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    _storage: Storage = field(default_factory=Storage)

    def __repr__(self) -> str:
        return (
            f"<Picture of {self.pixels.dtype} {self.pixels.shape}, linear={self.linear}, "
            f"{'with' if self.icc_profile else 'no'} profile, {len(self.metadata)} metadata items>"
        )
