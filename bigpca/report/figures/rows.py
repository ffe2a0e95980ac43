"""The rows: their scores in a plane and through time, and the outliers among them."""

from collections import Counter

import numpy as np
from matplotlib import colormaps, dates
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap, LogNorm
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from bigpca.model.model import Model
from bigpca.report.bins import Plane, Series
from bigpca.report.figures import text
from bigpca.report.figures.text import BLUE, GREY, ORANGE
from bigpca.report.scores import Labels, Scores
from bigpca.report.survey import as_numbers
from bigpca.schema import Array

# As many colours as the eye can tell apart. None is grey, which stands for all other labels.
_PALETTE = (
    "#2a6fb0", "#f28e2b", "#3a9d5d", "#d6404e", "#8c63b8", "#8c564b",
    "#e884c4", "#b5b82a", "#22b5c9", "#1b2f5e", "#9fd98a", "#f3cf55",
)  # fmt: skip

# More arrows than this cross one another's names.
MOST_ARROWS = 12

Pair = tuple[int | None, int]


def pairs(model: Model) -> list[Pair]:
    """The planes worth a look. A lone component goes against the row number."""
    few: dict[int, list[Pair]] = {1: [(None, 0)], 2: [(0, 1)], 3: [(0, 1), (0, 2)]}
    return few.get(model.k, [(0, 1), (2, 3)])


def points(ax: Axes, scores: Scores, pair: Pair, key: bool = True) -> None:
    """The sample, in its random order, so that no label covers another. `key` explains colours."""
    x, y = map(scores.sampled, pair)
    size = float(np.clip(2e4 / len(x), 5, 28))
    dots = ax.scatter(x, y, size, color=BLUE, alpha=0.7, linewidths=0, rasterized=True)
    if (labels := scores.labels) is not None:
        if _are_categories(labels.values):
            dots.set_facecolor(_category_colors(ax, labels, key))
        else:
            numbers = as_numbers(labels.values)
            dots.set(array=np.ma.masked_invalid(numbers), cmap=_scale_colors())
            dots.set_clim(*np.quantile(numbers[np.isfinite(numbers)], [0.005, 0.995]))
            if key:
                bar = ax.figure.colorbar(dots, ax=ax, label=text.short(labels.name), aspect=30)
                text.literal([bar.ax.yaxis.label])
                if labels.values.dtype.kind == "M":
                    bar.locator = dates.AutoDateLocator()  # type: ignore[no-untyped-call]
                    bar.formatter = dates.AutoDateFormatter(bar.locator)  # type: ignore[no-untyped-call]
    _frame(ax, scores.model, pair)


def density(ax: Axes, model: Model, plane: Plane, counts: Array) -> None:
    colors = ListedColormap(colormaps["YlGnBu"](np.linspace(0.18, 1, 64)))
    image = ax.imshow(
        np.ma.masked_equal(counts, 0),
        colors,
        LogNorm(1, max(counts.max(), 10)),
        aspect="auto",
        interpolation="none",
        origin="lower",
        extent=(*plane.x_span, *plane.y_span),
    )
    text.plain_log_ticks(ax.figure.colorbar(image, ax=ax, label="Rows", aspect=30).ax.yaxis)
    _frame(ax, model, (plane.x, plane.y))


def timeline(ax: Axes, scores: Scores, series: Series, component: int) -> None:
    """The mean score in each bin of time, in a band from the least to the greatest."""
    i, filled, key = (
        scores.survey.components.index(component),
        series.counts > 0,
        scores.survey.time,
    )
    times, means = series.sums[[0, 1 + i]][:, filled] / series.counts[filled]
    spec = scores.engine.source.schema.ids[str(key)]
    name, units = scores.names[str(key)], spec.attrs.get("units")
    if spec.dtype.kind == "M":
        times = (times * 86_400e6).astype("datetime64[us]")
    if series.counts.max() > 1:
        band = series.lows[i, filled], series.highs[i, filled]
        ax.fill_between(times, *band, color=BLUE, alpha=0.22, linewidth=0, rasterized=True)
    ax.plot(times, means, color=BLUE, linewidth=0.9)
    ax.axhline(0, color=GREY, linewidth=0.7, zorder=0)
    ax.margins(x=0)
    if spec.dtype.kind == "M":
        locator = ax.xaxis.get_major_locator()
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    units = "days" if spec.dtype.kind == "m" else units
    text.literal([ax.set_xlabel(text.short(f"{name} ({units})" if units else name, 70))])
    ax.set_ylabel(text.component_name(scores.model, component))


