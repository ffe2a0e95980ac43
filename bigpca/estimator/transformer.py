"""What a fitted estimator does to rows."""

import os
from typing import Any, NamedTuple

from msgspec.structs import replace
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from bigpca import jobs
from bigpca.engine.engine import Engine
from bigpca.errors import DataError
from bigpca.estimator import inputs
from bigpca.estimator.fitted import Fitted
from bigpca.estimator.labels import is_a, string_names
from bigpca.estimator.results import like, mapped
from bigpca.jobs.readings import usual_reading, without_weights
from bigpca.jobs.scores import as_scores
from bigpca.model.likelihood import Diagnose, LogDensity, TotalLogDensity
from bigpca.model.projection import ERROR, T2, Project, Reconstruct
from bigpca.schema import Axis, Features
from bigpca.settings import Options, build
from bigpca.sources.base import Source
from bigpca.sources.views import aligned


class Diagnostics(NamedTuple):
    """Each of shape (n,)."""

    hotelling_t2: Any
    """Σ score² / variance: how far a row lies from the centre, along the components."""
    reconstruction_error: Any
    """Its squared distance from their span, after any standardizing and feature weights."""


class Transformer(Fitted, ClassNamePrefixFeaturesOutMixin, TransformerMixin):  # type: ignore[misc]
    """Rows in memory give NumPy arrays, stored or lazy ones Dask arrays, and xarray DataArrays."""

    memory: int | float | str
    strict_columns: bool

    def transform(self, X: Any) -> Any:
        """The scores: from shape (n, d) to (n, k).

        X in memory gives a NumPy array, stored or lazy X a Dask array, and xarray a DataArray.

        >>> bigpca.PCA(2).fit(X).transform("x.zarr").compute().shape
        (1000, 2)
        """
        if (scores := self._fitted().direct.scores(X)) is not None:
            return scores
        model = self.model_
        given, source = self._matched(X)
        scores = mapped(source, Project.of(model, source.schema), model.k, self.memory)
        return like(given, scores, "scores", self._scores)

    def inverse_transform(self, X: Any) -> Any:
        """From scores of shape (n, k) to rows of shape (n, d), in the input's units.

        Masked features are NaN. Scores in a DataArray give maps with their coordinates. Columns
        labelled `pca0`, `PC1` or by a `component` coordinate may come in any order.

        >>> pca = bigpca.PCA(whiten=True).fit(X)
        >>> np.allclose(pca.inverse_transform(pca.transform(X)), X)
        True
        """
        if (rows := self._fitted().direct.rows(X)) is not None:
            return rows
        model = self.model_
        given = inputs.scores(X, self._scores)
        source = as_scores(given, model.k)
        rows = mapped(
            source, Reconstruct.of(model, source.schema), model.features.size, self.memory
        )
        return like(given, rows, "reconstruction", model.features)

    def transform_to(
        self,
        X: Any,
        output: str | os.PathLike[str],
        *,
        storage_options: dict[str, Any] | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Stream the scores of X, of shape (n, k), to Zarr or Parquet with the rows' ids.

        `options` are `overwrite`, `diagnostics`, `scheduler` and `workers`. Returns the summary.

        >>> bigpca.PCA(2).fit(X).transform_to("x.zarr", "scores.zarr")["rows"]
        1000
        """
        model, checked = self.model_, build(Options, options)
        if self.strict_columns:
            self._check_names(X)
        reading = inputs.reading_for(X, model.features)
        reading = replace(reading, storage_options=storage_options or {})
        X = inputs.in_fitted_order(X, model.features)
        return jobs.transform(model, X, output, reading, checked, self.memory).summary

    def diagnostics(self, X: Any) -> Diagnostics:
        """Hotelling's T² and the reconstruction error, each of shape (n,), for X of shape (n, d).

        >>> pca = bigpca.PCA(2).fit(X)
        >>> odd = pca.diagnostics(X).hotelling_t2 > pca.control_limits().hotelling_t2
        >>> odd.shape, bool(odd.mean() < 0.02)
        ((1000,), True)
        """
        given, source = self._matched(X)
        both = mapped(source, Diagnose.of(self.model_, source.schema), 2, self.memory)
        return Diagnostics(like(given, both[:, 0], T2), like(given, both[:, 1], ERROR))

    def score_samples(self, X: Any) -> Any:
        """Each row's log-likelihood under probabilistic PCA: from shape (n, d) to (n,).

        >>> bigpca.PCA(2).fit(X).score_samples(X).shape
        (1000,)
        """
        given, source = self._matched(X)
        values = mapped(source, LogDensity.of(self.model_, source.schema), 1, self.memory)
        return like(given, values[:, 0], "log_likelihood")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of X, of shape (n, d), in one pass. `y` is ignored.

        >>> bigpca.PCA(4).fit(X).score("x.zarr") > bigpca.PCA(1).fit(X).score("x.zarr")
        True
        """
        _, source = self._matched(X, sample_weight, weighted=True)
        statistic = TotalLogDensity(LogDensity.of(self.model_, source.schema))
        total = Engine(source, self.memory).reduce(statistic, "Scoring")
        if total is None or not total[1]:
            raise DataError(f"{source.name} has no row to score. Give at least one complete row.")
        return float(total[0] / total[1])

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """`pca0`, `pca1` and so on. `input_features` may include the ids of the fitted table.

        >>> bigpca.PCA(2).fit(X).get_feature_names_out().tolist()
        ['pca0', 'pca1']
        """
        if input_features is not None:
            ids = inputs.spare_ids(input_features, self._features)
            input_features = [name for name in input_features if name not in ids]
        return super().get_feature_names_out(input_features)

    @property
    def _scores(self) -> Features:
        return Features((Axis("component", self.n_components_),))

    def _matched(
        self, X: Any, sample_weight: Any = None, *, weighted: bool = False
    ) -> tuple[inputs.Opened, Source]:
        """X as it was given, and with the model's features.

        If `weighted`, a column that weighted the fitted rows weights these too, unless replaced.
        """
        basis = self._fitted().basis
        features, usual = basis.features, usual_reading(basis.reading, basis.features)
        if self.strict_columns:
            self._check_names(X)
        if not weighted or sample_weight is not None:
            usual = without_weights(usual)
        if isinstance(sample_weight, str):
            usual = replace(usual, exclude=tuple(n for n in usual.exclude if n != sample_weight))
        given = inputs.to_apply(inputs.in_fitted_order(X, features), features, usual, sample_weight)
        try:
            return given, aligned(given, features)
        except DataError as mismatch:
            theirs = given.schema.features
            if string_names(theirs) is not None and string_names(features) is not None:
                self._check_names(X, f"{mismatch}\n")
            elif theirs.size != features.size:
                raise DataError(
                    f"{given.name} has {theirs.size} features, but {type(self).__name__} is "
                    f"expecting {features.size} features as input. Give the fitted ones."
                ) from None
            elif is_a(X, "pandas", "DataFrame"):
                raise DataError(f"{mismatch} To match by position, pass X.to_numpy().") from None
            raise

    def _check_names(self, X: Any, preface: str = "") -> None:
        """Refuse a DataFrame with other columns in scikit-learn's words, which callers match."""
        if is_a(X, "pandas", "DataFrame") or is_a(X, "polars", "DataFrame"):
            X = inputs.without(X, inputs.spare_ids(X.columns, self._features))
            try:
                validate_data(self, X, reset=False, skip_check_array=True)
            except ValueError as refusal:
                raise DataError(f"{preface}{refusal}") from None
