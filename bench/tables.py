"""The tables of docs/performance.md: `python -m bench.tables [NAME ...]`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numba
import numpy as np

from bench.operators import OPERATORS
from bench.rivals import RIVALS, everyday_races
from bench.timing import Call, against_first, in_turns, one_turn, peak_bytes
from bench.workloads import FORTY_MEGAPIXELS, HEADLINE, HEADLINE_SIZE, copy_of, workload

Table = Iterator[Sequence[str]]

_CELL_OPTION = {"bilateral": "sigma_spatial", "bgu-spec": "cell_size"}
_VARIANTS: dict[str, dict[str, Any]] = {
    **{dtype: {"dtype": dtype} for dtype in ("uint8", "uint16", "float32")},
    "Planar": {"layout": "planar"},
    "1531×2557": {"size": (2557, 1531)},
    "40 megapixels": {"size": FORTY_MEGAPIXELS},
    **{f"Cells of {n}": {"cell": n} for n in (7, 9, 17, 32, 4, 2, 1)},
    **{f"Channels: {n}": {"channels": n} for n in (1, 3, 4)},
    "Sigmas 24 and 0.03": {"cell": 24, "sigma_color": 0.03},
    **{f"{n} levels or bins": {"levels": n} for n in (16, 32)},
    "Uniform noise": {"noisy": True},
}


def _race(*calls: Call) -> np.ndarray:
    return in_turns([partial(one_turn, call) for call in calls])


def _with_threads(threads: int, call: Call) -> None:
    before = numba.get_num_threads()
    numba.set_num_threads(threads)
    call()
    numba.set_num_threads(before)


def everyday() -> Table:
    """Common calls on a 1080p photograph. Each allocates its result, as people write it."""
    yield "Call", "ms", "Rival", "ms", "Its time / ours"
    for name, ours, rival_name, rival in everyday_races():
        times = in_turns([partial(one_turn, call) for call in (ours, rival)], rounds=7)
        (own, theirs), ratio = 1000 * np.median(times, axis=0), against_first(times)[1]
        yield name, f"{own:.1f}", rival_name, f"{theirs:.1f}", f"{ratio:.2f}"


def floors() -> Table:
    """Each operator beside a copy of the same bytes, and beside other libraries."""
    yield "", "ms", "One thread / copy", "Others' time / ours"
    for name in OPERATORS:
        call = workload(name)
        arrays = call.keywords.get("image"), call.keywords["out"]
        rivals = {lib: partial(rival, *arrays) for (n, lib), rival in RIVALS.items() if n == name}
        times = _race(call, copy_of(call), partial(_with_threads, 1, call), *rivals.values())
        others = zip(rivals, against_first(times)[3:], strict=True)
        yield (
            name,
            f"{1000 * np.median(times[:, 0]):.1f}",
            f"{against_first(times[:, 1:])[1]:.1f}",
            ", ".join(f"{library} {ratio:.2f}" for library, ratio in others),
        )


def _variant(name: str, cell: int = 0, levels: int = 0, **options: Any) -> Call | None:
    """The workload with one thing changed, if the operator has that thing."""
    counts = {
        "bilateral": {"sigma_color": 1 / max(levels, 1)},
        "laplacian": {"intensity_levels": levels},
        "bgu-spec": {"intensity_bins": levels},
    }
    if (cell and name not in _CELL_OPTION) or (levels and name not in counts):
        return None
    if "sigma_color" in options and name != "bilateral":
        return None
    if options.get("channels", 3) not in OPERATORS[name].channels:
        return None
    if cell:
        options[_CELL_OPTION[name]] = cell
    return workload(name, **options, **(counts[name] if levels else {}))


def cliffs() -> Table:
    """Time per pixel, against the headline case."""
    yield "", *HEADLINE
    headline = {name: workload(name) for name in HEADLINE}
    for label, options in _VARIANTS.items():
        scale = np.prod(HEADLINE_SIZE) / np.prod(options.get("size", HEADLINE_SIZE))
        cells = []
        for name in HEADLINE:
            call = _variant(name, **options)
            ratio = call and against_first(_race(headline[name], call))[1] * scale
            cells.append(f"{ratio:.2f}" if ratio else "")
        yield label, *cells


def costs() -> Table:
    """Threads and memory. `bench.gpu_overhead` has the time that Python takes."""
    yield "", *HEADLINE
    calls = [workload(name) for name in HEADLINE]
    races = [_race(*(partial(_with_threads, n, call) for n in (2, 1))) for call in calls]
    yield "Speed of two threads / one", *(f"{against_first(times)[1]:.2f}" for times in races)
    peaks = (peak_bytes(workload(name, FORTY_MEGAPIXELS)) for name in HEADLINE)
    yield (
        "Scratch at 40 MP, bytes a pixel",
        *(f"{n / np.prod(FORTY_MEGAPIXELS):.2f}" for n in peaks),
    )


TABLES: dict[str, Callable[[], Table]] = {f.__name__: f for f in (everyday, floors, cliffs, costs)}


def main() -> None:
    names = sys.argv[1:] or TABLES
    if not set(names) <= set(TABLES):
        sys.exit(f"the tables are: {', '.join(TABLES)}")
    for name in names:
        print(f"\n{TABLES[name].__doc__}\n")
        for number, row in enumerate(TABLES[name]()):
            print("|", " | ".join(row), "|", flush=True)
            if number == 0:
                print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
