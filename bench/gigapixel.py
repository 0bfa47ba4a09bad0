"""A gigapixel uint16 image from Zarr to Zarr, through the bilateral filter and the Laplacian.

python -m bench.gigapixel [--side PIXELS] [--chunk PIXELS] [--folder DIR]

Each pass runs in a fresh process with two Dask threads, so that its peak memory is its own.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import dask.array as da
import numpy as np
import zarr

import lumagrid as lg
from bench.workloads import picture
from lumagrid._executor import tiling

_THREADS = 2
_PASSES = {
    "Reading and writing alone": (),
    "Bilateral": (lg.bilateral_filter,),
    "Laplacian": (lg.local_laplacian,),
    "Both, in one pass": (lg.bilateral_filter, lg.local_laplacian),
}
_CHECKED, _SURROUND = 256, 512  # The square that is compared with a direct call, and its halo.


def _write_source(path: Path, side: int, chunk: int) -> None:
    """The photograph over and over, with noise in its low bits as a scan would have."""
    store = zarr.create_array(path, shape=(side, side), chunks=(chunk, chunk), dtype="uint16")
    tile = picture((chunk, chunk), 1, "uint16")[..., 0]
    random = np.random.default_rng(0)
    for top, left in np.ndindex(store.cdata_shape):
        height, width = min(chunk, side - top * chunk), min(chunk, side - left * chunk)
        noise = random.integers(0, 256, (height, width), np.uint16)
        store.blocks[top, left] = tile[:height, :width] ^ noise


def _apply(name: str, image: Any) -> Any:
    for function in _PASSES[name]:
        image = function(image)
    return image


def _run_pass(name: str, source: Path, target: Path) -> str:
    _apply(name, np.zeros((64, 64), np.uint16))  # Compile first.
    image, tiles, run = da.from_zarr(source), [], tiling.run

    def count_pixels(place: Any, settings: Any, layout: Any, *rest: Any) -> None:
        tiles.append(layout.image.axes.height * layout.image.axes.width)
        run(place, settings, layout, *rest)

    start = time.perf_counter()
    result = _apply(name, image)
    store = zarr.create_array(
        target, shape=image.shape, chunks=image.chunksize, dtype=result.dtype, overwrite=True
    )
    with mock.patch.object(tiling, "run", count_pixels):
        da.store(result, store, lock=False, num_workers=_THREADS)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    _check_a_seam(name, zarr.open_array(source), store)
    halos = f"{1 - len(_PASSES[name]) * image.size / sum(tiles):.0%}" if tiles else ""
    speed = image.size / seconds / 1e6
    return f"| {name} | {seconds:.0f} | {speed:.0f} | {peak / 1e9:.2f} | {halos} |"


def _check_a_seam(name: str, source: Any, result: Any) -> None:
    corner = source.chunks[0] - _CHECKED // 2
    around = (slice(corner - _SURROUND, corner + _CHECKED + _SURROUND),) * 2
    inside = (slice(_SURROUND, _SURROUND + _CHECKED),) * 2
    expected = _apply(name, source[around])[inside]
    np.testing.assert_allclose(result[around][inside], expected, rtol=0, atol=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=32768)
    parser.add_argument("--chunk", type=int, default=4096, choices=(1024, 2048, 4096, 8192))
    parser.add_argument("--folder", help="where to keep the two stores while it runs")
    arguments = parser.parse_args()
    if arguments.side < 2 * arguments.chunk:
        parser.error("--side must be at least twice --chunk")
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory(dir=arguments.folder) as folder,
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh,
    ):
        source, target = Path(folder, "source.zarr"), Path(folder, "target.zarr")
        fresh.submit(_write_source, source, arguments.side, arguments.chunk).result()
        print("| | Seconds | Megapixels a second | Peak GB | Work on halos |\n" + "|---" * 5 + "|")
        for name in _PASSES:
            print(fresh.submit(_run_pass, name, source, target).result(), flush=True)


if __name__ == "__main__":
    main()
