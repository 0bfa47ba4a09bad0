"""Recording what a release does, so that later ones can be held to it.

To pin release X.Y.Z, write the program `release_X_Y_Z.py` in this folder. It has four functions:

    results()         arrays by name, from everything that the release added
    store(folder)     writes what users may keep, such as models and pickles
    reopen(folder)    arrays by name, which show that each stored thing opens whole
    interface()       the signatures and flags; usually `library_interface`

They run in an empty working folder. With the release's code checked out, run once:

    python -m tests.release.pinning release-X.Y.Z

That writes `data/release-X.Y.Z`, where the tests find it. A program that needs PyTorch has a name
that ends in `nn`.
"""

import contextlib
import inspect
import io
import json
import re
import shutil
import sys
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

import numpy as np

import lumagrid as lg
from lumagrid._cli import command, main

DATA = Path(__file__).resolve().parents[2] / "data"
_PUBLIC_REFERENCES = ("bgu", "bilateral", "blur", "laplacian", "normalize")


def program_of(release):
    return import_module("tests.release." + re.sub("[-.]", "_", release))


def results_of(program, folder):
    with warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)
        results = {**program.results(), **program.reopen(folder)}
    return {name: np.asarray(result) for name, result in results.items()}


def run_command(line):
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(line.split()) == 0, line


def signatures(prefix, owner, names):
    """The public parameters of these members of a module or class, in order."""
    return {
        f"{prefix}.{name}": [
            [each.name, each.kind.name, repr(each.default)]
            for each in inspect.signature(getattr(owner, name)).parameters.values()
            if not each.name.startswith("_")
        ]
        for name in names
        if not name.endswith("Error")
    }


def library_interface():
    """The parameters of each public callable outside `lumagrid.nn`, and of each command."""
    described = {}
    for module in (lg, *(import_module(f"refimpl.{name}") for name in _PUBLIC_REFERENCES)):
        described |= signatures(module.__name__, module, module.__all__)
    described |= signatures("BGUModel", lg.BGUModel, ["save", "load"])
    for name, each in {"": command, **command.commands}.items():
        described[f"command {name}"] = sorted(
            [flag, parameter.nargs, choice]
            for parameter in each.params
            for flag in parameter.opts + parameter.secondary_opts
            for choice in getattr(parameter.type, "choices", [""])
        )
    return described


def record(release):
    if release.split("-")[1] != lg.__version__:
        sys.exit(f"{lg.__file__} is version {lg.__version__}, so it cannot record {release}")
    program = program_of(release)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        folder = Path("records")
        folder.mkdir()
        program.store(folder)
        np.savez_compressed(folder / "results.npz", **results_of(program, folder))
        lines = [
            f" {json.dumps(name)}: {json.dumps(each)}" for name, each in program.interface().items()
        ]
        (folder / "interface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        shutil.copytree(folder, DATA / release)  # It refuses to replace earlier records.


if __name__ == "__main__":
    record(sys.argv[1])
