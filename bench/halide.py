"""Time lumagrid against Halide's own apps, after checking that their results agree.

    pip install halide==21.0.0
    git clone https://github.com/halide/Halide
    python -m bench.halide Halide [--avx2] [--record MACHINE]

The first run builds every schedule into `build/halide`, which takes some minutes. Each side gets
the layout that it prefers, a result that is already allocated, and all cores.
"""

import argparse
import importlib.util
import json
import os
import platform
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench import chart
from bench.halide_build import AVX2, App, Pipeline, Schedule, build
from bench.timing import in_turns, one_turn
from bench.workloads import workload

_ROUNDS = 9
_HAND = {"hand": Schedule(), "hand, wider vectors": Schedule(wide=True)}
_HAND_AVX2 = {"hand, AVX2": Schedule(target=AVX2)}
# The blur states no sizes for an autoscheduler, and Adams2019 takes too long over the larger two.
_MULLAPUDI = {"Mullapudi2016": Schedule(autoscheduler="Mullapudi2016")}
_ADAMS = {"Adams2019": Schedule(autoscheduler="Adams2019")}


class Case(NamedTuple):
    app: App
    workload: str  # Our row of the operator table that has the app's settings.
    arguments: Callable[..., tuple]  # From our arrays, made planar, to the app's inputs.
    automatic: dict[str, Schedule]
    mean_error: float  # The most by which the results may differ, in the pixels' own units.


CASES = {
    "Bilateral": Case(
        app=App("bilateral_grid/bilateral_grid_generator.cpp", "bilateral_grid"),
        workload="bilateral",
        arguments=lambda image: (image, 0.1),
        automatic=_MULLAPUDI | _ADAMS,
        mean_error=1e-6,
    ),
    "Laplacian": Case(
        app=App("local_laplacian/local_laplacian_generator.cpp", "local_laplacian"),
        workload="laplacian",
        arguments=lambda image: (image, 8, 1 / 7, 1.0),  # Its alpha is our detail over the gaps.
        automatic=_MULLAPUDI,
        mean_error=2,  # Of 65535. Halide truncates, and we round.
    ),
    "BGU": Case(
        app=App("bgu/bgu_generator.cpp", "bgu"),
        workload="bgu-spec",
        arguments=lambda source, target, image: (1 / 8, 16, source, target, image),
        automatic=_MULLAPUDI,
        mean_error=3e-4,  # Halide solves in float32.
    ),
    "Blur": Case(
        app=App("blur/halide_blur_generator.cpp", "halide_blur"),
        workload="blur-halide",
        arguments=lambda image: (image,),
        automatic={},
        mean_error=0,
    ),
}


def _planar(image: np.ndarray) -> np.ndarray:
    """A copy of (height, width, channels) with its channels first, or without them if grey."""
    return np.moveaxis(image, -1, 0).squeeze().copy()


def compare(name: str, libraries: dict[str, Path]) -> dict[str, float]:
    """Time ours against the fastest of the app's schedules, and print a row of the table."""
    case = CASES[name]
    ours = workload(case.workload)
    arrays = {key: _planar(a) for key, a in ours.keywords.items() if isinstance(a, np.ndarray)}
    expected = arrays.pop("out")
    inputs, out = case.arguments(**arrays), np.empty_like(expected)
    rivals = {label: Pipeline(path, case.app, *inputs, out) for label, path in libraries.items()}
    for label, rival in rivals.items():
        out.fill(0)
        error = np.abs(rival().astype(np.float64) - expected).mean()
        if not error <= case.mean_error:
            sys.exit(f"{name} ({label}): the results differ by {error:.2g} on average")
    trials = in_turns([partial(one_turn, rival) for rival in rivals.values()], rounds=3)
    fastest = list(rivals)[np.median(trials, axis=0).argmin()]
    times = 1000 * in_turns([partial(one_turn, call) for call in (ours, rivals[fastest])], _ROUNDS)
    (our_ms, their_ms), ratios = np.median(times, axis=0), times[:, 1] / times[:, 0]
    spread = f"{np.median(ratios):.1f} | {ratios.min():.1f}–{ratios.max():.1f}"
    print(f"| {name} | {our_ms:.2f} | {their_ms:.2f} | {spread} | {fastest} |", flush=True)
    figures = {"lumagrid": our_ms, "Halide": their_ms, "ratio": np.median(ratios)}
    return {key: round(float(value), 3) for key, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("clone", type=Path, help="a clone of Halide's repository")
    parser.add_argument("--avx2", action="store_true", help="limit both sides to AVX2")
    parser.add_argument("--build", type=Path, default=Path("build/halide"), help="where to build")
    parser.add_argument(
        "--record",
        metavar="MACHINE",
        help="save the figures and redraw the README's chart, which names the machine like this",
    )
    options = parser.parse_args()
    if importlib.util.find_spec("halide") is None:
        parser.error("Halide's compiler is missing: pip install halide==21.0.0")
    for case in CASES.values():
        if not (options.clone / "apps" / case.app.source).is_file():
            parser.error(
                f"{options.clone} is not a clone of Halide: it has no apps/{case.app.source}"
            )
    if options.avx2:  # Numba reads these when it is imported, which is on our first call.
        os.environ.update(
            NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx,+avx2,+fma,+f16c,+bmi2"
        )

    by_hand = _HAND | _HAND_AVX2 if platform.machine() == "x86_64" else _HAND
    libraries: dict[str, dict[str, Path]] = {name: {} for name in CASES}
    for name, case in CASES.items():
        for label, schedule in (_HAND_AVX2 if options.avx2 else by_hand | case.automatic).items():
            print(f"Preparing {name}: {label}", file=sys.stderr)
            libraries[name][label] = build(
                options.clone, case.app, schedule, options.build.resolve()
            )
    print(
        "| | Ours, ms | Halide, ms | Ratio | Range | Halide's fastest schedule |\n"
        + "|---" * 6
        + "|"
    )
    cases = {name: compare(name, libraries[name]) for name in CASES}
    if options.record:
        record = {"machine": options.record, "cases": cases}
        chart.RECORD.write_text(json.dumps(record, indent=1) + "\n", "utf-8")
        chart.draw()


if __name__ == "__main__":
    main()
