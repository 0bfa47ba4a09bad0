"""All that needs a GPU, in 9 minutes at most: the tests, compute-sanitizer, and the timings.

Run `python -m bench.gpu` in the repository's root. It fails if any step fails or cannot run.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import lumagrid as lg

ROOT = Path(__file__).resolve().parent.parent
CHECK_SECONDS, TIMING_SECONDS, TRAINING_SECONDS = 280, 170, 90
SHOWN_LINES = 40  # Of a check that fails.

PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
PYTEST += ["-m", "cuda"]  # Every test that reaches the CUDA back end has this marker.
SANITIZED_TEST = "tests/cuda/test_schedules.py::test_every_kernel[forwards]"
SANITIZER_TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")


def checks() -> dict[str, list[str]]:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    sanitizer = shutil.which("compute-sanitizer") or str(toolkit / "bin" / "compute-sanitizer")
    # The bindings probe for functions that a driver may lack, which would count as errors.
    options = ["--error-exitcode", "1", "--report-api-errors", "no"]
    return {
        # A file that lacks one of its packages fails the step, but the others still run.
        "tests": [*PYTEST, "-n", "auto", "--dist", "worksteal", "--continue-on-collection-errors"],
        **{
            tool: [sanitizer, "--tool", tool, *options, *PYTEST, SANITIZED_TEST]
            for tool in SANITIZER_TOOLS
        },
    }


def run(command: list[str], seconds: float) -> tuple[bool, list[str]]:
    """Whether a command succeeded in time, and the lines that it printed."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                command, cwd=ROOT, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            return False, [f"could not start: {error}"]
        try:
            passed, ending = process.wait(seconds) == 0, []
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # The sanitizer's child must go too.
            process.wait()
            passed, ending = False, [f"stopped after {seconds} seconds"]
        log.seek(0)
        return passed, log.read().splitlines() + ending


def report(name: str, passed: bool, lines: list[str]) -> bool:
    print(f"== {name}: {'passed' if passed else 'FAILED'}", *lines, sep="\n", flush=True)
    return passed


def main() -> int:
    try:  # Without a GPU the tests would pass on the host, which must not look like a GPU run.
        lg.box_blur(np.zeros((0, 1, 1, 1), np.uint8), backend="cuda")
    except lg.BackendUnavailableError as error:
        print(error, file=sys.stderr)
        return 1

    commands = checks()
    with ThreadPoolExecutor(len(commands)) as pool:  # They spend most of their time compiling.
        outcomes = pool.map(lambda command: run(command, CHECK_SECONDS), commands.values())
        results = [
            report(name, passed, lines[-2 if passed else -SHOWN_LINES :])
            for name, (passed, lines) in zip(commands, outcomes, strict=True)
        ]
    timings = run([sys.executable, "-m", "bench.gpu_timings"], TIMING_SECONDS)
    results.append(report("timings", *timings))
    training = run([sys.executable, "-m", "bench.gpu_training"], TRAINING_SECONDS)
    return 0 if report("training", *training) and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
