"""A program written against a release, and what it stored, keep working.

Never record again to make these pass: the records stand for what users have.
"""

import contextlib
import dataclasses
import json
import pickle

import numpy as np
import pytest

import lumagrid as lg
from tests.release import program
from tests.release.program import RECORDS, UNIT

RECORDED = dict(np.load(RECORDS / "results.npz"))
INTERFACES = {
    (path.parent.name, name): parameters
    for path in sorted(RECORDS.parent.glob("release-*/interface.json"))
    for name, parameters in json.loads(path.read_text()).items()
}
# None still means 8, as the recorded results show. Only `paris_curve`, which drew rings, gets more.
NEW_DEFAULTS = {
    ("release-0.1.0", "lumagrid.local_laplacian"): [["intensity_levels", "KEYWORD_ONLY", "8"]]
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("release")):
        return program.results()


def assert_as_recorded(result, name):
    """Last bits differ between kinds of CPU, which can tip the rounding of an integer."""
    recorded = RECORDED[name]
    assert (result.shape, result.dtype) == (recorded.shape, recorded.dtype)
    error = np.abs(result.astype(np.float64) - recorded)
    if recorded.dtype.kind == "u":
        assert error.max() <= 1
        assert error.mean() < 0.02
    else:
        assert error.max() <= max(1e-4, 4 * np.finfo(recorded.dtype).eps)


@pytest.mark.parametrize("name", RECORDED)
def test_results(results, name):
    assert_as_recorded(results[name], name)


@pytest.mark.parametrize(("release", "name"), INTERFACES)
def test_every_argument_and_flag_is_still_there(release, name):
    then, now = INTERFACES[release, name], program.interface()[name]
    assert [each for each in then if each not in now] == NEW_DEFAULTS.get((release, name), [])
    by_place = [each for each in then if each[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(by_place)] == by_place


def test_the_saved_model():
    model = lg.BGUModel.load(RECORDS / "model.npz")
    np.testing.assert_array_equal(model.coefficients, RECORDED["model"])
    assert_as_recorded(lg.bgu_apply(model, UNIT), "model rebuilt")


def test_pickles(tmp_path):
    stored = pickle.loads((RECORDS / "objects.pickle").read_bytes())
    assert stored["names"] == {name: getattr(lg, name) for name in stored["names"]}
    assert isinstance(stored["error"], lg.BackendUnavailableError)
    saved = dataclasses.asdict(lg.BGUModel.load(RECORDS / "model.npz"))
    np.testing.assert_equal(dataclasses.asdict(stored["model"]), saved)
    assert_as_recorded(stored["curve"](UNIT, 0.5), "paris curve")
    assert stored["curve"] == lg.paris_curve(0.2, 0.5, 0.8)
    np.testing.assert_array_equal(stored["step"](UNIT), lg.box_blur(UNIT, 5))

    picture = stored["picture"]
    lg.write(tmp_path / "again.exr", picture.pixels, like=picture)
    again = lg.read(tmp_path / "again.exr")
    np.testing.assert_array_equal(again.pixels, UNIT)
    assert (again.linear, again.metadata["Artist"]) == (True, "lumagrid")
