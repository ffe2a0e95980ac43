"""The report's figures, on matplotlib axes.

Each function draws on `ax`, or on new axes from pyplot, and returns the axes. `pca` is a fitted
`bigpca.PCA`, and components count from 0, as in `pca.components_`. `data` is the scores: the path
of a run's output, or what `pca.transform` returned. They are streamed, so any size will do.

>>> import bigpca, bigpca.plots, numpy as np
>>> X = np.random.default_rng(0).normal(size=(500, 8))
>>> pca = bigpca.PCA(3).fit(X)
>>> bigpca.plots.scores(pca, pca.transform(X), color_by=X[:, 0]).get_xlabel()[:3]
'PC1'
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from bigpca.errors import UsageError, require
from bigpca.model.model import Model
from bigpca.report.scores import Scores
from bigpca.storage.location import Location

require("matplotlib", "report")

from bigpca.report.figures import components as component_figures  # noqa: E402
from bigpca.report.figures import fit, rows  # noqa: E402

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "component",
    "convergence",
    "cumulative_variance",
    "loadings",
    "outliers",
    "scores",
    "scree",
    "timeline",
]


def scree(pca: Any, ax: "Axes | None" = None) -> "Axes":
    """Each component's share of the variance, with the next ones that the solver found."""
    model = _model(pca)
    fit.scree(ax := _axes(ax), model)
    return ax


def cumulative_variance(pca: Any, ax: "Axes | None" = None) -> "Axes":
    """The share of the variance that the first 1, 2, ... components explain."""
    model = _model(pca)
    fit.cumulative_variance(ax := _axes(ax), model)
    return ax


def convergence(pca: Any, ax: "Axes | None" = None) -> "Axes":
    """An iterative solver's largest relative residual at each iteration."""
    model = _model(pca)
    fit.convergence(ax := _axes(ax), model)
    return ax


def loadings(
    pca: Any, index: int = 0, ax: "Axes | None" = None, *, top: int = component_figures.TOP_FEATURES
) -> "Axes":
    """The `top` features that correlate most with one component, by name."""
    model = _model(pca, [index])
    component_figures.bars(ax := _axes(ax), model, index, top)
    return ax


def component(pca: Any, index: int = 0, ax: "Axes | None" = None) -> "Axes":
    """One component as a map, an image or a curve; for a table, its top loadings."""
    model = _model(pca, [index])
    component_figures.draw(ax := _axes(ax), model, index)
    return ax


def scores(
    pca: Any,
    data: Any,
    ax: "Axes | None" = None,
    *,
    components: tuple[int, int] | None = None,
    color_by: Any = None,
) -> "Axes":
    """Two components' scores, by default the first two: as points, or for many rows as a density.

    `color_by` is the name of an id column, or an array of shape (n,); it colours a fair sample.
    """
    model = _model(pca, components or ())
    pair = components or rows.pairs(model)[0]
    found = _scores(model, data, [index for index in pair if index is not None], color_by)
    ax = _axes(ax)
    if found.is_dense:
        rows.density(ax, model, *found.densities([pair])[0])
    else:
        rows.points(ax, found, pair)
    return ax


def timeline(pca: Any, data: Any, index: int = 0, ax: "Axes | None" = None) -> "Axes":
    """One component's scores against the rows' times."""
    found = _scores(_model(pca, [index]), data, [index])
    series = found.series()
    rows.timeline(ax := _axes(ax), found, series, index)
    return ax


def outliers(pca: Any, data: Any, ax: "Axes | None" = None) -> "Axes":
    """Hotelling's T² and its limit, against the reconstruction error if the output has that."""
    found = _scores(_model(pca), data, [0])
    rows.outliers(ax := _axes(ax), found)
    return ax


def _model(pca: Any, indices: Sequence[int] = ()) -> Model:
    model = getattr(pca, "model_", None)
    if not isinstance(model, Model):
        raise UsageError("This needs a fitted bigpca.PCA. Call fit, or use bigpca.load.")
    for index in indices:
        if not 0 <= index < model.k:
            raise UsageError(f"There is no component {index}. Choose from 0 to {model.k - 1}.")
    return model


def _scores(model: Model, data: Any, indices: Sequence[int], color_by: Any = None) -> Scores:
    data = Location.of(data) if isinstance(data, str | os.PathLike) else data
    return Scores.of(model, data, indices, color_by)


def _axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    return ax
