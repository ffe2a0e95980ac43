"""Compressed sparse matrices, in memory and stored."""
