"""Time two commits in one run, and exit with 1 if the second is slower beyond the noise.

python -m bench.compare BASE [HEAD] [--only NAME ...] [--size HEIGHT WIDTH]

Each commit's packages run in a process of their own, under this checkout's workloads.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import zipfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import lumagrid as lg
from bench.operators import OPERATORS
from bench.timing import in_turns, one_turn
from bench.workloads import HEADLINE, HEADLINE_SIZE, workload

ROOT = Path(__file__).resolve().parent.parent
_PACKAGES = ("lumagrid", "refimpl", "kernels_cpu")
_ROUNDS = 21
# Two processes with the same code differ by a few percent, through where their memory lies.
_SMALLEST_CHANGE = 1.08
_LEAST_AGREEMENT = 17  # Of the rounds. Chance gives this many once in 280 comparisons.
_WORKER = """
import sys
sys.path.insert(0, {folder!r})
import lumagrid
for name in {names}:  # The operator table names functions that an older commit lacks.
    vars(lumagrid).setdefault(name, None)
from bench.compare import serve
serve({size})
"""


def verdict(base: np.ndarray, head: np.ndarray) -> str:
    """Whether paired times differ both steadily and by enough to matter."""
    for word, ratios in (("SLOWER", head / base), ("faster", base / head)):
        if np.median(ratios) > _SMALLEST_CHANGE and (ratios > 1).sum() >= _LEAST_AGREEMENT:
            return word
    return "same"


def serve(size: tuple[int, int]) -> None:
    """Answer each operator's name on standard input with the time of one turn."""
    calls = {}
    for line in sys.stdin:
        name = line.strip()
        if name not in calls:
            calls = {name: workload(name, size)}
        print(one_turn(calls[name]), flush=True)


def _start(commit: str, size: tuple[int, int], stack: ExitStack) -> subprocess.Popen[str]:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    command = ["git", "archive", "--format=zip", commit, *_PACKAGES]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"cannot check out {commit}")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    code = _WORKER.format(folder=folder, names=lg.__all__, size=size)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return stack.enter_context(subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, **pipes))


def _ask(worker: subprocess.Popen[str], name: str) -> float:
    print(name, file=worker.stdin, flush=True)
    return float(worker.stdout.readline() or sys.exit(f"a commit could not run {name}"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base")
    parser.add_argument("head", nargs="?", default="HEAD")
    parser.add_argument("--only", nargs="+", choices=OPERATORS, default=HEADLINE)
    parser.add_argument("--size", nargs=2, type=int, default=HEADLINE_SIZE)
    arguments = parser.parse_args()
    verdicts = []
    with ExitStack() as stack:
        workers = [
            _start(commit, tuple(arguments.size), stack)
            for commit in (arguments.base, arguments.head)
        ]
        print(f"{'':18}{'base ms':>10}{'head ms':>10}{'head/base':>11}")
        for name in arguments.only:
            base, head = 1000 * in_turns([partial(_ask, w, name) for w in workers], _ROUNDS).T
            verdicts.append(verdict(base, head))
            times = f"{np.median(base):10.3f}{np.median(head):10.3f}{np.median(head / base):11.2f}"
            print(f"{name:18}{times}  {verdicts[-1]}", flush=True)
    return int("SLOWER" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
