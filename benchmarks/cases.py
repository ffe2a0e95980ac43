"""Every case, by group."""

from dataclasses import replace

from benchmarks.specs import Case, Data

OURS = ("bigpca", "bigpca-cli")
USUAL = ("bigpca", "floor", "scikit-learn")
SLOW = ("incremental", "dask-ml")
SOLVERS = ("covariance_eigh", "gram", "randomized", "gradient", "full")
BUDGET = {"memory": "512MB"}

TALL = Data(4_000_000, (100,), 16, chunks=(50_000,))
EMBEDDINGS = Data(500_000, (768,), 64, chunks=(10_000,))
SQUARE = Data(20_000, (20_000,), 20, chunks=(2000, 2000))
GENOTYPES = Data(2000, (400_000,), 10, "genotypes", dtype="int8", chunks=(1000, 10_000), rank=32)
CELLS = Data(300_000, (2000,), 50, "counts", "anndata", density=0.1)
WIDE_CELLS = Data(60_000, (20_000,), 30, "counts", "anndata", density=0.05)
CLIMATE = Data(4000, (180, 360), 10, "grid", "xarray", chunks=(50,))
PARQUET = Data(500_000, (384,), 32, format="parquet", chunks=(20_000,))

HEADLINE = [
    Case("tall", TALL, (*USUAL, "bigpca-cli", "scanpy", *SLOW)),
    Case("embeddings", EMBEDDINGS, (*USUAL, "scanpy", *SLOW)),
    Case("square", SQUARE, USUAL),
    Case("square-512MB", SQUARE, ("bigpca-cli",), settings=BUDGET),
    Case("genotypes", GENOTYPES, (*USUAL, "bigpca-cli")),
    Case("genotypes-400MB", GENOTYPES, ("bigpca-cli",), settings={"memory": "400MB"}),
    Case("cells", CELLS, (*USUAL, "scanpy")),
    Case("wide-cells", WIDE_CELLS, USUAL),
    Case("climate", CLIMATE, (*USUAL, "xeofs")),
    Case("parquet", PARQUET, USUAL),
]

# Nothing is tuned on these. Once something has been, replace them.
HELD_OUT = [
    Case(
        "held-out-tall", Data(1_300_000, (330,), 24, chunks=(12_000,), seed=7), (*USUAL, "scanpy")
    ),
    Case("held-out-square", Data(12_500, (27_000,), 15, chunks=(700,), seed=7), USUAL),
    Case(
        "held-out-wide",
        Data(3100, (170_000,), 7, "pixels", dtype="uint8", chunks=(3100, 3000), seed=7),
        USUAL,
    ),
    Case(
        "held-out-cells",
        replace(CELLS, rows=140_000, shape=(2600,), k=35, density=0.07, seed=7),
        (*USUAL, "scanpy"),
    ),
    Case(
        "held-out-peaks",
        replace(CELLS, rows=7000, shape=(160_000,), k=20, density=0.015, seed=7),
        USUAL,
    ),
]

_300MB, _3GB, _30GB = (replace(TALL, rows=750_000 * size) for size in (1, 10, 100))
_LAZY = Data(50_000, (100_000,), 10, format="lazy", chunks=(256,), rank=64)

SCALE = [
    Case("300MB", _300MB, OURS, settings=BUDGET),
    Case("3GB", _3GB, OURS, settings=BUDGET, against="300MB"),
    Case("3GB-cold", _3GB, ("bigpca-cli",), settings=BUDGET, cold=True, against="3GB"),
    Case("30GB", _30GB, ("bigpca-cli",), settings=BUDGET, huge=True, against="3GB"),
    Case("lazy-100000-columns", _LAZY, ("bigpca",), settings={"memory": "2GB"}, huge=True),
]

PLANNER = [
    Case(
        f"plan-{rows}x{features}",
        Data(rows, (features,), k, chunks=(2_000_000 // features,), seed=1),
        tuple(name + solver for name in OURS for solver in ("", *(f":{s}" for s in SOLVERS))),
    )
    for rows, features, k in [
        (200_000, 250, 10),
        (35_000, 1500, 10),
        (17_000, 3000, 100),
        (7000, 7000, 20),
        (2500, 20_000, 40),
        (500, 100_000, 5),
    ]
]

_SPREAD = Data(2_000_000, (256,), 16, chunks=(15_000,), seed=2)
_ON_DASK = ("bigpca", "scanpy", "dask-ml")
_MILLION = Data(100_000_000, (100,), 10, format="links", chunks=(100,))

CLUSTER = [
    Case("one-worker", _SPREAD, _ON_DASK, workers=1),
    Case("two-workers", _SPREAD, (*_ON_DASK, "bigpca-cli"), workers=2, against="one-worker"),
    Case("threads", _SPREAD, ("bigpca", "floor"), against="two-workers"),
    Case("million-chunks", _MILLION, ("bigpca",), "submit", workers=2),
]

STORE = [
    Case("s3-in", _SPREAD, ("bigpca",), latency=0),
    Case("s3-in-30ms", _SPREAD, ("bigpca",), latency=0.03, against="s3-in"),
    Case("s3-both", _SPREAD, ("bigpca",), latency=0, remote_output=True),
    Case("s3-both-30ms", _SPREAD, ("bigpca",), latency=0.03, remote_output=True, against="s3-both"),
]

_PLAIN = Data(400_000, (160,), 12, chunks=(20_000,), seed=3)

STORES = [
    Case(name, replace(_PLAIN, **changes), (*USUAL, "scanpy"), cold=name == "cold-cache")
    for name, changes in {
        "row-chunks": {},
        "default-chunks": {"chunks": None},
        "100-row-chunks": {"chunks": (100,)},
        "500MB-chunks": {"rows": 1_560_000, "chunks": (780_000,)},
        "column-chunks": {"chunks": (400_000, 8)},
        "shards": {"chunks": (2000,), "shard_rows": 100_000},
        "blosc": {"codec": "blosc"},
        "gzip": {"codec": "gzip"},
        "uncompressed": {"codec": "none"},
        "float64": {"dtype": "float64"},
        "float16": {"dtype": "float16"},
        "uint8": {"dtype": "uint8", "kind": "pixels"},
        "cold-cache": {},
    }.items()
]

_BOTH = (*OURS, "floor", "scikit-learn")
_OPERATIONS = {
    "run": _BOTH,
    "fit": _BOTH,
    "transform": _BOTH,
    "inverse": (*OURS, "scikit-learn"),
    "diagnostics": (*OURS, "floor"),
    "update": OURS,
    "convert": ("bigpca-cli", "floor"),
    "report": ("bigpca-cli",),
}
_COUNTS = Data(60_000, (1200,), 20, "counts", "anndata", density=0.12, seed=4)
_GRID = Data(1500, (120, 240), 8, "grid", "xarray", chunks=(60,), seed=4)
_SOURCES = {
    "npy": replace(_PLAIN, format="npy"),
    "hdf5": replace(_PLAIN, format="hdf5"),
    "parquet": replace(_PLAIN, format="parquet"),
    "csv": replace(_PLAIN, format="csv", rows=100_000),
    "xarray": _GRID,
    "netcdf": replace(_GRID, format="netcdf"),
    "anndata": _COUNTS,
    "h5ad": replace(_COUNTS, format="h5ad"),
}
_SOLVED = Data(1000, (500,), 10, chunks=(500,), seed=5)
_SIZES = {"small": 0.02, "large": 1}

OPERATIONS = [
    *(
        Case(
            f"{operation}-{size}",
            _PLAIN.scaled(scale),
            contenders,
            operation,
            against=f"fit-{size}" if operation == "update" else None,
        )
        for operation, contenders in _OPERATIONS.items()
        for size, scale in _SIZES.items()
    ),
    *(
        Case(f"{source}-{size}", data.scaled(scale), USUAL)
        for source, data in _SOURCES.items()
        for size, scale in _SIZES.items()
    ),
    # The planner group times each solver on large data.
    Case("solvers-small", _SOLVED, (*USUAL, *(f"bigpca:{s}" for s in SOLVERS))),
    Case("checkpoints-tall", TALL, ("bigpca",), "checkpoints"),
    Case("checkpoints-square", SQUARE, ("bigpca",), "checkpoints"),
]

_TINY = Data(1000, (20,), 3, seed=6)

SMALL = [
    *(
        Case(
            f"memory-{rows}x{features}-{dtype}",
            Data(rows, (features,), 10, format="npy", dtype=dtype, seed=6),
            ("bigpca", "scikit-learn"),
            "fit-in-memory",
        )
        for rows, features, dtype in [
            (10_000, 20, "float64"),
            (10_000, 100, "float32"),
            (10_000, 1500, "float32"),
            (100_000, 100, "float64"),
            (1_000_000, 50, "float32"),
        ]
    ),
    Case("one-row", replace(_TINY, shape=(100,)), ("bigpca", "scikit-learn"), "one-row"),
    Case("help", _TINY, ("bigpca-cli",), "help"),
    Case("tiny-job", _TINY, ("bigpca-cli", "imports")),
]

GROUPS = {
    "headline": HEADLINE,
    "held-out": HELD_OUT,
    "scale": SCALE,
    "planner": PLANNER,
    "cluster": CLUSTER,
    "store": STORE,
    "stores": STORES,
    "operations": OPERATIONS,
    "small": SMALL,
}
