"""From the moments of some rows to their spectrum, and from two sets of moments to one."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.schema import Array
from bigpca.settings import Missing, Settings
from bigpca.solvers.accuracy import EPS, bound_for, meets, product_slack, settle
from bigpca.solvers.dense import is_graded, leading_eigh, root_eigh
from bigpca.solvers.rank import fixed_count, kept, most_components, padded
from bigpca.solvers.spectrum import Counts, Spectrum, State
from bigpca.statistics.centred import Summary
from bigpca.statistics.factor import Factor
from bigpca.statistics.moments import Moments
from bigpca.statistics.scaling import Scaling
from bigpca.statistics.tiles import Recipe


def decompose(
    state: State, settings: Settings, name: str, dtype: np.dtype[Any], weights: Array | None
) -> Spectrum:
    """The spectrum of data of this `dtype`, with these feature weights."""
    spectrum = _spectrum(state, settings, name, weights)
    scaling = spectrum.scaling
    # With features in very different units, or a large mean left in, the moments may be exact
    # enough where `eigh` is not. An SVD of their root then saves another pass.
    graded = is_graded(scaling.variance[scaling.live]) or not settings.center
    if state.root or not graded or meets(settle(spectrum, dtype), bound_for(dtype, direct=True)):
        return spectrum
    if scaling.finite and scaling.noise.sum() < 1e-12 * scaling.variance.sum():
        return replace(_spectrum(as_root(state), settings, name, weights), state=state)
    return spectrum


def _spectrum(state: State, settings: Settings, name: str, weights: Array | None) -> Spectrum:
    columns, matrix = state.summary.columns, state.summary.matrix
    counts = Counts.of(columns)
    most = most_components(name, settings, counts, int(columns.seen.sum()))
    with np.errstate(all="ignore"):
        scaling = Scaling.of(columns, settings, weights)
    if not scaling.finite:
        return Spectrum.failed(scaling, counts)
    live = slice(None) if scaling.live.all() else np.flatnonzero(scaling.live)
    factor = scaling.factor[live] / (counts.weight - 1) ** 0.5
    left_in = (scaling.mean - scaling.centre)[live] * counts.weight**0.5 * factor
    if state.root:
        values, vectors, slack = root_eigh(np.vstack([matrix[:, live] * factor, left_in]))
        rest = 0.0
    else:
        covariance = matrix[live][:, live] * factor
        covariance *= factor[:, None]
        if not settings.center:
            covariance += np.outer(left_in, left_in)
        values, vectors, rest = leading_eigh(covariance, fixed_count(settings))
        slack = np.full(len(values), 2 * EPS * values.max(initial=0))

    rank = min(len(values), counts.used - settings.center)
    known = most if rest == 0 else len(values)
    values = padded(values[:rank], min(known, most))
    k = kept(settings, values, scaling.variance.sum(), counts.samples, most)
    found = min(k, rank)
    wide = np.zeros((found, len(scaling.live)))
    wide[:, live] = vectors[:found]
    lag = columns.offset * scaling.factor
    products = product_slack(wide, values[:found], scaling.noise, scaling.variance, lag)
    slack = slack[:found] + products
    return Spectrum(values, wide, padded(slack, k), rest, scaling, counts, state)


def correlation(summary: Summary) -> tuple[Array, Array]:
    """The scatter matrix scaled to a diagonal of ones, and the norms that it was divided by."""
    norms = np.sqrt(np.maximum(summary.matrix.diagonal(), 0))
    divisor = np.where(norms > 0, norms, 1)
    return summary.matrix / divisor / divisor[:, None], norms


def as_root(state: State) -> State:
    if state.root:
        return state
    columns = state.summary.columns
    scaled, norms = correlation(state.summary)
    values, vectors, _ = leading_eigh(scaled, None)
    noise = columns.noise + 2 * EPS * values[0] * norms**2
    root = np.sqrt(values)[:, None] * vectors * norms
    return State(Summary(replace(columns, noise=noise), root), root=True)


def merged(first: State, second: State, missing: Missing) -> State:
    """The state of both sets of rows. Raises `CellError` where their masks differ."""
    recipe = Recipe("float64", 1, missing)
    if missing == "mean" or not (first.root or second.root):
        return State(Moments(recipe).merge(_squared(first), _squared(second)))
    return State(Factor(recipe).merge(as_root(first).summary, as_root(second).summary), root=True)


def _squared(state: State) -> Summary:
    if not state.root:
        return state.summary
    columns, root = state.summary.columns, state.summary.matrix
    return Summary(replace(columns, noise=columns.noise + 8 * EPS * columns.squares), root.T @ root)
