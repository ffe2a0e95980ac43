import pickle
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import dask
import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import (
    BloscCodec,
    BytesCodec,
    Crc32cCodec,
    GzipCodec,
    ShardingCodec,
    TransposeCodec,
    ZstdCodec,
)

from bigpca.errors import BigPCAError, DataError
from bigpca.sources.chunked import zarr_chunks
from bigpca.sources.chunked.zarr_chunks import ChunkReader
from bigpca.sources.chunked.zarr_codecs import PlainCodec
from bigpca.statistics.base import Footprint
from bigpca.storage.location import Location
from tests.oracle import assert_right, engine_of, fitted, truth
from tests.sources.catalog import opened, read

pytestmark = pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed`")

X = np.random.default_rng(0).integers(1, 9, (400, 6)).astype("f4")

PLAIN_V2 = [
    None,
    numcodecs.Zstd(),
    numcodecs.Blosc(),
    numcodecs.GZip(),
    numcodecs.Zlib(),
    numcodecs.LZ4(),
]
PLAIN_V3 = [
    [],
    [ZstdCodec(checksum=True)],
    [BloscCodec()],
    [GzipCodec()],
    [Crc32cCodec()],
    [ZstdCodec(), Crc32cCodec()],
]


@st.composite
def layouts(draw):
    """Arguments for `create_array`, and whether numcodecs alone can decode the result."""
    ndim = draw(st.integers(1, 3))

    def sizes(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * ndim))

    dtype = draw(st.sampled_from(["f2", "f4", "f8", "i1", "u2", "i8", "?"]))
    layout = {"shape": sizes(1, 8), "chunks": sizes(2, 9), "dtype": dtype}
    big, plain = draw(st.booleans()), draw(st.sampled_from([True, True, True, False]))
    if draw(st.sampled_from([2, 3, 3])) == 2:
        layout.update(
            zarr_format=2,
            dtype=np.dtype(dtype).newbyteorder(">" if big else "<"),
            order=draw(st.sampled_from("CF")),
            compressors=draw(st.sampled_from(PLAIN_V2)) if plain else numcodecs.BZ2(),
        )
        return layout, plain
    serializer = BytesCodec(endian="big" if big else "little")
    order = draw(st.none() | st.permutations(range(ndim)))
    layout.update(
        serializer=serializer,
        filters=order and TransposeCodec(order=order),
        compressors=draw(st.sampled_from(PLAIN_V3)) if plain else [GzipCodec(), ZstdCodec()],
    )
    if draw(st.booleans()):
        shape = tuple(a * b for a, b in zip(layout["chunks"], sizes(1, 3), strict=True))
        layout["shards"] = {
            "shape": shape,
            "index_location": draw(st.sampled_from(["start", "end"])),
        }
    return layout, plain


@settings(max_examples=150)
@given(layouts(), st.integers(0, 2**16))
def test_regions_equal_what_zarr_reads(tmp_path_factory, drawn, seed):
    (layout, plain), rng, folder = drawn, np.random.default_rng(seed), tmp_path_factory.mktemp("z")
    array = zarr.create_array(folder, **layout)
    array[...] = rng.integers(0, 100, array.shape).astype(array.dtype)
    array[: array.chunks[0] * rng.integers(2)] = 0
    for location in (Location.of(folder), None):
        reader = pickle.loads(pickle.dumps(ChunkReader.open(array, location, "x", "fill")))
        assert isinstance(reader.codec, PlainCodec) == plain
        assert reader.dtype.isnative
        part = tuple(slice(*sorted(rng.integers(0, n + 1, 2).tolist())) for n in array.shape)
        whole = tuple(slice(0, n) for n in array.shape)
        np.testing.assert_array_equal(reader.read(part), array[part])
        for region, values in zip([whole, part], reader.scan([whole, part]), strict=True):
            np.testing.assert_array_equal(values, array[region])


def test_read_fills_a_strided_or_wider_array(tmp_path):
    array = zarr.create_array(tmp_path, data=X[:, 0], chunks=(50,))
    reader = ChunkReader.open(array, Location.of(tmp_path), "x", "error")
    for out in (np.zeros(600, "f4")[::2], np.zeros(300, "f8")):
        assert reader.read((slice(100, None),), out) is out
        np.testing.assert_array_equal(out, X[100:, 0])


def saved(folder, **layout):
    """X in a store, and the file that holds its rows from 200 on."""
    array = zarr.create_array(folder / "x.zarr", data=X, **{"chunks": (100, 6), **layout})
    key = array.metadata.encode_chunk_key((200 // (array.shards or array.chunks)[0], 0))
    return folder / "x.zarr", folder / "x.zarr" / key, key


KINDS = {
    "zstd": {},
    "raw": {"compressors": None},
    "blosc": {"compressors": BloscCodec()},
    "gzip": {"compressors": GzipCodec()},
    "lz4": {"zarr_format": 2, "compressors": numcodecs.LZ4()},
    "filtered blosc": {
        "zarr_format": 2,
        "filters": numcodecs.Delta("f4"),
        "compressors": numcodecs.Blosc(),
    },
    "shards": {"shards": (200, 6)},
    "raw shards": {"shards": (200, 6), "compressors": None},
    "compressed shards": {"chunks": (200, 6), "serializer": ShardingCodec(chunk_shape=(100, 6))},
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("keep", [0, 3, -1, -40])
def test_a_truncated_chunk_is_named_even_when_filling(tmp_path, kind, keep):
    path, chunk, key = saved(tmp_path, **KINDS[kind])
    chunk.write_bytes(chunk.read_bytes()[:keep])
    with pytest.raises(DataError, match=f"{key} is corrupt"):
        read(opened(path, absent_chunks="fill"))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "shards" not in kind])
@pytest.mark.parametrize("rows", [1, 20, 99, 101])
def test_a_sound_chunk_of_the_wrong_size_is_corrupt(tmp_path, kind, rows):
    path, chunk, key = saved(tmp_path, **KINDS[kind])
    other = zarr.create_array(tmp_path / "other", data=X[:rows], chunks=(rows, 6), **KINDS[kind])
    shutil.copy(tmp_path / "other" / other.metadata.encode_chunk_key((0, 0)), chunk)
    with pytest.raises(DataError, match=f"{key} is corrupt"):
        read(opened(path))


def test_a_checksum_catches_a_flipped_bit(tmp_path):
    path, chunk, key = saved(tmp_path, compressors=Crc32cCodec())
    chunk.write_bytes(bytes([chunk.read_bytes()[0] ^ 1]) + chunk.read_bytes()[1:])
    with pytest.raises(DataError, match=f"{key} is corrupt.*checksum"):
        read(opened(path))


def test_zstd_from_a_streaming_writer(tmp_path):
    def frame(data):
        """One uncompressed block, with no size in the frame's header."""
        return b"\x28\xb5\x2f\xfd\x00\x58" + (len(data) << 3 | 1).to_bytes(3, "little") + data

    path, chunk, _ = saved(tmp_path)
    data, encode = X[200:300].tobytes(), numcodecs.Zstd().encode
    for stored in (frame(data), encode(data[:1000]) + encode(data[1000:])):
        chunk.write_bytes(stored)
        np.testing.assert_array_equal(read(opened(path)).values, X)
    chunk.write_bytes(frame(data[:-4]))
    with pytest.raises(DataError, match="corrupt"):
        read(opened(path))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("how", ["lost", "never stored"])
def test_an_absent_chunk_stops_the_job_unless_filled(tmp_path, kind, how):
    path, chunk, key = saved(tmp_path, **KINDS[kind])
    if how == "lost":
        chunk.unlink()
    else:
        zarr.open_array(path, mode="r+")[200:300] = 0
    with pytest.raises(DataError, match=f"{key} is absent.*--absent-chunks fill"):
        read(opened(path))
    filled = read(opened(path, absent_chunks="fill")).values
    np.testing.assert_array_equal(filled, zarr.open_array(path, mode="r")[:])
    assert not filled[200:300].any()


def test_an_absent_chunk_of_nan_is_a_gap(tmp_path):
    path, chunk, _ = saved(tmp_path, fill_value=np.nan)
    chunk.unlink()
    gaps = np.isnan(read(opened(path)).values).all(axis=1)
    assert np.flatnonzero(gaps).tolist() == list(range(200, 300))


@pytest.mark.parametrize("kind", ["zstd", "raw", "shards", "filtered blosc"])
def test_a_store_that_cannot_be_seen_is_never_all_fill(tmp_path, kind):
    path, _, _ = saved(tmp_path, **KINDS[kind])
    source = opened(path, absent_chunks="fill")
    shutil.rmtree(path)
    with pytest.raises(DataError, match="not visible"):
        read(source)


def test_a_failed_local_read_is_not_an_absent_chunk(tmp_path):
    path, chunk, key = saved(tmp_path)
    chunk.unlink()
    chunk.mkdir()
    with pytest.raises(DataError, match=f"{key} cannot be read"):
        read(opened(path, absent_chunks="fill"))


@pytest.fixture
def web(tmp_path):
    """Serves `tmp_path`. A test may set `before`, which can answer a chunk's request itself."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            status = server.before(self.path) if "/c/" in self.path else None
            self.send_error(status) if status else super().do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_chunks_of_a_url_are_fetched_side_by_side(tmp_path, web):
    saved(tmp_path)
    all_four = threading.Barrier(4, timeout=10)
    web.before = lambda path: all_four.wait() and None
    np.testing.assert_array_equal(read(opened(f"{web.url}/x.zarr")).values, X)
    assert not all_four.broken


def test_a_denied_chunk_is_not_an_absent_one(tmp_path, web):
    _, _, key = saved(tmp_path)
    source = opened(f"{web.url}/x.zarr", absent_chunks="fill")
    web.before = lambda path: path.endswith(key) and 403
    with pytest.raises(BigPCAError, match="denied"):
        read(source)
    web.before = lambda path: path.endswith(key) and 404
    assert not read(source).values[200:300].any()


@pytest.mark.parametrize("threads", [1, 3])
def test_idle_threads_share_the_decoding_of_a_band(tmp_path, monkeypatch, threads):
    monkeypatch.setattr(zarr_chunks, "_SHARE_BYTES", 1)
    x, decoders, decode = np.tile(X, 5), set(), zarr_chunks._Scan._decode
    zarr.create_array(tmp_path, data=x, chunks=(len(x), 2))

    def watched(scan, *arguments):
        decoders.add(scan)
        return decode(scan, *arguments)

    monkeypatch.setattr(zarr_chunks._Scan, "_decode", watched)
    with dask.config.set(num_workers=threads):
        assert_right(fitted(tmp_path, 3), truth(x))
        assert len(decoders) == threads
        (tmp_path / "c/0/11").unlink()
        with pytest.raises(DataError, match="c/0/11 is absent"):
            fitted(tmp_path, 3)


def test_helpers_stay_within_the_budget(tmp_path):
    zarr.create_array(tmp_path, shape=(2000, 20_000), chunks=(2000, 1000), dtype="f4")
    with dask.config.set(num_workers=4):
        plans = [engine_of(tmp_path, m).route(Footprint(0, 0, 0)).plan for m in ("1GB", "210MB")]
    assert [plan.helpers for plan in plans] == [3, 1]
    assert plans[1].memory <= 210e6
