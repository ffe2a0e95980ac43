"""Fits that grow: more rows, or other models, are merged into the moments of the earlier ones."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigpca.engine.engine import Engine
from bigpca.errors import DataError, UsageError
from bigpca.model.fitting import model_of
from bigpca.model.model import Model, Record
from bigpca.schema import Array, Features, Schema
from bigpca.settings import Settings
from bigpca.solvers.accuracy import BOUND, bound_for, meets, missed, settle
from bigpca.solvers.auto import UNRESOLVED
from bigpca.solvers.base import Problem
from bigpca.solvers.covariance import Covariance, moments
from bigpca.solvers.spectrum import Counts, State
from bigpca.solvers.state import as_root, correlation, decompose, merged
from bigpca.solvers.tsqr import Tsqr, factor
from bigpca.sources.base import Source
from bigpca.sources.views import View
from bigpca.statistics.centred import Summary
from bigpca.statistics.tiles import CellError

# Float64 moments whose correlation matrix has no eigenvalue below this are exact to 1e-9 in every
# direction, whatever is merged into them later.
_WELL_CONDITIONED = 1e-4
_FLOAT64_NOISE = 1e-12

# Parts that differ in any of these were not meant as one model.
_SHARED = ("center", "standardize", "whiten", "missing")


@dataclass(frozen=True, eq=False)
class Growth:
    """The rows so far, which may still be too few for a model."""

    state: State
    schema: Schema
    """Its features, feature weights and dtype count."""
    passes: int
    last_row: int | None

    @classmethod
    def of(cls, model: Model, name: str = "The model") -> "Growth":
        if model.state is None:
            raise UsageError(
                f"{name} has no moments, so it cannot be updated or merged. They are kept by the "
                "covariance_eigh and full solvers, and saved for up to 2,896 features. "
                "Fit all the rows again, with --svd-solver covariance_eigh to allow later updates."
            )
        dtype, weights = np.dtype(model.record.dtype), model.feature_weights
        schema = Schema(None, model.features, dtype, feature_weights=weights)
        return cls(model.state, schema, model.record.passes, model.record.last_row)

    @property
    def counts(self) -> Counts:
        return Counts.of(self.state.summary.columns)

    def join(self, other: "Growth", settings: Settings, name: str) -> "Growth":
        """These rows and then the other's, which `name` describes."""
        features = self.schema.features
        state, weights = _aligned(other, features, name)
        ours = self.schema.feature_weights
        if not _same(ours, weights):
            raise DataError(f"{name} has other feature weights than the model. Use the same ones.")
        try:
            state = _joined(self.state, state, settings)
        except CellError as error:
            raise DataError(
                f"{name} has another mask than the model: column "
                f"{features.describe(error.column or 0)} has values in only one of them. "
                "Fit with --missing drop or --missing mean."
            ) from None
        dtype = max(self.schema.dtype, other.schema.dtype, key=_coarseness)
        features = replace(features, units=features.units or other.schema.features.units)
        schema = replace(self.schema, features=features, dtype=dtype)
        return Growth(state, schema, other.passes, other.last_row)

    def model(self, settings: Settings, name: str = "X") -> Model:
        """The model of all the rows. They cannot be read again, so there is no second try."""
        schema, root = self.schema, self.state.root
        found = decompose(self.state, settings, name, schema.dtype, schema.feature_weights)
        carried = self.state.summary.columns.noise.any()
        spectrum = settle(found, schema.dtype, UNRESOLVED if carried else BOUND)
        if not meets(spectrum, bound := bound_for(schema.dtype, direct=not root)):
            raise missed(spectrum, bound, name, "fit every part with --svd-solver full")
        solver, arithmetic = (Tsqr.name, "qr") if root else (Covariance.name, "float64")
        record = Record(
            solver, arithmetic, self.passes, schema.dtype.name, self.counts, self.last_row
        )
        return model_of(spectrum, settings, schema, record)


def refuse_other_settings(
    ours: Settings, theirs: Settings, name: str, options: Iterable[str] = _SHARED
) -> None:
    for option in options:
        if (found := getattr(theirs, option)) != (wanted := getattr(ours, option)):
            raise UsageError(
                f"{name} has {option}={found!r}, and the earlier rows were fitted with "
                f"{option}={wanted!r}. Use the same settings for every part."
            )


