"""Running the Python examples of a page of the manual."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from bench.images import DATA

ROOT = DATA.parent


def examples(page: Path) -> list[str]:
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def run_examples(page: Path) -> dict[str, Any]:
    """Run them in order, in a folder that holds only `data`, and return their variables."""
    variables = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        # The default way to copy needs a call that Wine 8 lacks.
        shutil.copytree(DATA, Path("data"), copy_function=shutil.copy)
        for code in examples(page):
            exec(compile(code, page.name, "exec"), variables)
    return variables
