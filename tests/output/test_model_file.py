import json
import re
import shutil
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import PCA, DataError
from tests.estimator.data import frame, ocean, table
from tests.oracle import assert_right, truth

GAPPY = np.where(np.arange(5000).reshape(1000, 5) % 37, table(), np.nan)
FITS = {
    "plain": lambda: PCA(2).fit(table()),
    "named": lambda: PCA(0.9, whiten=True).fit(frame().rename(columns={"a": "mean/é"})),
    "root": lambda: PCA(svd_solver="full", center=False, standardize=True).fit(table(4)),
    "iterative": lambda: PCA(2, svd_solver="gradient").fit(table().astype("f4")),
    "gaps": lambda: PCA("mle", missing="mean").fit(GAPPY, sample_weight=np.arange(1000) / 99),
    "grid": lambda: PCA(3).fit(bigpca.open(ocean(), feature_weights="coslat")),
    "taken names": lambda: PCA(3).fit(ocean().rename(lat="mean", lon="component")),
    "constant": lambda: PCA().fit(np.ones((3, 2))),
}


def assert_same(found, expected):
    if is_dataclass(expected):
        for field in fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert_array_equal(found, expected)


@pytest.mark.parametrize("name", FITS)
def test_a_loaded_model_is_the_saved_one(name, tmp_path):
    pca = FITS[name]()
    pca.save(tmp_path / "model.zarr")
    loaded = bigpca.load(tmp_path / "model.zarr")
    shutil.rmtree(tmp_path / "model.zarr")
    assert_same(loaded.model_, pca.model_)
    assert loaded.get_params() == pca.get_params()


def test_the_documented_formula_gives_the_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pca = bigpca.run(
        ocean(), "out.zarr", n_components=3, standardize=True, feature_weights="coslat"
    )
    manual, names = Path(__file__).parents[2] / "docs/format.md", {"xr": xr, "X": ocean()}
    exec(re.search(r"```python\n(.*?)```", manual.read_text(), re.DOTALL)[1], names)
    assert_allclose(names["scores"], names["model"].scores, atol=1e-10)
    limits = names["model"].attrs["bigpca"]["model"]["limits"]
    assert limits == {"alpha": 0.01, **vars(pca.control_limits())}


def test_version_1_still_opens(tmp_path):
    """The archive is `PCA(2, standardize=True).fit(frame(50))`, saved. Never write it again."""
    shutil.unpack_archive(Path(__file__).with_name("model_v1.zip"), tmp_path)
    pca = bigpca.load(tmp_path)
    expected = truth(table(50), standardize=True)
    assert_allclose(pca.transform(frame(50).iloc[:, ::-1]), expected.z @ expected.vectors[:2].T)
    both = np.vstack([table(50), table(30, 1)])
    assert_right(pca.partial_fit(frame(30, 1)).model_, truth(both, standardize=True), 1e-9)


@pytest.fixture
def saved(tmp_path):
    PCA(2).fit(frame()).save(tmp_path / "model.zarr")
    return tmp_path / "model.zarr"


def edit(saved, change):
    metadata = json.loads((saved / "zarr.json").read_text())
    change(metadata["attributes"]["bigpca"])
    (saved / "zarr.json").write_text(json.dumps(metadata))


def test_a_later_format_is_refused(saved):
    edit(saved, lambda description: description.update(format_version=2))
    with pytest.raises(DataError, match=r"format version 2.*Upgrade"):
        bigpca.load(saved)


@pytest.mark.parametrize(
    "text",
    ["", "[]", "null", "{}", '{"zarr_format": 2}', '{"zarr_format": 3, "node_type": "array"}'],
)
def test_an_array_with_damaged_metadata_is_named(saved, text):
    (saved / "mean/zarr.json").write_text(text)
    with pytest.raises(DataError, match=r"damaged model \(its array 'mean'"):
        bigpca.load(saved)


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[3] ^= 1
    file.write_bytes(content)


DAMAGE = {
    "lost array": lambda saved: shutil.rmtree(saved / "spectrum"),
    "lost chunk": lambda saved: (saved / "mean/c/0").unlink(),
    "flipped bit": lambda saved: flip_a_bit(saved / "components/c/0/0"),
    "cut metadata": lambda saved: (saved / "error/zarr.json").write_text("{"),
    "lost entry": lambda saved: edit(saved, lambda found: found["model"].pop("record")),
    "other shape": lambda saved: zarr.create_array(saved / "mean", data=np.ones(4), overwrite=True),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_is_reported(name, saved):
    DAMAGE[name](saved)
    with pytest.raises(DataError, match=r"model\.zarr"):
        bigpca.load(saved)


def test_other_things_are_not_models(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=table())
    PCA(2).fit(table()).transform_to(table(), tmp_path / "scores.zarr")
    problems = {"x": "not a bigpca result", "scores": "holds no model", "typo": "does not exist"}
    for name, problem in problems.items():
        with pytest.raises(DataError, match=problem):
            bigpca.load(tmp_path / f"{name}.zarr")
