"""What the back end requires, and the errors when that is missing. It imports without a toolkit."""

import os

from refimpl.backend import BackendUnavailableError

Capability = tuple[int, int]
OLDEST_CAPABILITY: Capability = (7, 5)

_SWITCHES = ("NUMBA_DISABLE_JIT", "NUMBA_ENABLE_CUDASIM")  # Either leaves Numba without a compiler.


def require_compiler() -> None:
    for name in _SWITCHES:
        if os.environ.get(name, "0") not in ("", "0"):
            raise BackendUnavailableError(
                f"the cuda back end cannot compile its kernels while {name} is set: unset it, or "
                "use backend='reference'"
            )


def unusable_toolkit(error: BaseException) -> BackendUnavailableError:
    """Packages that do not suit each other fail in many ways, but the fix is always the same."""
    return BackendUnavailableError(
        "the cuda back end needs numba-cuda 0.30.4 or later and NVIDIA's compiler, and they are "
        f"missing or do not work ({first_line(error)}): pip install --upgrade 'lumagrid[cuda13]', "
        "or 'lumagrid[cuda12]' if the driver or your PyTorch is for CUDA 12"
    )


def old_driver(driver: tuple[int, int], toolkit: tuple[int, int]) -> BackendUnavailableError:
    other_extra = "install 'lumagrid[cuda12]' in a new environment, " if driver[0] == 12 else ""
    return BackendUnavailableError(
        f"the NVIDIA driver runs code up to CUDA {driver[0]}.{driver[1]}, but the cuda back end "
        f"compiles for CUDA {toolkit[0]}.{toolkit[1]}: update the driver, {other_extra}or use "
        "backend='cpu'"
    )


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]
