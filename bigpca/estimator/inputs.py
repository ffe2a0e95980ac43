"""What users pass as X, as a source."""

import os
import warnings
from typing import Any

import numpy as np

from bigpca.engine.engine import Engine
from bigpca.errors import DataError
from bigpca.estimator import labels
from bigpca.schema import Array, Features, Schema
from bigpca.settings import Reading, Settings, build
from bigpca.sources import open_source
from bigpca.sources.base import Source
from bigpca.sources.memory import MemorySource
from bigpca.sources.tables.columns import is_id_name, refuse_repeats, shown
from bigpca.sources.views import with_feature_weights, with_sample_weight
from bigpca.storage.location import Location


def open(
    data: Any, *, sample_weight: Any = None, feature_weights: Any = None, **reading: Any
) -> Source:
    """Open an input that needs reading options, for use wherever an `X` is taken.

    Parameters
    ----------
    data : path, URL, array, DataFrame, AnnData or xarray object
    sample_weight : the name of a column or variable, or an array of shape (n,)
        A row of weight w counts as w rows.
    feature_weights : "coslat", the name of a variable, or an array of shape (d,) or of the grid
        Each feature's variance is multiplied by its weight.
    **reading
        `variable`, `sample_dims`, `columns`, `exclude`, `id_columns`, `layer`, `feature_mask`,
        `delimiter`, `decimal`, `header`, `absent_chunks` and `storage_options`.

    Examples
    --------
    >>> table = pd.DataFrame(X, columns=list("abcde"))
    >>> bigpca.PCA(2).fit(bigpca.open(table, exclude=["e"])).feature_names_in_.tolist()
    ['a', 'b', 'c', 'd']
    """
    weights = {"sample_weight": sample_weight, "feature_weights": feature_weights}
    named = {option: name for option, name in weights.items() if isinstance(name, str)}
    options = build(Reading, reading | named) if reading or named else Reading()
    source = open_source(data, options)
    samples = labels.samples_of(data, source, options.sample_dims)
    if feature_weights is not None and "feature_weights" not in named:
        source = with_feature_weights(source, labels.on_grid(feature_weights, source.schema))
    if sample_weight is not None and "sample_weight" not in named:
        source = _weighted(source, sample_weight)
    return source if samples is None else labels.Labelled(source, samples)


def _weighted(source: Source, weights: Any) -> Source:
    if source.schema.n_rows is None:
        engine = Engine(source, Settings().memory)
        engine.count()
        source = engine.source
    return with_sample_weight(source, weights)


def to_fit(data: Any, sample_weight: Any) -> Source:
    """The rows for a first fit. As in scikit-learn, a frame of numbers is all features."""
    if isinstance(sample_weight, str) or not _is_numeric_frame(data):
        return _opened(data, sample_weight)
    source = _frame_source(data)
    names = source.schema.features.names
    if ids := [name for name in (() if names is None else names) if is_id_name(name)]:
        warnings.warn(
            f"Every column of a numeric DataFrame is a feature, also {shown(ids)}. To carry ids "
            "beside the scores, pass bigpca.open(X); to keep them as features with no warning, "
            "bigpca.open(X, columns=list(X)).",
            stacklevel=3,
        )
    return _opened(source, sample_weight)


def to_apply(
    data: Any, features: Features, sample_weight: Any = None, *, ids: bool = False
) -> Source:
    """Later rows, read as those were that had these features. They are not yet aligned."""
    if labels.is_a(data, "xarray", "DataArray") and set(features.dims) < set(data.dims):
        sample_dims = [dim for dim in data.dims if dim not in features.dims]
        return open(data, sample_weight=sample_weight, sample_dims=sample_dims)
    if not ids and not isinstance(sample_weight, str) and _is_numeric_frame(data):
        return _opened(_frame_source(data), sample_weight)
    names = features.names
    if names is not None and labels.is_a(data, "pandas", "DataFrame"):
        if any(map(is_id_name, names)) and set(names) <= set(data.columns):
            return open(data, sample_weight=sample_weight, columns=names)
    return _opened(data, sample_weight)


def _opened(data: Any, sample_weight: Any) -> Source:
    if isinstance(data, np.ndarray) and data.shape[1:] == (0,):
        raise DataError(
            f"X has 0 feature(s) (shape={data.shape}) while a minimum of 1 is required."
        )
    return open(data, sample_weight=sample_weight)


def _is_numeric_frame(data: Any) -> bool:
    is_frame = labels.is_a(data, "pandas", "DataFrame") and data.shape[1]
    return bool(is_frame) and all(dtype.kind in "fiub" for dtype in set(data.dtypes))


def _frame_source(frame: Any) -> Source:
    """The frame's values and column names, without its index."""
    names, values = frame.columns.tolist(), frame.to_numpy()
    if values.dtype == object:
        values = frame.to_numpy(np.float64, na_value=np.nan)
    features = Features.unnamed(len(names))
    if all(isinstance(name, str) for name in names):
        refuse_repeats(names, "DataFrame")
        features = Features.named(names)
    return MemorySource(values, Schema(len(values), features, values.dtype), "DataFrame")


def scores(data: Any, features: Features) -> Source:
    """Scores as `transform` returns them, or as a result on disk holds them."""
    if labels.is_a(data, "xarray", "Dataset") or _is_result(data):
        return open(data, variable="scores")
    return to_apply(data, features)


def _is_result(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) and (Location.of(data) / "scores").exists()


def score_columns(given: Source, names: Array) -> Features:
    """The columns of scores in the components' order: by name, if they have these names."""
    theirs = given.schema.features
    has_names = theirs.names is not None and set(theirs.names) == set(names)
    return Features.named(names) if has_names else theirs
