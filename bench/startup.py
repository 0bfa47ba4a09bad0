"""How long a new process waits for its first result: `python -m bench.startup`.

It builds the wheel, and gives each process that and an empty cache. A call is compared with a
process that only imports Numba, and a command with an OpenCV script that does the same job.
"""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from functools import partial
from pathlib import Path

import numpy as np

import lumagrid as lg
from bench.images import photo
from bench.timing import against_first, in_turns

_ROOT = Path(__file__).resolve().parents[1]
_IMAGE = "import numpy as np; rgb = np.load('image.npy'); small = rgb[::8, ::8].copy(); "
_CALLS = {
    "box_blur": "rgb",
    "bilateral_filter": "rgb",
    "color_bilateral": "rgb, radius=2",
    "local_laplacian": "rgb",
    "tone_map": "rgb",
    "bgu_upsample": "small, small, rgb",
    "guided_filter": "rgb",
    "denoise": "rgb",
}
_COMMANDS = {
    "blur --size 5": "blur(image, (5, 5))",
    "denoise --sigma-spatial 3 --sigma-color 0.1 --radius 4": "bilateralFilter(image, 9, 75, 3)",
}


def _process(folder: str, *words: str) -> float:
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"NUMBA_CACHE_DIR": empty, "PYTHONDONTWRITEBYTECODE": ""}
        start = time.perf_counter()
        command = [sys.executable, *words]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start


def _row(name: str, folder: str, theirs: list[str], ours: list[str]) -> None:
    times = in_turns([partial(_process, folder, *each) for each in (theirs, ours)], rounds=7)
    (floor, seconds), ratio = np.median(times, axis=0), against_first(times)[1]
    print(f"| `{name}` | {seconds:.2f} | {floor:.2f} | {ratio:.1f} |", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        seconds = _process(str(_ROOT), "-m", "hatchling", "build", "-t", "wheel", "-d", folder)
        zipfile.ZipFile(next(Path(folder).glob("*.whl"))).extractall(folder)
        print(f"The wheel took {seconds:.0f} s to build.\n")
        np.save(f"{folder}/image.npy", photo(1024, 1024, 3, "uint8"))
        lg.write(f"{folder}/in.jpg", photo(3000, 4000, 3, "uint8"))
        print("| | Seconds | Numba's import, or OpenCV | Ratio |\n|---|---|---|---|")
        for name, arguments in _CALLS.items():
            call = f"import lumagrid as lg; lg.{name}({arguments})"
            _row(name, folder, ["-c", _IMAGE + "import numba"], ["-c", _IMAGE + call])
        for line, job in _COMMANDS.items():
            script = f"import cv2; image = cv2.imread('in.jpg'); cv2.imwrite('cv.jpg', cv2.{job})"
            ours = f"-m lumagrid {line} in.jpg -o out.jpg --overwrite".split()
            _row(f"lumagrid {line.split()[0]}", folder, ["-c", script], ours)


if __name__ == "__main__":
    main()
