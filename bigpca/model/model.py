"""A fitted PCA. Signs, truncation and ratios are decided here, for every solver and front end."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np

from bigpca.errors import DataError, UsageError
from bigpca.schema import Array, Features
from bigpca.settings import Reading, Settings
from bigpca.solvers.rank import kept
from bigpca.solvers.spectrum import Counts, State, Step
from bigpca.statistics.scaling import Scaling

# The share of the variance that projecting in float32, or in float64, may leave as a residual.
_SINGLE_ROUNDING = 1e-10
_DOUBLE_ROUNDING = 1e-18


@dataclass(frozen=True)
class Record:
    """How the model was fitted."""

    solver: str
    arithmetic: str
    passes: int
    dtype: str
    """Of the input."""
    counts: Counts
    last_row: int | None = None
    """A checksum of the last row fitted, by which an update recognises its input."""
    history: tuple[Step, ...] = ()
    reading: Reading = field(default_factory=Reading)
    """The options that said what the input's parts are, by which later inputs are read alike."""


@dataclass(frozen=True, eq=False)
class Model:
    """The scores of rows X are (X − scaling.centre) · scaling.factor @ components.T.

    All arrays are float64, and 0 at masked features.
    """

    settings: Settings
    features: Features
    scaling: Scaling
    feature_weights: Array | None
    components: Array
    """Shape (k, d), orthonormal."""
    spectrum: Array
    """Every eigenvalue that the solver found, descending. The accuracy bound covers the first k."""
    rest_squares: float
    """Σ λ² over the eigenvalues that are not in `spectrum`."""
    error: Array
    """Shape (k,): each kept eigenvalue's estimated relative error."""
    record: Record
    state: State | None = None
    """What an update or a merge needs."""

    @property
    def k(self) -> int:
        return len(self.components)

    @property
    def reading(self) -> Reading:
        return self.record.reading

    @property
    def variance(self) -> Array:
        return self.spectrum[: self.k]

    @property
    def total_variance(self) -> float:
        return float(self.scaling.variance.sum())

    @property
    def ratio(self) -> Array:
        return self.variance / (self.total_variance or 1)

    @property
    def singular_values(self) -> Array:
        return np.sqrt(self.variance * (self.record.counts.weight - 1))

    @property
    def most_components(self) -> int:
        return min(self.record.counts.samples, int(self.scaling.seen.sum()))

    @property
    def residual_variance(self) -> float:
        """The sum of the discarded eigenvalues."""
        if self.rest_squares == 0:
            return float(self.spectrum[self.k :].sum())
        return max(self.total_variance - float(self.variance.sum()), 0.0)

    @property
    def rounding_variance(self) -> float:
        """A squared residual of up to this size may be nothing but rounding."""
        dtype, scaling = np.dtype(self.record.dtype), self.scaling
        eps = float(np.finfo(dtype if dtype.kind == "f" else np.float64).eps)
        stored = float(np.sum((eps * scaling.mean * scaling.factor) ** 2))
        share = _SINGLE_ROUNDING if dtype.itemsize <= 4 else _DOUBLE_ROUNDING
        return stored + max(share, 4 * eps**2) * self.total_variance

    @property
    def noise_variance(self) -> float:
        """The mean of the discarded eigenvalues."""
        discarded = self.most_components - self.k
        return self.residual_variance / discarded if discarded > 0 else 0.0

    @property
    def loadings(self) -> Array:
        """Shape (k, d): each score's correlation with each feature; 0 where that is constant."""
        spread = np.sqrt(self.scaling.variance)
        inverse = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        return np.asarray(self.components * inverse * np.sqrt(self.variance)[:, None])

    def truncated(self, n_components: int | float | str | None) -> Self:
        """The model that a fit with this smaller count or fraction would give."""
        settings = msgspec.structs.replace(self.settings, n_components=n_components)
        settings.__post_init__()
        samples = self.record.counts.samples
        if n_components == "mle" and (self.rest_squares or samples < self.scaling.seen.sum()):
            raise UsageError("n_components='mle' needs the whole spectrum. Fit again with it.")
        k = kept(settings, self.spectrum, self.total_variance, samples, self.most_components)
        if k > self.k:
            raise UsageError(
                f"n_components={n_components} needs more than the model's {self.k} components, "
                f"which explain {self.ratio.sum():.1%} of the variance. Fit again."
            )
        return replace(
            self, settings=settings, components=self.components[:k], error=self.error[:k]
        )

    def flipped(self, signs: Array) -> Self:
        return replace(self, components=self.components * signs[:, None])

    def signs_towards(self, other: "Model") -> Array:
        """Those that point each component the same way as the other's of the same rank."""
        try:
            order = self.features.positions_of(other.features, any_units=True)
        except DataError as reason:
            raise DataError(f"The model cannot be aligned to the other: {reason}.") from None
        k, signs = min(self.k, other.k), np.ones(self.k)
        ours = self.components[:k, slice(None) if order is None else order]
        signs[:k] = np.where(np.einsum("ij,ij->i", ours, other.components[:k]) < 0, -1, 1)
        return signs


def standard_signs(components: Array) -> Array:
    """The signs that make each component's largest entry positive.

    Of entries that tie but for rounding, as two standardized features always do, the first counts.
    """
    size = np.abs(components)
    largest = np.argmax(size >= size.max(axis=1, keepdims=True) * (1 - 1e-10), axis=1)
    return np.where(components[np.arange(len(components)), largest] < 0, -1.0, 1.0)


def score_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)
