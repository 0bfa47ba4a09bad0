"""Running Python in a process of its own, for tests whose failure is a crash or a hang."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PATIENCE = 400  # Seconds. Only a hang takes this long.


def start(code, cwd=ROOT, **environment):
    return subprocess.Popen(
        [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(code)],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, patience=PATIENCE):
    """What the process printed, once it has succeeded."""
    try:
        output, _ = process.communicate(timeout=patience)
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def run(code, cwd=ROOT, **environment):
    return finish(start(code, cwd, **environment))
