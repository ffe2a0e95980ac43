"""Stored N-d arrays, read region by region."""
