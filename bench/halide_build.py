"""Building Halide's apps from a clone, and calling them on NumPy arrays.

It needs a C++ compiler, which is `c++` unless the variable CXX names another.
"""

import ctypes
import hashlib
import importlib.metadata
import os
import platform
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.timing import cores

AVX2 = "x86-64-{}-sse41-avx-avx2-fma-f16c".format(
    "osx" if platform.system() == "Darwin" else "linux"
)


class App(NamedTuple):
    source: str  # Within the clone's `apps`.
    generator: str


class Schedule(NamedTuple):
    target: str = "host"
    autoscheduler: str | None = None
    wide: bool = False  # The hand schedules use 8 lanes, and AVX-512 may do better with 16.


_WIDER = [("vectorize(x, 16", "vectorize(x, 32"), ("vectorize(x, 8", "vectorize(x, 16")]
_WIDER.append(("int vec = 8", "int vec = 16"))
# Halide 21 can clone a function only into one that calls it directly. The Laplacian's newer hand
# schedule relies on more, so it is pointed at the direct caller: the first downsampling along y.
_FOR_HALIDE_21 = [
    ("clone_in(gPyramid[1])", "clone_in(direct_caller)"),
    ("Func downsample(Func f) {", "Func direct_caller;\nFunc downsample(Func f) {"),
    ("return downx;", "if (!direct_caller.defined()) direct_caller = downy;\nreturn downx;"),
]


def build(clone: Path, app: App, schedule: Schedule, folder: Path) -> Path:
    """A shared library of one app under one schedule. It is built only if it is not in `folder`."""
    halide = importlib.metadata.distribution("halide")
    root = Path(str(halide.locate_file("halide")))
    libraries = next(root.glob("lib*/libHalide_GenGen.a")).parent
    text = (clone / "apps" / app.source).read_text(encoding="utf-8")
    is_21 = halide.version.startswith("21.")
    for old, new in [*(_FOR_HALIDE_21 if is_21 else ()), *(_WIDER if schedule.wide else ())]:
        text = text.replace(old, new)

    compiler = os.environ.get("CXX", "c++")
    generator = folder / _name(app, text, halide.version)
    library = folder / (_name(app, generator.name, schedule, platform.node(), cores()) + ".so")
    if library.exists():
        return library
    folder.mkdir(parents=True, exist_ok=True)
    if not generator.exists():
        source = generator.with_suffix(".cpp")
        source.write_text(text, encoding="utf-8")
        headers = [f"-I{root / 'include'}", f"-I{root / 'share' / 'tools'}"]
        links = [libraries / "libHalide_GenGen.a", f"-L{libraries}", "-lHalide"]
        _run(
            compiler,
            "-std=c++17",
            *headers,
            source,
            *links,
            f"-Wl,-rpath,{libraries}",
            "-o",
            generator,
        )
    options = [f"target={schedule.target}"]
    if schedule.autoscheduler:
        plugin = next(libraries.glob(f"libautoschedule_{schedule.autoscheduler.lower()}.*"))
        options = ["-p", str(plugin), *options, f"autoscheduler={schedule.autoscheduler}"]
        options.append(f"autoscheduler.parallelism={cores()}")
    names = ["-g", app.generator, "-n", library.stem]
    _run(generator, *names, "-e", "object", "-o", folder, *options)
    _run(compiler, "-shared", library.with_suffix(".o"), "-lpthread", "-ldl", "-o", library)
    return library


def _name(app: App, *inputs: object) -> str:
    return f"{app.generator}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"


def _run(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True)


class _Buffer(ctypes.Structure):
    """`halide_buffer_t`, as HalideRuntime.h declares it."""

    _fields_ = (
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("type_code", ctypes.c_uint8),
        ("type_bits", ctypes.c_uint8),
        ("type_lanes", ctypes.c_uint16),
        ("dimensions", ctypes.c_int32),
        ("dim", ctypes.c_void_p),
        ("padding", ctypes.c_void_p),
    )


class Pipeline:
    """A built app with its arguments in place. Calling it fills and returns the last of them."""

    def __init__(self, library: Path, app: App, *arguments: np.ndarray | int | float) -> None:
        self._function = getattr(ctypes.CDLL(str(library)), app.generator)
        self._kept: list[object] = [*arguments]
        self._out = arguments[-1]
        self._arguments = [self._describe(argument) for argument in arguments]

    def __call__(self) -> np.ndarray:
        self._function(*self._arguments)  # On an error, Halide prints it and ends the process.
        return self._out

    def _describe(self, argument: np.ndarray | int | float) -> object:
        if not isinstance(argument, np.ndarray):
            return (ctypes.c_int32 if isinstance(argument, int) else ctypes.c_float)(argument)
        # For each axis, innermost first: its minimum, extent, stride and flags.
        axes = np.zeros((argument.ndim, 4), np.int32)
        axes[::-1, 1], axes[::-1, 2] = (
            argument.shape,
            np.array(argument.strides) // argument.itemsize,
        )
        self._kept.append(axes)
        buffer = _Buffer(
            host=argument.ctypes.data,
            type_code="iuf".index(argument.dtype.kind),
            type_bits=8 * argument.itemsize,
            type_lanes=1,
            dimensions=argument.ndim,
            dim=axes.ctypes.data,
        )
        return ctypes.pointer(buffer)
