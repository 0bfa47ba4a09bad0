"""A fitted guided-upsampling model, and its file format."""

import os
import tokenize
import zipfile
import zlib
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from lumagrid import _checks
from lumagrid._atomic import replacing
from refimpl.backend import require_room

FORMAT_VERSION = 1
MAX_CELL_SIZE = 1024
MAX_INTENSITY_BINS = 256
_SMALL_ENTRY_BYTES = 4096


def nodes_along(extent: int, cell_size: int) -> int:
    """How many grid nodes enclose this many source pixels."""
    return -(-extent // cell_size) + 1


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BGUModel:
    """An edit, as a grid of affine colour maps. `bgu_fit` makes it and `bgu_apply` uses it.

    It is immutable, and can be pickled or saved.

    Attributes
    ----------
    coefficients : ndarray
        Read-only float32, (batch..., rows, columns, intensity_bins + 1, outputs, inputs + 1). Each
        map takes colours in 0..1, followed by a 1, to the target's channels in 0..1.
    source_size : (int, int)
        The height and width of the images that it was fitted on.
    cell_size : int
        The source pixels from one node to the next.
    target_dtype : dtype
        The type of the target, and by default of results.
    target_range : (float, float) or None
        The target's black and white, if they are not those of its type.
    keeps_alpha : bool
        Whether an image's alpha passes through, as it does if source and target had equal channels.
    has_channel_axis : bool
        Whether the target had an axis for channels. Results with one channel follow suit.
    """

    __module__ = "lumagrid"

    coefficients: np.ndarray
    source_size: tuple[int, int]
    cell_size: int
    target_dtype: np.dtype
    target_range: tuple[float, float] | None
    keeps_alpha: bool
    has_channel_axis: bool

    def __post_init__(self) -> None:
        height, width = (_checks.whole("source_size", n, 1, 2**40) for n in self.source_size)
        cell = _checks.whole("cell_size", self.cell_size, 1, MAX_CELL_SIZE)
        dtype = _checks.result_type(self.target_dtype)
        limits = _checks.value_range("target_range", self.target_range)
        maps = np.asarray(self.coefficients)
        # Kernels index the grid without checks, so its shape must be beyond doubt.
        if not (
            maps.ndim >= 5
            and maps.dtype.name == "float32"
            and maps.shape[-5:-3] == (nodes_along(height, cell), nodes_along(width, cell))
            and 2 <= maps.shape[-3] <= MAX_INTENSITY_BINS + 1
            and maps.shape[-2] >= 1
            and maps.shape[-1] in (2, 4)
            and (not self.keeps_alpha or maps.shape[-2] == maps.shape[-1] - 1)
        ):
            raise ValueError(
                f"coefficients of type {maps.dtype} and shape {maps.shape} do not fit a "
                f"{height}×{width} source with cell_size={cell}"
            )
        # An array over `bytes` can never be made writable again.
        frozen = np.frombuffer(maps.astype(np.float32, copy=False).tobytes(), np.float32)
        self.__dict__.update(
            coefficients=frozen.reshape(maps.shape),
            source_size=(height, width),
            cell_size=cell,
            target_dtype=dtype,
            target_range=limits,
            keeps_alpha=bool(self.keeps_alpha),
            has_channel_axis=bool(self.has_channel_axis),
        )

    def __repr__(self) -> str:
        *batch, _, _, depth, outputs, terms = self.coefficients.shape
        return (
            f"<BGUModel from {terms - 1} to {outputs} channels of {self.target_dtype}, "
            f"source_size={self.source_size}, cell_size={self.cell_size}, "
            f"intensity_bins={depth - 1}, batch={tuple(batch)}>"
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, atomically, as a `.npz` file without pickles."""
        self._require_finite()
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays.update(target_dtype=self.target_dtype.name, target_range=self.target_range or ())
        with replacing(path) as temporary, open(temporary, "wb") as file:
            np.savez(file, lumagrid_bgu_version=FORMAT_VERSION, **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "BGUModel":
        """Read a model that this or any earlier release saved.

        Raises `ValueError` if the file is damaged, is not a model, or is from a later release.
        """
        with open(path, "rb") as file:
            try:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    version = _checks.whole(
                        "its version", _small(archive, "lumagrid_bgu_version"), 1, 2**31
                    )
                    if version == FORMAT_VERSION:
                        return cls._from_archive(archive)
            except _DAMAGE as error:
                raise ValueError(
                    f"{os.fspath(path)} is damaged, or is not a BGU model ({error}): "
                    "fit and save the model again"
                ) from error
        raise ValueError(
            f"{os.fspath(path)} has model format {version}, and this release reads format "
            f"{FORMAT_VERSION}: upgrade lumagrid"
        )

    @classmethod
    def _from_archive(cls, archive: Any) -> "BGUModel":
        size = sum(member.file_size for member in archive.zip.infolist())
        require_room(size, "its arrays", "no fit gives a model that large")
        values = {f.name: _small(archive, f.name) for f in fields(cls) if f.name != "coefficients"}
        values["target_range"] = values["target_range"] or None
        model = cls(coefficients=archive["coefficients"], **values)
        model._require_finite()
        return model

    def _require_finite(self) -> None:
        maps = self.coefficients
        if not np.isfinite([maps.min(initial=0), maps.max(initial=0)]).all():
            raise ValueError("the coefficients hold NaN or infinity: fit with check_values=True")


def _small(archive: Any, name: str) -> Any:
    """An entry that is a number, a word or a pair. Even an empty array can make a huge list."""
    if archive.zip.getinfo(f"{name}.npy").file_size <= _SMALL_ENTRY_BYTES:
        entry = archive[name]
        if entry.ndim <= 1 and entry.size <= 2:
            return entry.tolist()
    raise ValueError(f"{name} is neither one value nor a pair")


# What zipfile and NumPy raise for bytes that are not what they should be.
_DAMAGE = (
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    AttributeError,
    EOFError,
    KeyError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)
