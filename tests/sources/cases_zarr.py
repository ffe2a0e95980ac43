"""Plain Zarr, in the layouts that take different paths through the reader."""

from uuid import uuid4

import numcodecs
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

from bigpca.storage.location import Location


def saved(**layout):
    def case(matrix, folder):
        data = matrix.astype(layout.get("dtype", matrix.dtype))
        options = {"chunks": (100, 12), **layout, "dtype": data.dtype}
        config = {"write_empty_chunks": True}
        zarr.create_array(folder / "x.zarr", shape=data.shape, config=config, **options)[:] = data
        return folder / "x.zarr", {}

    return case


def in_a_group(matrix, folder):
    group = zarr.create_group(folder / "x.zarr")
    group.create_array("other", data=matrix[:5] + 1)
    group.create_array("deep/x", data=matrix, chunks=(256, 12))
    return folder / "x.zarr", {"variable": "deep/x"}


def path_into_a_group(matrix, folder):
    return in_a_group(matrix, folder)[0] / "deep" / "x", {}


def array_object(matrix, folder):
    return zarr.create_array(folder / "x.zarr", data=matrix, chunks=(500, 6)), {}


def group_in_memory(matrix, folder):
    group = zarr.create_group({})
    group.create_array("x", data=matrix, chunks=(500, 12), shards=(1000, 12))
    return group, {}


def url(matrix, folder):
    address = f"memory://{uuid4().hex}/x.zarr"
    store = Location.of(address).store(read_only=False)
    zarr.create_array(store, data=matrix, chunks=(100, 12), shards=(700, 12))
    return address, {}


def three_dimensions(matrix, folder):
    zarr.create_array(folder / "x.zarr", data=matrix.reshape(-1, 3, 4), chunks=(300, 2, 3))
    return folder / "x.zarr", {}


CASES = {
    "zstd": saved(),
    "one-raw-chunk": saved(chunks=(4000, 12), compressors=None),
    "raw-columns": saved(chunks=(2000, 5), compressors=None, serializer=BytesCodec(endian="big")),
    "blosc-columns": saved(chunks=(700, 5), compressors=BloscCodec()),
    "gzip-transposed": saved(compressors=GzipCodec(), filters=TransposeCodec(order=(1, 0))),
    "shards": saved(chunks=(100, 6), shards=(800, 12), compressors=[ZstdCodec(), Crc32cCodec()]),
    "v2-big-endian-fortran": saved(zarr_format=2, dtype=">f8", order="F"),
    "v2-unusual-codec": saved(zarr_format=2, filters=numcodecs.Shuffle(8)),
    "group": in_a_group,
    "path-into-a-group": path_into_a_group,
    "array-object": array_object,
    "group-in-memory": group_in_memory,
    "url": url,
    "three-dimensions": three_dimensions,
}
