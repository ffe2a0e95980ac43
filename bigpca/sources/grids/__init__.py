"""Labelled N-d variables, for Zarr, NetCDF, HDF5 and xarray alike."""
