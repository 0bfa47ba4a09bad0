from typing import NamedTuple

import pytest

from lumagrid._cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Run a command line, given as one string and any arguments that hold spaces."""

    def run(line, *more):
        return Outcome(main([*line.split(), *more]), *capsys.readouterr())

    return run


@pytest.fixture
def copy(run):
    """Pass a file through the command with a filter that changes nothing; give its warnings."""

    def copy(source, result):
        outcome = run("blur --size 1 --backend reference -o", result, source)
        assert outcome.status == 0, outcome.err
        return outcome.err

    return copy
