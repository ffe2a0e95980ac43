import os

import numpy as np
import pytest

from bigpca.errors import DataError
from tests.sources.catalog import opened, read
from tests.sources.range_server import serve

served = pytest.fixture(serve, name="served")

X = np.arange(2400).reshape(200, 3, 4)


@pytest.mark.parametrize("dtype", ["i2", ">u4", "f2", ">f8", "?"])
@pytest.mark.parametrize("order", "CF")
def test_any_type_and_order_over_http(tmp_path, served, dtype, order):
    np.save(tmp_path / "x.npy", X.astype(dtype, order=order))
    source, expected = opened(f"{served}/x.npy"), X.astype(dtype).reshape(200, 12)
    np.testing.assert_array_equal(read(source).values, expected)
    np.testing.assert_array_equal(read(source.transposed()).values, expected.T)


def test_a_file_cut_short_is_named_before_and_after_opening(tmp_path):
    np.save(path := tmp_path / "x.npy", X)
    source = opened(path)
    os.truncate(path, 1000)
    for attempt in (lambda: opened(path), lambda: read(source)):
        with pytest.raises(DataError, match=r"x\.npy .*cut short"):
            attempt()


def test_pickles_are_not_loaded(tmp_path):
    np.save(tmp_path / "x.npy", X.astype(object))
    with pytest.raises(DataError, match="pickled"):
        opened(tmp_path / "x.npy")


@pytest.mark.parametrize("content", [b"", b"1,2\n3,4\n", b"\x93NUMPY\x01\x00\x04\x00{'a:"])
def test_another_kind_of_file_is_refused(tmp_path, content):
    (tmp_path / "x.npy").write_bytes(content)
    with pytest.raises(DataError, match=r"not a \.npy file"):
        opened(tmp_path / "x.npy")


def test_a_missing_file_is_named_without_its_credentials(tmp_path, served):
    for where in (tmp_path / "x.npy", served.replace("//", "//me:secret@") + "/x.npy?key=secret"):
        with pytest.raises(DataError, match=r"x\.npy does not exist") as caught:
            opened(where)
        assert "secret" not in str(caught.value)