def outliers(ax: Axes, scores: Scores) -> None:
    """T² against the reconstruction error where that is known, and else against the row."""
    found, limits = scores.found, scores.survey.limits
    layers = [(found.sample, BLUE, 5), (found.worst_t2, ORANGE, 22)]
    layers += [(found.worst_error, ORANGE, 22)] * scores.has_errors
    for picks, color, size in layers:
        x = picks.error if scores.has_errors else picks.rows
        crowded = len(x) > 2000
        alpha, size = (0.4, size) if crowded else (0.85, max(size, 12))
        ax.scatter(x, picks.t2, size, color=color, alpha=alpha, linewidths=0, rasterized=crowded)
    limit = ax.axhline(limits.hotelling_t2, color="0.25", linestyle="--", linewidth=0.9)
    if scores.has_errors:
        ax.axvline(limits.reconstruction_error, color="0.25", linestyle="--", linewidth=0.9)
    ax.set(xlabel="Reconstruction error" if scores.has_errors else "Row", ylabel="Hotelling's T²")
    ax.set_ylim(bottom=0)
    sample = "sample of rows" if scores.is_sampled else "rows"
    handles, names = [_dot(BLUE), _dot(ORANGE), limit], [sample, "worst rows", "control limit"]
    text.legend(ax, handles, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderpad=0)


def has_arrows(model: Model) -> bool:
    return model.k > 1 and model.features.size <= MOST_ARROWS


def _frame(ax: Axes, model: Model, pair: Pair) -> None:
    x, y = pair
    ax.set_xlabel("Row" if x is None else text.component_name(model, x))
    ax.set_ylabel(text.component_name(model, y))
    ax.locator_params(nbins=6)
    if x is not None and has_arrows(model):
        _arrows(ax, model, [x, y])


def _arrows(ax: Axes, model: Model, components: list[int]) -> None:
    """Each feature's loadings, from the middle of the data. A loading of 1 nears the frame."""
    scaling, loadings = model.scaling, model.loadings[components]
    middle = model.components[components] @ ((scaling.mean - scaling.centre) * scaling.factor)
    if model.settings.whiten:
        middle /= np.sqrt(np.where(model.variance > 0, model.variance, 1)[components])
    reach = np.abs(np.array([ax.get_xlim(), ax.get_ylim()]) - middle[:, None]).max(axis=1)
    ax.set(xlim=middle[0] + reach[0] * np.array([-1, 1]))
    ax.set(ylim=middle[1] + reach[1] * np.array([-1, 1]))
    halo = [withStroke(linewidth=2.5, foreground="white")]
    arrow = {"arrowstyle": "->", "color": "0.15", "shrinkA": 0, "shrinkB": 0, "path_effects": halo}
    paper = {"boxstyle": "round,pad=0.12", "color": "white", "alpha": 0.75, "linewidth": 0}
    last = {True: -np.inf, False: -np.inf}
    for column in np.argsort(loadings[1]):
        tip = 0.7 * loadings[:, column]
        if not tip.any():
            continue
        # Names on one side are spaced a line apart, since related features point the same way.
        # One that has to move is tied to its arrow, and all lie above the arrows.
        right = bool(tip[0] >= 0)
        height = last[right] = max(tip[1], last[right] + 0.085)
        x, y = middle + reach * (tip[0] + (0.02 if right else -0.02), height)
        end = middle + reach * tip
        ax.annotate("", tuple(end), tuple(middle), arrowprops=arrow)
        if height > tip[1]:
            ax.plot([end[0], x], [end[1], y], color="0.4", linewidth=0.6, linestyle=":")
        name = text.short(text.feature_name(model.features, int(column)), 20)
        side = "left" if right else "right"
        label = ax.text(x, y, name, ha=side, va="center", size="small", bbox=paper, zorder=4)
        text.literal([label])


def _are_categories(values: Array) -> bool:
    if values.dtype.kind not in "fiumM":
        return True
    numbers = np.unique(as_numbers(values))
    numbers = numbers[np.isfinite(numbers)]
    return len(numbers) <= 1 or (len(numbers) <= len(_PALETTE) and values.dtype.kind in "fiu")


def _scale_colors() -> Colormap:
    return ListedColormap(colormaps["viridis"](np.linspace(0, 0.95, 256))).with_extremes(bad=GREY)


def _category_colors(ax: Axes, labels: Labels, key: bool) -> list[str]:
    """The commonest labels get a colour each."""
    names = [str(value) for value in labels.values]
    counts = Counter(names)
    common = [name for name, _ in counts.most_common(len(_PALETTE))]
    common.sort(key=float if labels.values.dtype.kind in "fiu" else str.casefold)
    colors = dict(zip(common, _PALETTE, strict=False))
    if key:
        entries = [(_dot(color), text.short(name) or "(blank)") for name, color in colors.items()]
        if len(counts) > len(common):
            entries.append((_dot(GREY), "all others"))
        handles, shown = zip(*entries, strict=True)
        options = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handletextpad": 0.1}
        text.legend(ax, handles, shown, title=text.short(labels.name), **options)
    return [colors.get(name, GREY) for name in names]


def _dot(color: str) -> Line2D:
    return Line2D([], [], color=color, marker="o", linestyle="")
