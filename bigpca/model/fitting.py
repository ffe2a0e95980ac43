"""From an engine to a model."""

from dataclasses import dataclass

import numpy as np

from bigpca.engine.engine import Engine
from bigpca.errors import DataError
from bigpca.model.model import Model, Record, standard_signs
from bigpca.model.projection import whitening
from bigpca.schema import Array, Schema
from bigpca.settings import Settings
from bigpca.solvers.accuracy import completed
from bigpca.solvers.auto import solve
from bigpca.solvers.base import Problem
from bigpca.solvers.spectrum import Spectrum
from bigpca.statistics import blas


@dataclass(frozen=True, eq=False)
class Fitted:
    model: Model
    scores: Array | None = None
    """Shape (n, k), if the solver found them on its way."""


@blas.threads(1)
def fit(engine: Engine, settings: Settings) -> Fitted:
    spectrum, attempt = solve(Problem(engine, settings))
    schema = engine.source.schema
    record = Record(
        attempt.solver.name,
        attempt.arithmetic,
        engine.passes,
        schema.dtype.name,
        spectrum.counts,
        engine.last_row,
        spectrum.history,
    )
    model = model_of(spectrum, settings, schema, record)
    if spectrum.left is None or len(spectrum.vectors) < model.k:
        return Fitted(model)
    signs = np.sign(np.einsum("ij,ij->i", model.components, spectrum.vectors))
    gain = whitening(model.variance) if settings.whiten else 1
    return Fitted(model, spectrum.left * (signs * model.singular_values * gain))


def model_of(spectrum: Spectrum, settings: Settings, schema: Schema, record: Record) -> Model:
    weights = schema.feature_weights
    if weights is not None and (unknown := np.isnan(weights) & spectrum.scaling.seen).any():
        raise DataError(
            f"feature_weights is NaN for feature {schema.features.describe(int(unknown.argmax()))}"
            ", which has values. Give it a weight, or 0 if it should not count."
        )
    components = completed(spectrum)
    return Model(
        settings,
        schema.features,
        spectrum.scaling,
        schema.feature_weights,
        np.multiply(components, standard_signs(components)[:, None], order="C"),
        spectrum.values,
        spectrum.rest_squares,
        spectrum.error,
        record,
        spectrum.state,
    )
