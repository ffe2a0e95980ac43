"""The model as a normal distribution: Tipping and Bishop's probabilistic PCA.

For z = (x − centre) · factor, the variance is λ along each component and σ² in every other
direction. Masked features and those of weight 0 are no part of the distribution.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bigpca.model.limits import Limits
from bigpca.model.model import Model
from bigpca.model.projection import ERROR, T2, Project
from bigpca.schema import Array, Schema
from bigpca.sources.base import Block
from bigpca.statistics.base import Footprint, Rows
from bigpca.statistics.maps import VALUES, Piece


def covariance(model: Model) -> Array:
    """Shape (d, d), in the input's units."""
    return _matrix(model, model.variance, _noise(model), -1)


def precision(model: Model) -> Array:
    """Shape (d, d): the inverse of the covariance."""
    varying, noise = _regular(model)
    return _matrix(varying, 1 / varying.variance, 1 / noise, 1)


def _matrix(model: Model, along: Array, across: float, power: int) -> Array:
    """F (Vᵀ diag(along − across) V + across I) F, where F is diag(factor) to this power."""
    factor = model.scaling.factor
    units = np.power(factor, power, out=np.zeros_like(factor), where=_included(model))
    vectors = model.components * units
    matrix: Array = vectors.T * (along - across) @ vectors
    matrix[np.diag_indices_from(matrix)] += across * units**2
    return matrix


def _included(model: Model) -> Array:
    return np.asarray(model.scaling.seen & (model.scaling.factor > 0))


def _noise(model: Model) -> float:
    discarded = min(model.most_components, int(_included(model).sum())) - model.k
    return model.residual_variance / discarded if discarded > 0 else 0.0


def _regular(model: Model) -> tuple[Model, float]:
    """The components that vary, and σ², which is infinite if they leave no other direction.

    Where the rows did not vary at all there is no density, so rounding takes the variance's place.
    """
    varying = replace(model, components=model.components[model.variance > 0])
    if varying.k == _included(model).sum():
        return varying, math.inf
    return varying, _noise(model) or model.rounding_variance or float(np.finfo(np.float32).tiny)


@dataclass(frozen=True, eq=False)
class Diagnose:
    """Shape (rows, 2): each row's Hotelling T² and its squared reconstruction error."""

    project: Project

    @classmethod
    def of(cls, model: Model, schema: Schema) -> "Diagnose":
        # No row is counted against the limits here, and finding them takes milliseconds.
        project = Project.of(model, schema)
        dense = replace(project.recipe, sparse=False, shift=model.scaling.mean)
        return cls(replace(project, recipe=dense, limits=Limits(math.inf, math.inf)))

    def apply(self, rows: Rows) -> Iterator[Piece]:
        for piece in self.project.apply(rows):
            yield Piece(
                piece.row, {VALUES: np.column_stack([piece.arrays[T2], piece.arrays[ERROR]])}
            )

    def footprint(self, schema: Schema) -> Footprint:
        return self.project.footprint(schema)


@dataclass(frozen=True, eq=False)
class LogDensity:
    """Shape (rows, 1): constant − (T² + error / σ²) / 2."""

    diagnose: Diagnose
    slopes: Array
    constant: float

    @classmethod
    def of(cls, model: Model, schema: Schema) -> "LogDensity":
        (varying, noise), factor = _regular(model), model.scaling.factor[_included(model)]
        log_determinant = np.log(varying.variance).sum() - 2 * np.log(factor).sum()
        if across := len(factor) - varying.k:
            log_determinant += across * math.log(noise)
        constant = -(len(factor) * math.log(2 * math.pi) + log_determinant) / 2
        return cls(Diagnose.of(varying, schema), np.array([[-0.5], [-0.5 / noise]]), constant)

    def apply(self, rows: Rows) -> Iterator[Piece]:
        for piece in self.diagnose.apply(rows):
            yield Piece(piece.row, {VALUES: piece.arrays[VALUES] @ self.slopes + self.constant})

    def footprint(self, schema: Schema) -> Footprint:
        return self.diagnose.footprint(schema)


@dataclass(frozen=True, eq=False)
class TotalLogDensity:
    """Shape (2,): Σ w log p and Σ w, over the rows that are not dropped."""

    density: LogDensity

    def of(self, rows: Rows) -> Array:
        total, unspent = np.zeros(2), np.zeros(0)

        def blocks() -> Iterator[Block]:
            nonlocal unspent
            for block in rows.blocks:
                ones = np.broadcast_to(1.0, block.values.shape[0])
                unspent = ones if block.weights is None else block.weights
                yield block

        # A block's pieces all come before the next block is read.
        for piece in self.density.apply(replace(rows, blocks=blocks())):
            values = piece.arrays[VALUES][:, 0]
            weights, unspent, kept = unspent[: len(piece)], unspent[len(piece) :], ~np.isnan(values)
            total += weights[kept] @ values[kept], weights[kept].sum()
        return total

    def merge(self, first: Array, second: Array) -> Array:
        return np.add(first, second)

    def footprint(self, schema: Schema) -> Footprint:
        return self.density.footprint(schema)
