"""Passes over a source. This is the only layer that builds or computes a Dask graph."""
