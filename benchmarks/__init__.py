"""Time bigpca against its peers. See docs/benchmarks.md."""
