"""The estimator: its parameters, and the ways to fit it."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal, Self

import msgspec
import numpy as np
from sklearn.base import BaseEstimator, clone

from bigpca.engine.engine import Engine
from bigpca.estimator import inputs
from bigpca.estimator.fitted import Fit
from bigpca.estimator.inspection import Inspection
from bigpca.estimator.parameters import settings_of
from bigpca.estimator.transformer import Transformer
from bigpca.jobs.readings import remembering
from bigpca.model.fitting import fit
from bigpca.model.growing import Growth, grow, refuse_other_settings
from bigpca.model.model import Model
from bigpca.model.stream import Stream
from bigpca.settings import Missing, Settings, SolverName

_DEFAULT = Settings()


class PCA(Transformer, Inspection, BaseEstimator):  # type: ignore[misc]
    """Exact principal component analysis, in bounded memory.

    `X` has n rows of d features. It may be a path or URL, a NumPy, SciPy, Dask or Zarr array, a
    DataFrame, an AnnData or xarray object, or what `bigpca.open` returns.

    Parameters
    ----------
    n_components : None for all, a count k, a variance fraction, or "mle"
    svd_solver : "auto", "covariance_eigh", "gram", "randomized", "full" or "gradient"
        "arpack" means "auto".
    center, standardize, whiten : bool
        Standardizing divides by the n − 1 deviation.
    missing : "error", "drop" (the row, whose scores are NaN) or "mean"
    tol, max_iter, learning_rate, random_state
        For the iterative solvers. `tol` bounds ‖Cv − λv‖ / λ; 0 means the default.
    memory : a size such as "2GB", or a share of what the process may use
    strict_columns : bool
        Refuse a later DataFrame whose columns differ from the fit's or are in another order, as
        scikit-learn does. By default they are matched by name.
    copy, iterated_power, n_oversamples, power_iteration_normalizer
        scikit-learn's, which have no effect: X is never changed, and solvers run to convergence.

    Attributes
    ----------
    components_, loadings_ : shape (k, d)
        The orthonormal directions, and each score's correlation with each feature.
    explained_variance_, explained_variance_ratio_, singular_values_ : shape (k,)
    error_ : shape (k,)
        The estimated relative error of each `explained_variance_`.
    spectrum_ : shape (k or more,)
        Every eigenvalue that the solver found.
    mean_, scale_, mask_ : shape (d,)
        What is subtracted, what is divided by, and which features had no value in any row.
    noise_variance_, n_components_, n_samples_, n_features_in_, feature_names_in_
        As in scikit-learn.
    solver_, n_passes_
        The solver that was used, and how often it read the data.
    model_, summary_
        The model in float64, and what `bigpca.run` reports.

    Examples
    --------
    In all the examples, X is a 1,000 × 5 array, also stored as x.zarr, and sst is a DataArray.

    >>> pca = bigpca.PCA(2).fit(X)
    >>> pca.components_.shape, pca.explained_variance_ratio_.round(1)
    ((2, 5), array([0.6, 0.3]))
    """

    def __init__(
        self,
        n_components: int | float | Literal["mle"] | None = None,
        *,
        svd_solver: SolverName | Literal["arpack"] = _DEFAULT.svd_solver,
        center: bool = _DEFAULT.center,
        standardize: bool = _DEFAULT.standardize,
        whiten: bool = _DEFAULT.whiten,
        missing: Missing = _DEFAULT.missing,
        tol: float = _DEFAULT.tol,
        max_iter: int | None = _DEFAULT.max_iter,
        learning_rate: float | None = _DEFAULT.learning_rate,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        memory: int | float | str = _DEFAULT.memory,
        strict_columns: bool = False,
        copy: bool = True,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components, self.svd_solver = n_components, svd_solver
        self.center, self.standardize, self.whiten = center, standardize, whiten
        self.missing, self.memory, self.strict_columns = missing, memory, strict_columns
        self.tol, self.max_iter = tol, max_iter
        self.learning_rate, self.random_state = learning_rate, random_state
        self.copy, self.iterated_power, self.n_oversamples = copy, iterated_power, n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit X, of shape (n, d). `y` is ignored.

        `sample_weight` has shape (n,), or names a column. A row of weight w counts as w rows.

        >>> bigpca.PCA(0.8).fit(X).n_components_
        2
        """
        settings = settings_of(vars(self))
        opened = inputs.to_fit(X, sample_weight)
        with closing(Engine(opened, settings.memory)) as engine:
            model = fit(engine, settings).model
        self._fit = Fit(remembering(model, opened.reading))
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """`fit`, and then `transform`: from shape (n, d) to (n, k).

        >>> bigpca.PCA(2).fit_transform(X).shape
        (1000, 2)
        """
        return self.fit(X, y, sample_weight).transform(X)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows, of shape (any number, d), to those that were fitted or loaded.

        The result is that of one fit on all the rows. It is solved when it is first used.

        >>> pca = bigpca.PCA(2).partial_fit(X[:1]).partial_fit(X[1:])
        >>> np.allclose(pca.components_, bigpca.PCA(2).fit(X).components_)
        True
        """
        settings = settings_of(vars(self))
        if not self.__sklearn_is_fitted__():
            opened = inputs.to_fit(X, sample_weight)
            growth = grow(None, Engine(opened, settings.memory), settings)
            stream = Stream(settings, opened.reading, growth)
        else:
            earlier = self._stream("This PCA")
            refuse_other_settings(earlier.settings, settings, "This PCA now", ("missing",))
            _, source = self._matched(X, sample_weight, weighted=True)
            stream = replace(earlier, settings=settings).add(source)
        self._fit = Fit(stream)
        return self

    def truncate(self, n_components: int | float) -> Self:
        """A copy that keeps a smaller count or variance fraction, with no refit.

        >>> bigpca.PCA().fit(X).truncate(0.8).components_.shape
        (2, 5)
        """
        asked = settings_of({"n_components": n_components}).n_components
        smaller = self._holding(self.model_.truncated(asked))
        smaller.n_components = n_components
        return smaller

    def align_to(self, other: "PCA") -> Self:
        """A copy whose components point the same way as the other's, so that signs stay steady.

        >>> old, new = bigpca.PCA(2).fit(X[:500]), bigpca.PCA(2).fit(X[500:])
        >>> (new.align_to(old).components_ * old.components_).sum(axis=1).round()
        array([1., 1.])
        """
        return self._holding(self.model_.flipped(self.model_.signs_towards(other.model_)))

    @classmethod
    def of(cls, model: Model, summary: Mapping[str, Any] | None = None) -> Self:
        """The fitted estimator whose `model_` this is."""
        pca = cls(**msgspec.structs.asdict(model.settings))
        pca._fit = Fit(model, None if summary is None else dict(summary))
        return pca

    def _holding(self, model: Model) -> Self:
        other: Self = clone(self)
        other._fit = Fit(model)
        return other

    def _stream(self, name: str) -> Stream:
        if isinstance(basis := self._fitted().basis, Stream):
            return basis
        return Stream(basis.settings, basis.reading, Growth.of(basis, name))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags
