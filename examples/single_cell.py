"""PCA of simulated single cells in an .h5ad file: sparse, standardized, on the variable genes.

python examples/single_cell.py [--folder demo/single_cell] [--cells 20000]
"""

import argparse
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

import bigpca

SHARES = {"T cell": 0.4, "monocyte": 0.25, "B cell": 0.17, "NK cell": 0.12, "dendritic": 0.06}
GENES, MARKERS = 1200, 40


def simulate(path: Path, n: int) -> None:
    """Poisson counts with marker genes for each type, normalized and logged as usual."""
    random = np.random.default_rng(0)
    kind = random.choice(len(SHARES), n, p=list(SHARES.values()))
    marks = np.repeat(np.eye(len(SHARES), GENES // MARKERS), MARKERS, axis=1)
    rates = random.lognormal(-2, 0.8, GENES) * np.exp(marks * random.uniform(0.3, 2.2, GENES))
    counts = random.poisson(rates[kind] * random.lognormal(0, 0.25, (n, 1)))
    logged = np.log1p(1000 * counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)

    cell_type = pd.Categorical.from_codes(kind, list(SHARES))
    obs = pd.DataFrame({"cell_type": cell_type}, [f"cell-{i:06}" for i in range(n)])
    dispersion = counts.var(axis=0) / counts.mean(axis=0)
    variable = dispersion > np.median(dispersion)
    var = pd.DataFrame({"highly_variable": variable}, [f"GENE{i}" for i in range(GENES)])
    anndata.AnnData(sparse.csr_matrix(logged), obs, var).write_h5ad(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path("demo/single_cell"))
    parser.add_argument("--cells", type=int, default=20_000)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    data, result = args.folder / "simulated-cells.h5ad", args.folder / "pca.zarr"
    report = args.folder / "report.html"
    simulate(data, args.cells)

    # This is scanpy's pp.scale and pp.pca, without ever making the matrix dense.
    pca = bigpca.run(
        bigpca.open(data, feature_mask="highly_variable"),
        result,
        n_components=10,
        standardize=True,
        diagnostics=True,
        report=report,
        color_by="cell_type",
        overwrite=True,
    )

    leading = pca.feature_names_in_[np.argsort(-pca.components_[0])[:5]]
    print(f"The leading genes of PC1: {', '.join(leading)}")
    print(f"Scores: {result}\nReport: {report}")


if __name__ == "__main__":
    main()
