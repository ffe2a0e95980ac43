"""The accuracy promise: which eigenvalues are 0, and whether the rest are exact enough."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.errors import AccuracyError
from bigpca.schema import Array
from bigpca.solvers.spectrum import Spectrum

BOUND = 1e-5
FLOAT64_BOUND = 1e-9
EPS = float(np.finfo(np.float64).eps)


def bound_for(dtype: np.dtype[Any], *, direct: bool) -> float:
    return FLOAT64_BOUND if direct and dtype.kind == "f" and dtype.itemsize >= 8 else BOUND


def product_slack(
    vectors: Array, values: Array, noise: Array, variance: Array, lag: Array | None = None
) -> Array:
    """The error that rounding in products leaves in each eigenvalue.

    Entry (i, j) of C is off by about √(noiseᵢ noiseⱼ), which moves λ by Σ vᵢ² noiseᵢ; by more, in
    proportion, where the errors add up along a direction of large variance, or along `lag`,
    which is the part of the mean that the shift left in.
    """
    squares = vectors**2
    own = squares @ variance
    along = values if lag is None else values + (vectors @ lag) ** 2
    slack = squares @ noise * np.maximum(along / np.where(own > 0, own, 1), 1)
    # Noise outside these vectors may have hidden a larger eigenvalue altogether.
    hidden = (noise * (1 - squares.sum(axis=0))).max(initial=0)
    return np.asarray(slack + np.where(hidden > 1e-4 * values, hidden, 0))


def settle(spectrum: Spectrum, dtype: np.dtype[Any], unresolved: float = np.inf) -> Spectrum:
    """Set the trailing eigenvalues that lie below the numerical rank to 0.

    These are the ones that rounding the input to `dtype` could have made and, as a last resort,
    those whose relative error is over `unresolved`.
    """
    if not spectrum.scaling.finite:
        return spectrum
    k, found = len(spectrum.slack), len(spectrum.vectors)
    scaling, slack = spectrum.scaling, spectrum.slack
    eps = max(float(np.finfo(dtype).eps), EPS) if dtype.kind == "f" else EPS
    # Rounding x adds a variance of up to (eps x)² / 12, and the arithmetic that made x somewhat
    # more. Such noise has eigenvalues of up to (1 + √(d / n))² times its variance.
    rounding = (eps * scaling.mean * scaling.factor) ** 2 / 8 + 2 * eps**2 * scaling.variance
    edge = (1 + (scaling.live.sum() / spectrum.counts.used) ** 0.5) ** 2
    floor = np.zeros(k)
    floor[:found] = edge * (spectrum.vectors**2 @ (rounding * scaling.live))
    null = (spectrum.values[:k] + slack <= floor) | (spectrum.error > unresolved)
    null &= np.isfinite(slack)
    rank = int(np.flatnonzero(~null).max(initial=-1)) + 1
    if rank == k:
        return spectrum
    values, slack = spectrum.values.copy(), slack.copy()
    values[rank:], slack[rank:] = 0, 0
    vectors = spectrum.vectors[:rank]
    return replace(spectrum, values=values, vectors=vectors, slack=slack, rest_squares=0.0)


def meets(spectrum: Spectrum, bound: float) -> bool:
    return bool((spectrum.error <= bound).all())


def missed(spectrum: Spectrum, bound: float, name: str, remedy: str) -> AccuracyError:
    if not spectrum.scaling.finite:
        return AccuracyError(f"{name}: the values are too large to square. Rescale the data.")
    first = int(np.argmax(~(spectrum.error <= bound)))
    fewer = f"Keep {first} components or fewer, or {remedy}" if first else remedy.capitalize()
    return AccuracyError(
        f"{name}: component {first + 1} has an estimated relative error of "
        f"{spectrum.error[first]:.0e}, over the bound of {bound:.0e}. {fewer}."
    )


def completed(spectrum: Spectrum) -> Array:
    """The k vectors, with orthonormal directions for the eigenvalues that are 0."""
    vectors, seen = spectrum.vectors, spectrum.scaling.seen
    lacking = len(spectrum.slack) - len(vectors)
    if not lacking:
        return vectors
    extra = np.random.default_rng(0).standard_normal((lacking, len(seen))) * seen
    for _ in range(2):
        extra -= extra @ vectors.T @ vectors
        extra[:, seen] = np.linalg.qr(extra[:, seen].T).Q.T
    return np.concatenate([vectors, extra])
