"""A program written against a release, and what it stored, keep working.

Never record again to make these pass: the records stand for what users have.
"""

import contextlib
import dataclasses
import functools
import json
import pickle

import numpy as np
import pytest

import lumagrid as lg
from tests.release import pinning
from tests.release.release_0_1_0 import UNIT

FOLDERS = {folder.name: folder for folder in sorted(pinning.DATA.glob("release-*"))}
FIRST = "release-0.1.0"
RECORDED = {
    (release, name): result
    for release, folder in FOLDERS.items()
    for name, result in dict(np.load(folder / "results.npz")).items()
}
INTERFACES = {
    (release, name): parameters
    for release, folder in FOLDERS.items()
    for name, parameters in json.loads((folder / "interface.json").read_text()).items()
}
# None still means 8, as the recorded results show. Only `paris_curve`, which drew rings, gets more.
NEW_DEFAULTS = {
    ("release-0.1.0", "lumagrid.local_laplacian"): [["intensity_levels", "KEYWORD_ONLY", "8"]]
}


def program_of(release):
    if release.endswith("-nn"):
        pytest.importorskip("torch")
    return pinning.program_of(release)


@pytest.fixture(scope="module")
def results_of(tmp_path_factory):
    @functools.cache
    def run(release):
        with contextlib.chdir(tmp_path_factory.mktemp(release)):
            return pinning.results_of(program_of(release), FOLDERS[release])

    return run


@functools.cache
def interface_of(release):
    return program_of(release).interface()


def assert_as_recorded(result, name, release=FIRST):
    """Last bits differ between kinds of CPU, which can tip the rounding of an integer."""
    recorded = RECORDED[release, name]
    if recorded.dtype.kind in "bU":  # Facts and texts.
        assert result.tolist() == recorded.tolist()
        return
    assert (result.shape, result.dtype) == (recorded.shape, recorded.dtype)
    error = np.abs(result.astype(np.float64) - recorded)
    if recorded.dtype.kind in "ui":
        assert error.max() <= 1
        assert error.mean() < 0.02
    else:
        assert error.max() <= max(1e-4, 4 * np.finfo(recorded.dtype).eps)


@pytest.mark.parametrize(("release", "name"), RECORDED)
def test_results(results_of, release, name):
    assert_as_recorded(results_of(release)[name], name, release)


@pytest.mark.parametrize(("release", "name"), INTERFACES)
def test_every_argument_and_flag_is_still_there(release, name):
    then, now = INTERFACES[release, name], interface_of(release)[name]
    assert [each for each in then if each not in now] == NEW_DEFAULTS.get((release, name), [])
    by_place = [each for each in then if each[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(by_place)] == by_place


def test_the_saved_model_of_the_first_release():
    model = lg.BGUModel.load(FOLDERS[FIRST] / "model.npz")
    np.testing.assert_array_equal(model.coefficients, RECORDED[FIRST, "model"])
    assert_as_recorded(lg.bgu_apply(model, UNIT), "model rebuilt")


def test_pickles_of_the_first_release(tmp_path):
    stored = pickle.loads((FOLDERS[FIRST] / "objects.pickle").read_bytes())
    assert stored["names"] == {name: getattr(lg, name) for name in stored["names"]}
    assert isinstance(stored["error"], lg.BackendUnavailableError)
    saved = dataclasses.asdict(lg.BGUModel.load(FOLDERS[FIRST] / "model.npz"))
    np.testing.assert_equal(dataclasses.asdict(stored["model"]), saved)
    assert_as_recorded(stored["curve"](UNIT, 0.5), "paris curve")
    assert stored["curve"] == lg.paris_curve(0.2, 0.5, 0.8)
    np.testing.assert_array_equal(stored["step"](UNIT), lg.box_blur(UNIT, 5))

    picture = stored["picture"]
    lg.write(tmp_path / "again.exr", picture.pixels, like=picture)
    again = lg.read(tmp_path / "again.exr")
    np.testing.assert_array_equal(again.pixels, UNIT)
    assert (again.linear, again.metadata["Artist"]) == (True, "lumagrid")
