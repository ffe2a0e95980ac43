"""An orthonormal basis V with its image C V, and the best eigenpairs within it (Rayleigh–Ritz).

Vectors are rows.
"""

from dataclasses import dataclass

import numpy as np

from bigpca.schema import Array

# Rounding that is magnified this much still leaves the basis orthogonal to about 1e-14.
_HARMLESS_GAIN = 30


def whitener(vectors: Array, least: float) -> Array:
    """T for which T V is orthonormal, without directions weaker than `least` in square."""
    values, directions = np.linalg.eigh(vectors @ vectors.T)
    strong = values > least
    return np.asarray(directions.T[strong] / np.sqrt(values[strong])[:, None])


def normalised(vectors: Array) -> Array:
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.divide(vectors, np.where(norms > 0, norms, 1)[:, None])


@dataclass(frozen=True, eq=False)
class Ritz:
    """All m Ritz values, descending, and the leading b pairs in full."""

    values: Array
    coefficients: Array
    """Shape (m, m): each Ritz vector in terms of the basis."""
    vectors: Array
    residuals: Array
    """Shape (b, d): C v − λ v, which is half the gradient of the variance on the unit sphere."""
    norms: Array
    noise: Array
    """Shape (b,): the part of each residual that is rounding, measured by V C Vᵀ's asymmetry."""


class Subspace:
    def __init__(self, d: int) -> None:
        self.size = 0
        self._basis, self._image, self._projected = (
            np.empty((0, d)),
            np.empty((0, d)),
            np.empty((0, 0)),
        )

    def reserve(self, capacity: int) -> None:
        if capacity > len(self._basis):
            for name in ("_basis", "_image"):
                grown = np.empty((capacity, self._basis.shape[1]))
                grown[: self.size] = getattr(self, name)[: self.size]
                setattr(self, name, grown)

    def outside(self, vectors: Array) -> Array:
        """Orthonormal directions that `vectors` have beyond the basis."""
        basis, vectors = self._basis[: self.size], normalised(vectors)
        vectors -= vectors @ basis.T @ basis
        change = whitener(vectors, 1e-13)
        vectors = change @ vectors
        # Normalising a weak direction magnifies what is left of the basis in it.
        if np.abs(change).max(initial=0) > _HARMLESS_GAIN:
            vectors -= vectors @ basis.T @ basis
        return np.asarray(whitener(vectors, 1e-2) @ vectors)

    def add(self, vectors: Array, image: Array) -> None:
        """Add orthonormal directions from outside the basis, with their image."""
        old, new = self.size, self.size + len(vectors)
        self.reserve(new)
        self._basis[old:new], self._image[old:new] = vectors, image
        projected = np.empty((new, new))
        projected[:old, :old] = self._projected
        projected[:, old:] = self._basis[:new] @ image.T
        projected[old:, :old] = vectors @ self._image[:old].T
        self._projected, self.size = projected, new

    def values(self) -> Array:
        return np.linalg.eigvalsh(self._projected + self._projected.T)[::-1] / 2

    def ritz(self, count: int) -> Ritz:
        projected = self._projected
        values, columns = np.linalg.eigh((projected + projected.T) / 2)
        values, coefficients = values[::-1], columns.T[::-1].copy()
        leading = coefficients[:count]
        vectors = leading @ self._basis[: self.size]
        residuals = leading @ self._image[: self.size]
        residuals -= values[:count, None] * vectors
        norms = np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
        noise = np.linalg.norm(leading @ (projected - projected.T), axis=1)
        return Ritz(values, coefficients, vectors, residuals, norms, noise)

    def restart(self, *kept: Array) -> Array:
        """Shrink to the span of these coefficients, and return the first set in the new basis."""
        rows = [np.pad(part, ((0, 0), (0, self.size - part.shape[1]))) for part in kept]
        change = np.linalg.qr(np.concatenate(rows).T).Q.T
        size = len(change)
        for block in (self._basis, self._image):
            for start in range(0, block.shape[1], 4096):
                columns = block[:, start : start + 4096]
                columns[:size] = change @ columns[: self.size]
        self._projected, self.size = change @ self._projected @ change.T, size
        return np.asarray(rows[0] @ change.T)
