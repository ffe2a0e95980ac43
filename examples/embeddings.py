"""Shrink simulated text embeddings in Parquet, and keep each document's id beside its scores.

python examples/embeddings.py [--folder demo/embeddings] [--rows 100000]
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import bigpca

TOPICS = ["art", "finance", "health", "law", "science", "sport", "travel"]
WIDTH = 384


def simulate(path: Path, n: int) -> None:
    """Unit vectors that cluster by topic, in a list column."""
    random = np.random.default_rng(0)
    topic = random.integers(len(TOPICS), size=n)
    centres = random.standard_normal((len(TOPICS), WIDTH), np.float32) * 0.07
    spread = np.arange(3, WIDTH + 3, dtype=np.float32) ** -0.6
    vectors = centres[topic] + random.standard_normal((n, WIDTH), np.float32) * spread
    vectors = vectors @ np.linalg.qr(random.standard_normal((WIDTH, WIDTH), np.float32)).Q
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    columns = {
        "document": [f"doc-{i:06}" for i in range(n)],
        "topic": np.array(TOPICS)[topic],
        "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), WIDTH),
    }
    pq.write_table(pa.table(columns), path, row_group_size=10_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path("demo/embeddings"))
    parser.add_argument("--rows", type=int, default=100_000)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    data, result = args.folder / "simulated-embeddings.parquet", args.folder / "pca.zarr"
    report = args.folder / "report.html"
    simulate(data, args.rows)

    # The list column becomes the features. The text columns are carried to the output.
    pca = bigpca.run(
        data,
        result,
        n_components=32,
        diagnostics=True,
        report=report,
        color_by="topic",
        overwrite=True,
    )

    print(
        f"32 of {WIDTH} dimensions keep {pca.explained_variance_ratio_.sum():.1%} of the variance."
    )
    print(f"Scores: {result}\nReport: {report}")


if __name__ == "__main__":
    main()
