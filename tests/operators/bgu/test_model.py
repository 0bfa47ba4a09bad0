"""Saving, loading and pickling guided-upsampling models."""

import dataclasses
import pickle
import sys

import numpy as np
import pytest

import lumagrid as lg
from bench.images import DATA, photo

IMAGE = photo(24, 36, 3, "uint8")


@pytest.fixture(params=["colour", "depth", "batch"])
def model(request):
    if request.param == "depth":
        return lg.bgu_fit(IMAGE, IMAGE[..., 0] * 2.0, target_range=(0, 510), cell_size=7)
    source = IMAGE if request.param == "colour" else np.stack([IMAGE, IMAGE[::-1]])
    return lg.bgu_fit(source, 255 - source)


def assert_same(first, second):
    np.testing.assert_equal(dataclasses.asdict(first), dataclasses.asdict(second))


def test_a_saved_model_comes_back_whole(model, tmp_path):
    model.save(tmp_path / "édit.model")
    assert [path.name for path in tmp_path.iterdir()] == ["édit.model"]
    assert_same(lg.BGUModel.load(tmp_path / "édit.model"), model)


def test_models_are_immutable_also_after_pickling(model):
    copy = pickle.loads(pickle.dumps(model))
    assert_same(copy, model)
    for each in (model, copy):
        with pytest.raises(AttributeError):
            each.cell_size = 2
        with pytest.raises(ValueError, match="WRITEABLE"):
            each.coefficients.flags.writeable = True


def test_format_1_still_opens():
    """Never regenerate this file: it stands for what users have stored."""
    model = lg.BGUModel.load(DATA / "bgu-model-1.npz")
    assert (model.source_size, model.cell_size, model.target_range) == ((24, 36), 8, (0, 4095))
    assert (model.target_dtype, model.keeps_alpha, model.has_channel_axis) == ("uint16", True, True)
    np.testing.assert_allclose(lg.bgu_apply(model, IMAGE), IMAGE[..., ::-1] * 16.0, atol=1)


def one_spoiled(value):
    coefficients = lg.BGUModel.load(DATA / "bgu-model-1.npz").coefficients.copy()
    coefficients.flat[100] = value
    return coefficients


def rewritten(path, **changes):
    with np.load(DATA / "bgu-model-1.npz") as stored:
        np.savez(path, **{**stored, **changes})
    return path


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        lg.BGUModel.load(rewritten(tmp_path / "m.npz", lumagrid_bgu_version=2))


@pytest.mark.parametrize(
    "change",
    [
        {"cell_size": 3},
        {"source_size": 5},
        {"source_size": np.zeros((50_000_000, 0))},
        {"keeps_alpha": np.zeros((2**40, 0), bool)},
        {"target_dtype": "uint16" + 10**6 * " "},
        {"lumagrid_bgu_version": np.inf},
        {"lumagrid_bgu_version": 1.5},
        {"cell_size": np.inf},
        *({"coefficients": one_spoiled(value)} for value in (np.nan, np.inf, -np.inf)),
        {"target_dtype": "int64"},
        {"target_range": [1, 0]},
        {"coefficients": np.zeros((4, 6, 9, 3, 3), np.float32)},
        {"coefficients": np.array([object()])},
    ],
    ids=lambda change: next(iter(change)),
)
def test_inconsistent_files_are_refused(tmp_path, change):
    with pytest.raises(ValueError, match=r"m\.npz is damaged"):
        lg.BGUModel.load(rewritten(tmp_path / "m.npz", **change))


def test_damage_never_gives_another_model(tmp_path):
    original, path = lg.BGUModel.load(DATA / "bgu-model-1.npz"), tmp_path / "m.npz"
    whole = (DATA / "bgu-model-1.npz").read_bytes()
    refusals = []
    for place in range(0, len(whole), 41):
        flipped = whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped):
            path.write_bytes(damaged)
            try:
                assert_same(lg.BGUModel.load(path), original)
            except ValueError as error:
                refusals.append(str(error))
    assert len(refusals) > len(whole) / 41
    assert all("m.npz is damaged" in message for message in refusals)


def test_a_model_that_could_not_be_loaded_is_not_saved(tmp_path):
    image = np.full((8, 8), np.nan, np.float32)
    with pytest.raises(ValueError, match="NaN"):
        lg.bgu_fit(image, image, check_values=False).save(tmp_path / "m.npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_saving_through_a_link_replaces_its_target(model, tmp_path):
    (tmp_path / "stored").write_text("old")
    (tmp_path / "link").symlink_to("stored")
    model.save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert_same(lg.BGUModel.load(tmp_path / "stored"), model)
