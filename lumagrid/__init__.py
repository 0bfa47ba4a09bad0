"""Fast edge-aware image operators for NumPy, PyTorch, CuPy and Dask arrays."""

import sys

import kernels_cpu.jit.forks  # noqa: F401  It must be watching before the first fork.
from lumagrid import _docstrings
from lumagrid._files import Picture, read, write
from lumagrid._operators.adjust import adjust
from lumagrid._operators.bgu import bgu_apply, bgu_upsample
from lumagrid._operators.bgu_fit import bgu_fit
from lumagrid._operators.bilateral import bilateral_filter
from lumagrid._operators.blur import box_blur
from lumagrid._operators.color_bilateral import color_bilateral
from lumagrid._operators.curves import paris_curve
from lumagrid._operators.denoise import denoise, estimate_noise
from lumagrid._operators.global_smooth import fill_holes, global_smooth
from lumagrid._operators.guided import guided_filter
from lumagrid._operators.joint_upsample import joint_upsample
from lumagrid._operators.laplacian import local_laplacian
from lumagrid._operators.model import BGUModel
from lumagrid._operators.normalize import normalize
from lumagrid._operators.tonemap import tone_map
from refimpl.backend import BackendUnavailableError

__version__ = "0.3.0"

__all__ = [
    "BGUModel",
    "BackendUnavailableError",
    "Picture",
    "adjust",
    "bgu_apply",
    "bgu_fit",
    "bgu_upsample",
    "bilateral_filter",
    "box_blur",
    "color_bilateral",
    "denoise",
    "estimate_noise",
    "fill_holes",
    "global_smooth",
    "guided_filter",
    "joint_upsample",
    "local_laplacian",
    "normalize",
    "paris_curve",
    "read",
    "tone_map",
    "write",
]

for _name in filter(str.islower, __all__):
    _docstrings.complete(globals()[_name], globals())

# Pickles from release 0.1.0 look for functions and curves in the modules that held them then.
sys.modules["lumagrid._curves"] = sys.modules[paris_curve.__module__]
for _name in ("bgu", "bilateral", "blur", "laplacian", "normalize", "tonemap"):
    sys.modules[f"lumagrid._{_name}"] = sys.modules[__name__]
