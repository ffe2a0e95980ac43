import anndata
import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr


def cells(x, **rest):
    """AnnData with names, a category, a text column and a weight."""
    n, d = x.shape
    obs = pd.DataFrame(
        {
            "batch": pd.Categorical.from_codes(np.arange(n) % 3, ["a", "b", "c"]),
            "barcode": [f"é{i}" for i in range(n)],
            "weight": np.arange(n) % 4 + 1.0,
        },
        index=pd.Index([f"cell{i}" for i in range(n)], dtype=object),
    ).astype({"barcode": object})
    var = pd.DataFrame(index=pd.Index([f"gene{j}" for j in range(d)], dtype=object))
    return anndata.AnnData(x, obs, var, **rest)


def held(data, folder):
    return data


def h5ad(data, folder, **options):
    data.write_h5ad(folder / "x.h5ad", **options)
    return str(folder / "x.h5ad")


def gzipped(data, folder):
    return h5ad(data, folder, compression="gzip")


def backed(data, folder):
    return anndata.read_h5ad(h5ad(data, folder), backed="r")


def zarr_v3(data, folder, version=3):
    anndata.io.write_elem(zarr.create_group(folder / "x.zarr", zarr_format=version), "/", data)
    return str(folder / "x.zarr")


def zarr_v2(data, folder):
    return zarr_v3(data, folder, 2)


def case(store, form):
    return lambda matrix, folder: (store(cells(form(matrix)), folder), {})


def masked_layer(store):
    def save(matrix, folder):
        wide = sp.csr_matrix(np.repeat(matrix, 2, axis=1))
        data = cells(2 * wide, layers={"counts": wide})
        data.var["variable"] = np.arange(24) % 2 == 1
        return store(data, folder), {"layer": "counts", "feature_mask": "variable"}

    return save


def lazy_csr(matrix):
    return da.from_array(matrix, (len(matrix) // 3 + 1, -1)).map_blocks(sp.csr_matrix)


CASES = {
    "object-dense": case(held, np.array),
    "object-masked-layer": masked_layer(held),
    "object-dask": case(held, lazy_csr),
    "backed-csr": case(backed, sp.csr_matrix),
    "h5ad-dense": case(h5ad, np.array),
    "h5ad-csr-gzip": case(gzipped, sp.csr_matrix),
    "h5ad-csc": case(h5ad, sp.csc_matrix),
    "h5ad-masked-layer": masked_layer(h5ad),
    "zarr-v2-dense": case(zarr_v2, np.array),
    "zarr-v2-csc": case(zarr_v2, sp.csc_matrix),
    "zarr-v3-csr": case(zarr_v3, sp.csr_matrix),
}
