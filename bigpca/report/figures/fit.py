"""The spectrum, and how the solver reached it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from bigpca.errors import UsageError
from bigpca.model.model import Model
from bigpca.report.figures.text import BLUE, GREY, ORANGE, percent, plain_log_ticks
from bigpca.schema import Array

# Beyond this many, markers run together.
_MOST_MARKERS = 70

# Over a wider range than this, a linear axis flattens all but the first few eigenvalues.
_LINEAR_RANGE = 100


def scree(ax: Axes, model: Model) -> None:
    shares = _shares(model)
    _kept_and_rest(ax, shares, model.k)
    positive = shares[shares > 0]
    if len(positive) and positive[0] > _LINEAR_RANGE * positive[-1]:
        ax.set_yscale("log", nonpositive="mask")
        plain_log_ticks(ax.yaxis)
        if positive[0] < _LINEAR_RANGE**2 * positive[-1]:
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    else:
        ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(_percent_tick)
    ax.set_ylabel("Share of variance")
    if len(shares) > model.k:
        ax.legend(frameon=False, loc="upper right")


def cumulative_variance(ax: Axes, model: Model) -> None:
    totals, k = np.cumsum(_shares(model)), model.k
    _kept_and_rest(ax, totals, k)
    ax.axhline(totals[k - 1], color=BLUE, linewidth=0.7, linestyle=":")
    kept = f"{k:,} kept: {percent(totals[k - 1])}"
    ax.text(0.98, 0.04, kept, transform=ax.transAxes, ha="right", color=BLUE)
    ax.set(ylim=(0, min(1.04, 1.3 * totals[-1]) or 1), ylabel="Cumulative share of variance")
    ax.yaxis.set_major_formatter(_percent_tick)


def convergence(ax: Axes, model: Model) -> None:
    history = model.record.history
    if not history:
        raise UsageError(
            f"This model came from {model.record.solver}, which does not iterate, "
            "so it has no convergence to draw."
        )
    residuals = np.maximum([step.residual for step in history], np.finfo(np.float64).eps)
    marker = "o" if len(history) <= _MOST_MARKERS else ""
    ax.plot(np.arange(1, len(history) + 1), residuals, color=BLUE, marker=marker, markersize=4)
    ax.axhline(model.settings.tol, color=ORANGE, linestyle="--", linewidth=1, label="tolerance")
    ax.set(yscale="log", xlabel="Iteration", ylabel="Largest relative residual")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    plain_log_ticks(ax.yaxis)
    ax.legend(frameon=False, loc="best")


def _percent_tick(share: float, _: float) -> str:
    return f"{100 * share:g}%"


def _shares(model: Model) -> Array:
    """The kept eigenvalues and enough of the next to judge the cut, as shares of the total."""
    return model.spectrum[: max(2 * model.k, 20)] / (model.total_variance or 1)


def _kept_and_rest(ax: Axes, values: Array, k: int) -> None:
    numbers = np.arange(1, len(values) + 1)
    marker = "o" if len(values) <= _MOST_MARKERS else ""
    for part, color, label in ((slice(k), BLUE, "kept"), (slice(k - 1, None), GREY, "not kept")):
        style = {"marker": marker, "markersize": 4, "zorder": 3 if color == BLUE else 2}
        ax.plot(numbers[part], values[part], color=color, label=label, **style)  # type: ignore[arg-type]
    ax.set_xlabel("Component")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
