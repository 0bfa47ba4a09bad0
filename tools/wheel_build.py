"""The build: Hatchling, with a hook that puts the common kernels into the wheel, compiled.

LUMAGRID_PRECOMPILE says for what: "host" for this machine, which is the default, "release" for
every level of instructions that a published wheel serves, or "off".
"""

import os
import platform
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from hatchling import build
from hatchling.build import (
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_editable,
)
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

__all__ = ["build_editable", "build_sdist", "build_wheel", "get_requires_for_build_editable"]

_ROOT = Path(__file__).resolve().parents[1]
_MODES = ("host", "release", "off")
_RELEASE_LEVELS = ("x86-64-v3", "x86-64-v4")  # AVX2 and AVX-512.


def _mode() -> str:
    mode = os.environ.get("LUMAGRID_PRECOMPILE") or "host"
    if mode not in _MODES:
        raise ValueError(f"LUMAGRID_PRECOMPILE must be one of {', '.join(_MODES)}, not {mode!r}")
    return mode


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    """Only a wheel with kernels needs the compiler, so an editable install does not fetch it."""
    project = tomllib.loads((_ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    compiler = [each for each in project["dependencies"] if each.startswith(("numba", "numpy"))]
    return build.get_requires_for_build_wheel(config_settings) + compiler * (_mode() != "off")


class Precompile(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._cache = tempfile.TemporaryDirectory()
        if version == "editable" or _mode() == "off":
            return
        is_release, is_x86 = _mode() == "release", platform.machine() in ("x86_64", "AMD64")
        for level in _RELEASE_LEVELS if is_release and is_x86 else [None]:
            try:
                self._compile(level)
            except (OSError, subprocess.CalledProcessError) as error:
                if is_release:
                    raise
                self.app.display_warning(f"Some kernels will be compiled on first use: {error}")
        for kernel in Path(self._cache.name).rglob("*.kernel"):
            build_data["force_include"][str(kernel)] = f"kernels_cpu/precompiled/{kernel.name}"
            # Machine code ties the wheel to a platform, but to no version of Python.
            build_data.update(pure_python=False, tag=f"py3-none-{_platform(is_release)}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._cache.cleanup()

    def _compile(self, level: str | None) -> None:
        """In a process of its own, so that not even a crash can stop an install."""
        script = [sys.executable, str(_ROOT / "tools" / "precompile.py"), *filter(None, [level])]
        subprocess.run(script, env=os.environ | {"NUMBA_CACHE_DIR": self._cache.name}, check=True)


def _platform(is_release: bool) -> str:
    """Kernels need no version of the C library, so a release takes the oldest usual tag."""
    if sys.platform == "darwin":
        return f"macosx_11_0_{platform.machine()}"
    if sys.platform == "linux":
        return f"{'manylinux2014' if is_release else 'linux'}_{platform.machine()}"
    return next(platform_tags())
