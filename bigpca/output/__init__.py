"""Results as Zarr groups that xarray opens. The caller stages and commits them."""
