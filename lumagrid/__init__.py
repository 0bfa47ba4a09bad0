"""Fast edge-aware image operators for NumPy, PyTorch, CuPy and Dask arrays."""

import kernels_cpu.forks  # noqa: F401  Must be watching before the first fork. It loads no Numba.
from lumagrid._bgu import bgu_apply, bgu_fit, bgu_upsample
from lumagrid._bilateral import bilateral_filter
from lumagrid._blur import box_blur
from lumagrid._curves import paris_curve
from lumagrid._files import Picture, read, write
from lumagrid._laplacian import local_laplacian
from lumagrid._model import BGUModel
from lumagrid._normalize import normalize
from lumagrid._places import BackendUnavailableError
from lumagrid._tonemap import tone_map

__version__ = "0.2.0"

__all__ = [
    "BGUModel",
    "BackendUnavailableError",
    "Picture",
    "bgu_apply",
    "bgu_fit",
    "bgu_upsample",
    "bilateral_filter",
    "box_blur",
    "local_laplacian",
    "normalize",
    "paris_curve",
    "read",
    "tone_map",
    "write",
]