def grow(earlier: Growth | None, engine: Engine, settings: Settings) -> Growth:
    """Add the engine's rows, of which there must be at least one.

    Align its source to the earlier features first. It need not repeat their weights.
    """
    if earlier is None and settings.svd_solver not in ("auto", Covariance.name, Tsqr.name):
        raise UsageError(
            f"svd_solver={settings.svd_solver!r} keeps no moments, so it cannot fit in parts. "
            "Use auto, covariance_eigh or full."
        )
    if earlier is not None:
        engine.source = _like(engine.source, earlier)
    state = _state(Problem(engine, settings), earlier)
    batch = Growth(state, engine.source.schema, engine.passes, engine.last_row)
    return batch if earlier is None else earlier.join(batch, settings, engine.source.name)


def _like(source: Source, earlier: Growth) -> Source:
    """The source with the feature weights of the earlier rows, and able to have their mask."""
    schema, masked = source.schema, not earlier.state.summary.columns.seen.all()
    weights = earlier.schema if schema.feature_weights is None else schema
    maskable = schema.maskable or masked
    return View(source, replace(schema, feature_weights=weights.feature_weights, maskable=maskable))


def _state(problem: Problem, earlier: Growth | None) -> State:
    """Moments where they are exact enough for any later use, else a QR factor."""
    settings = problem.settings
    # A factor has no way to correct filled gaps, and cannot restore what earlier moments lost.
    squares_only = settings.missing == "mean" or not (earlier is None or _is_exact(earlier.state))
    if squares_only or (settings.svd_solver != Tsqr.name and problem.n > problem.d):
        Covariance().cost(problem, "float64")
        summary = problem.reduce(moments(problem, "float64", sparse=False), "Covariance")
        if squares_only or _is_exact(State(summary)):
            return State(summary)
    Tsqr().cost(problem, "qr")
    return State(problem.reduce(factor(problem), "QR"), root=True)


def _joined(first: State, second: State, settings: Settings) -> State:
    """Parts that lie far apart make an ill-conditioned whole, which only roots can hold."""
    whole = merged(first, second, settings.missing)
    if settings.missing != "mean" and not _is_exact(whole):
        apart = whole.summary.columns.squares - first.summary.columns.squares
        apart -= second.summary.columns.squares
        far = (apart > (1 - _WELL_CONDITIONED**0.5) * whole.summary.columns.squares).any()
        if far or (_is_exact(first) and _is_exact(second)):
            return merged(as_root(first), second, settings.missing)
    return whole


def _is_exact(state: State) -> bool:
    """Whether it is a root, or float64 moments that are well conditioned."""
    if state.root:
        return True
    columns = state.summary.columns
    if not (columns.noise <= _FLOAT64_NOISE * columns.squares).all():
        return False
    scaled, norms = correlation(state.summary)
    scaled[np.diag_indices_from(scaled)] = np.where(norms > 0, 1 - _WELL_CONDITIONED, 1)
    try:
        return bool(np.isfinite(np.linalg.cholesky(scaled)).all())
    except np.linalg.LinAlgError:
        return False


def _same(ours: Array | None, theirs: Array | None) -> bool:
    """Weights from coordinates that were saved in single precision are still the same."""
    if ours is None or theirs is None:
        return ours is theirs
    return np.allclose(ours, theirs, rtol=0, atol=1e-6 * np.nanmax(ours), equal_nan=True)


def _coarseness(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).eps) if dtype.kind == "f" else 1e-12


def _aligned(growth: Growth, features: Features, name: str) -> tuple[State, Array | None]:
    """The state and the feature weights, in the order of `features`."""
    try:
        order = growth.schema.features.positions_of(features)
    except DataError as reason:
        raise DataError(f"{name} does not match the model: {reason}.") from None
    state, weights = growth.state, growth.schema.feature_weights
    if order is None:
        return state, weights
    summary, both = state.summary, np.ix_(order, order)
    if len(order) < growth.schema.features.size:
        raise DataError(f"{name} has more features than the model. Fit both on the same ones.")
    parts = vars(summary.columns).items()
    arrays: dict[str, Any] = {k: v[order] for k, v in parts if isinstance(v, np.ndarray)}
    matrix = summary.matrix[:, order] if state.root else summary.matrix[both]
    gaps = (None if part is None else part[both] for part in (summary.cross, summary.overlap))
    moved = Summary(replace(summary.columns, **arrays), matrix, *gaps)
    return replace(state, summary=moved), None if weights is None else weights[order]
