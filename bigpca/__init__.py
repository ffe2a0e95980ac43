"""Exact PCA for data larger than RAM."""
