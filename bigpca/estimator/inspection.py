"""A fitted estimator's model, in other forms."""

import os
from typing import Any

import numpy as np

from bigpca import jobs
from bigpca.errors import UsageError
from bigpca.estimator import labels
from bigpca.estimator.export import to_sklearn
from bigpca.estimator.fitted import Fitted, in_dtype
from bigpca.model import likelihood
from bigpca.model.limits import ALPHA, Limits
from bigpca.schema import Array


class Inspection(Fitted):
    def control_limits(self, alpha: float = ALPHA) -> Limits:
        """The values of `diagnostics` that a new normal row exceeds with a chance of `alpha`.

        >>> round(bigpca.PCA(2).fit(X).control_limits(0.01).hotelling_t2)
        9
        """
        if not 1e-9 <= alpha <= 0.5:
            raise UsageError(f"alpha is {alpha}. Give a false-alarm rate from 1e-9 to 0.5.")
        return Limits.of(self.model_, alpha)

    def get_covariance(self) -> Array:
        """The covariance of probabilistic PCA, of shape (d, d), in the input's units.

        >>> np.allclose(bigpca.PCA(standardize=True).fit(X).get_covariance(), np.cov(X.T))
        True
        """
        return np.asarray(in_dtype(self.model_, likelihood.covariance(self.model_)))

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`, of shape (d, d).

        >>> pca = bigpca.PCA(2).fit(X)
        >>> np.allclose(pca.get_precision() @ pca.get_covariance(), np.eye(5))
        True
        """
        return np.asarray(in_dtype(self.model_, likelihood.precision(self.model_)))

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Write the model as a small Zarr group, for `bigpca.load` and the command line.

        >>> bigpca.PCA(2).fit(X).save("model.zarr", overwrite=True)
        """
        jobs.save(self.model_, path, overwrite, storage_options or {})

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn PCA that gives the same scores, and needs no bigpca.

        With `standardize` or feature weights it is a pipeline that scales first.

        >>> pca = bigpca.PCA(2, standardize=True).fit(X)
        >>> np.allclose(pca.to_sklearn().transform(X), pca.transform(X))
        True
        """
        return to_sklearn(self.model_)

    def to_xarray(self) -> Any:
        """A Dataset of the components, loadings, mean and scale as maps, with the variances.

        Maps have the dimensions and coordinates of the features, and NaN where they are masked.

        >>> bigpca.PCA(2).fit(sst).to_xarray().components.dims
        ('component', 'lat', 'lon')
        """
        return labels.dataset(self.model_)

    def as_maps(self, values: Any, dim: str = "sample") -> Any:
        """A NumPy or Dask array of shape (d,), or (m, d) along `dim`, as a DataArray of maps.

        >>> pca = bigpca.PCA(2).fit(sst)
        >>> pca.as_maps(pca.inverse_transform(np.eye(2)), "mode").dims
        ('mode', 'lat', 'lon')
        """
        return labels.as_maps(self.model_, values, dim)
