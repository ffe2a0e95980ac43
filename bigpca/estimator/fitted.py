"""The fitted attributes. Each is derived from the model, which `partial_fit` solves on demand."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar, cast

import numpy as np
from sklearn.exceptions import NotFittedError

from bigpca.errors import DataError, UsageError
from bigpca.estimator.labels import string_names
from bigpca.jobs.readings import remembering
from bigpca.model.direct import Direct
from bigpca.model.model import Model, score_dtype
from bigpca.model.stream import Stream
from bigpca.schema import Array, Features

T = TypeVar("T")


@dataclass(eq=False)
class Fit:
    """What one call of `fit` or `partial_fit` leaves, and what has since been derived from it."""

    basis: Model | Stream
    summary: dict[str, Any] | None = None
    attributes: dict[str, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {"basis": self.basis, "summary": self.summary, "attributes": {}}

    @cached_property
    def model(self) -> Model:
        if isinstance(self.basis, Model):
            return self.basis
        self.basis = self.basis.folded()
        try:
            return remembering(self.basis.growth.model(self.basis.settings), self.basis.reading)
        except (DataError, UsageError) as reason:
            raise NotFittedError(f"The rows so far give no model. {reason}") from None

    @cached_property
    def direct(self) -> Direct:
        return Direct(self.model)


class Attribute(Generic[T]):
    """A function of the model. It cannot be changed, as results would not follow the change."""

    def __init__(self, derive: Callable[[Model], T]) -> None:
        self._derive = derive

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, pca: "Fitted | None", owner: type) -> T:
        if pca is None:
            return cast(T, self)
        fit = pca._fitted()
        if self._name not in fit.attributes:
            value: Any = self._derive(fit.model)
            if isinstance(value, np.ndarray):
                value = value.view()
                value.flags.writeable = False
            fit.attributes[self._name] = value
        return cast(T, fit.attributes[self._name])

    def __set__(self, pca: "Fitted", value: Any) -> None:
        raise AttributeError(
            f"{self._name} cannot be set. Use truncate or align_to, or change to_sklearn()."
        )


def in_dtype(model: Model, values: Any) -> Any:
    """In the type that scikit-learn would give for the data that was fitted, if that holds them."""
    dtype = score_dtype(np.dtype(model.record.dtype))
    too_large = (np.abs(values) > np.finfo(dtype).max).any()
    return np.asarray(values, np.float64 if too_large else dtype)[()]


def _floats(derive: Callable[[Model], Any]) -> Attribute[Array]:
    return Attribute(lambda model: in_dtype(model, derive(model)))


class Fitted:
    _fit: Fit

    model_ = Attribute(lambda model: model)
    components_ = _floats(lambda model: model.components)
    explained_variance_ = _floats(lambda model: model.variance)
    explained_variance_ratio_ = _floats(lambda model: model.ratio)
    singular_values_ = _floats(lambda model: model.singular_values)
    mean_ = _floats(lambda model: np.where(model.scaling.seen, model.scaling.centre, np.nan))
    scale_ = _floats(lambda model: model.scaling.scale)
    loadings_ = _floats(lambda model: model.loadings)
    spectrum_ = _floats(lambda model: model.spectrum)
    noise_variance_: Attribute[float] = Attribute(lambda m: in_dtype(m, m.noise_variance))
    n_components_ = Attribute(lambda model: model.k)
    mask_ = Attribute(lambda model: ~model.scaling.seen)
    solver_ = Attribute(lambda model: model.record.solver)
    n_passes_ = Attribute(lambda model: model.record.passes)
    n_iter_ = n_passes_
    error_ = Attribute(lambda model: model.error)

    @property
    def n_samples_(self) -> int:
        basis = self._fitted().basis
        return basis.record.counts.used if isinstance(basis, Model) else basis.used

    n_samples_seen_ = n_samples_

    @property
    def n_features_in_(self) -> int:
        return self._features.size

    @property
    def feature_names_in_(self) -> Array:
        if (names := string_names(self._features)) is None:
            raise AttributeError("feature_names_in_ is set only by a fit on named columns.")
        return names.astype(object)

    @property
    def summary_(self) -> dict[str, Any]:
        if (summary := self._fitted().summary) is None:
            raise AttributeError("summary_ is set only by bigpca.run.")
        return summary

    @property
    def _features(self) -> Features:
        return self._fitted().basis.features

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def _fitted(self) -> Fit:
        try:
            return self._fit
        except AttributeError:
            raise NotFittedError("This PCA is not fitted yet. Call fit first.") from None
