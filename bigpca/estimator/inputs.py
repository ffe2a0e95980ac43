"""What users pass as X, as a source."""

import warnings
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np
from msgspec.structs import replace

from bigpca.engine.engine import Engine
from bigpca.errors import DataError
from bigpca.estimator import labels
from bigpca.jobs.readings import open_as_usual, resolved
from bigpca.jobs.scores import scores_reading
from bigpca.schema import Features, Schema, shown
from bigpca.settings import Reading, Settings, build
from bigpca.sources import open_source
from bigpca.sources.base import Source
from bigpca.sources.memory import MemorySource
from bigpca.sources.tables.columns import id_names, labelled_by, refuse_repeats
from bigpca.sources.views import View, with_feature_weights, with_sample_weight

PLAIN = Reading()


class Opened(View):
    """A source, with the options that it was read by, and its xarray or pandas row labels."""

    def __init__(
        self, inner: Source, reading: Reading, samples: labels.Samples | None, index: Any
    ) -> None:
        super().__init__(inner, inner.schema)
        # Estimators remember the options, and may be pickled, so credentials are left out.
        self.reading, self.samples = replace(reading, storage_options={}), samples
        self.index = index


def open(
    data: Any, *, sample_weight: Any = None, feature_weights: Any = None, **reading: Any
) -> Opened:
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
    if isinstance(feature_weights, str):
        reading["feature_weights"], feature_weights = feature_weights, None
    opened = _read(data, sample_weight, build(Reading, reading))
    if feature_weights is None:
        return opened
    source = with_feature_weights(opened, labels.on_grid(feature_weights, opened.schema))
    return Opened(source, opened.reading, opened.samples, opened.index)


def _read(data: Any, sample_weight: Any, given: Reading = PLAIN, usual: Reading = PLAIN) -> Opened:
    """Open with the options given, and with each usual one that applies."""
    if isinstance(data, np.ndarray) and data.shape[1:] == (0,):
        raise DataError(
            f"X has 0 feature(s) (shape={data.shape}) while a minimum of 1 is required."
        )
    if isinstance(sample_weight, str):
        given, sample_weight = replace(given, sample_weight=sample_weight), None
    if usual == PLAIN or isinstance(data, Source):
        source = open_source(data, given)
        reading = resolved(given, source)
    else:
        source, reading = open_as_usual(data, given, usual)
    samples = labels.samples_of(data, source, reading.sample_dims)
    if isinstance(data, Opened):
        reading, samples = data.reading, data.samples
    index = _index(data)
    if sample_weight is not None:
        labels.refuse_other_order(sample_weight, index)
        source = _weighted(source, labels.on_rows(sample_weight, samples))
    return Opened(source, reading, samples, index)


def _index(data: Any) -> Any:
    if isinstance(data, Opened) or labels.is_a(data, "pandas", "DataFrame"):
        return data.index
    return data.obs_names if labels.is_a(data, "anndata", "AnnData") else None


def _weighted(source: Source, weights: Any) -> Source:
    if source.schema.n_rows is None:
        engine = Engine(source, Settings().memory)
        engine.count()
        source = engine.source
    return with_sample_weight(source, weights)


def to_fit(data: Any, sample_weight: Any) -> Opened:
    """The rows for a first fit."""
    if not isinstance(sample_weight, str) and _is_numeric_frame(data):
        ids = _integers(data, _ids(data.columns))
        data = _opened_frame(data, ids)
        if ids:
            warnings.warn(
                f"Integer columns named like ids are not used as features: {shown(sorted(ids))}. "
                "To keep one, cast it to float, or pass a pandas frame as "
                "bigpca.open(X, columns=list(X)).",
                stacklevel=3,
            )
    return _read(data, sample_weight)


def to_apply(data: Any, features: Features, usual: Reading, sample_weight: Any = None) -> Opened:
    """Later rows, read like the earlier ones that had these features. They are not yet aligned."""
    by_name = isinstance(sample_weight, str) or usual.sample_weight is not None
    if not by_name and (features.names is not None or usual == PLAIN) and _is_numeric_frame(data):
        ids = spare_ids(data.columns, features)
        by_position = features.axes[0].labels is None
        data = _opened_frame(data, _integers(data, ids) if by_position else ids)
    return _read(data, sample_weight, reading_for(data, features), usual)


def spare_ids(columns: Collection[Any], features: Features) -> set[str]:
    """The ids among these columns that a model with these features does not use."""
    if len(columns) <= features.size:
        return set()
    return _ids(columns).difference(() if features.names is None else features.names)


def _ids(columns: Collection[Any]) -> set[str]:
    return id_names([name for name in np.asarray(columns, object) if isinstance(name, str)])


def _integers(frame: Any, columns: set[str]) -> set[str]:
    """Those that hold integers. A float named `ID` is a measurement, or was made a feature."""
    if not columns:
        return columns
    is_pandas = labels.is_a(frame, "pandas", "DataFrame")
    return columns - {
        name
        for name, dtype in zip(frame.columns, frame.dtypes, strict=True)
        if name in columns and not (dtype.kind in "iu" if is_pandas else dtype.is_integer())
    }


def in_fitted_order(data: Any, features: Features) -> Any:
    """A DataFrame's columns 0 to d − 1 are labels, if the model has them in another order."""
    order = features.axes[0].labels
    if order is None or order.dtype.kind not in "iu" or len(features.axes) > 1:
        return data
    if not any(labels.is_a(data, library, "DataFrame") for library in ("pandas", "dask.dataframe")):
        return data
    counts = set(range(len(order)))
    if set(order.tolist()) == counts and counts <= set(data.columns) and data.columns.is_unique:
        return data[[*order.tolist(), *(name for name in data.columns if name not in counts)]]
    return data


def without(frame: Any, columns: set[str]) -> Any:
    """Of a pandas or Polars frame."""
    if not columns:
        return frame
    is_pandas = labels.is_a(frame, "pandas", "DataFrame")
    return frame.drop(columns=list(columns)) if is_pandas else frame.drop(columns)


def reading_for(data: Any, features: Features) -> Reading:
    """A DataArray's rows run over the dimensions that the features lack, wherever those are."""
    if labels.is_a(data, "xarray", "DataArray") and set(features.dims) < set(data.dims):
        return Reading(sample_dims=tuple(dim for dim in data.dims if dim not in features.dims))
    return PLAIN


def scores(data: Any, features: Features) -> Opened:
    """Scores as `transform` returns them, or as a result holds them."""
    if labels.is_a(data, "xarray", "Dataset") and "scores" in data:
        data = data["scores"]
    if getattr(getattr(data, "columns", None), "name", None) == "component":
        # A DataFrame's columns lose the name of their index.
        data = data.rename(columns={n: f"pca{n}" for n in data.columns if isinstance(n, Real)})
    return _read(data, None, reading_for(data, features), scores_reading(data, PLAIN))


def _is_numeric_frame(data: Any) -> bool:
    if labels.is_a(data, "polars", "DataFrame"):
        return all(dtype.is_numeric() or dtype.to_python() is bool for dtype in data.dtypes)
    is_frame = labels.is_a(data, "pandas", "DataFrame") and data.shape[1]
    return bool(is_frame) and all(dtype.kind in "fiub" for dtype in set(data.dtypes))


def _opened_frame(frame: Any, ids: set[str]) -> Opened:
    """The quick way to a frame of numbers, which leaves its ids behind."""
    if len(ids) == frame.shape[1] > 0:
        raise DataError(
            f"DataFrame has only ids: {shown(sorted(ids))}. To use them as features, cast them "
            "to float, or pass a pandas frame as bigpca.open(X, columns=list(X))."
        )
    frame = without(frame, ids)
    values = frame.to_numpy()
    if values.dtype == object and labels.is_a(frame, "pandas", "DataFrame"):
        values = frame.to_numpy(np.float64, na_value=np.nan)
    values = values.astype(np.float64) if values.dtype == object else values
    features = labelled_by(frame.columns)
    if (names := labels.string_names(features)) is not None:
        refuse_repeats(names, "DataFrame")
    source = MemorySource(values, Schema(len(values), features, values.dtype), "DataFrame")
    return Opened(source, PLAIN, None, _index(frame))
