"""One component, in the form that suits its features: bars, a curve, a map or an image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis as Ruler
from matplotlib.ticker import MaxNLocator

from bigpca.model.model import Model
from bigpca.report.figures import text
from bigpca.report.figures.text import BLUE, GREY, ORANGE
from bigpca.schema import Array, Axis, Coordinate, Features

Form = Literal["bars", "curve", "map", "image"]

TOP_FEATURES = 12

# A panel has no more pixels than this along a side.
_MOST_CELLS = 480

# Darker than the scale's white middle, so that a mask is never read as zero.
_MASK = "#8d9299"

_NAMES = {
    "lat": ("lat", "latitude", "nav_lat", "rlat", "nlat", "south_north"),
    "lon": ("lon", "longitude", "nav_lon", "rlon", "nlon", "west_east"),
}
_SIDES = {"lat": "NS", "lon": "EW"}


def form(model: Model) -> Form:
    features = model.features
    axes = [axis for axis in features.axes if axis.size > 1]
    if len(axes) < 2:
        is_curve = features.size > 2 * TOP_FEATURES and _coordinates(axes[0]) is not None
        return "curve" if is_curve else "bars"
    if any(map(_direction, axes)) or _northward(features):
        return "map"
    # A mask suggests land, and such grids start in the south, where images start at the top.
    is_plain = len(axes) == 2 and all(a.labels is None for a in axes) and model.scaling.seen.all()
    return "image" if is_plain or _channels(axes) is not None else "map"


def draw(ax: Axes, model: Model, component: int) -> None:
    shape = form(model)
    if shape == "bars":
        bars(ax, model, component)
        return
    values = np.where(model.scaling.seen, model.components[component], np.nan)
    axes = [axis for axis in model.features.axes if axis.size > 1]
    grid = _Grid(values.reshape([axis.size for axis in axes]), axes, _northward(model.features))
    ax.set_title(text.component_name(model, component), loc="left")
    {"curve": _curve, "map": _map, "image": _image}[shape](ax, grid)


def bars(ax: Axes, model: Model, component: int, top: int = TOP_FEATURES) -> None:
    """The features that correlate most with the component's scores."""
    loadings = model.truncated(component + 1).loadings[component]
    seen = np.flatnonzero(model.scaling.seen)
    columns = seen[np.argsort(-np.abs(loadings[seen]), kind="stable")[:top]]
    columns = columns[np.argsort(loadings[columns], kind="stable")]
    places, values = np.arange(len(columns)), loadings[columns]
    ax.barh(places, values, 0.7, color=[ORANGE if value > 0 else BLUE for value in values])
    ax.set_yticks(places, [text.feature_name(model.features, int(column)) for column in columns])
    text.literal(ax.get_yticklabels())
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.axvline(0, color="0.3", linewidth=0.7)
    ax.set(xlim=(-1, 1), xticks=[-1, -0.5, 0, 0.5, 1], xlabel="Loading")
    ax.set_title(text.component_name(model, component), loc="left")


@dataclass(frozen=True, eq=False)
class _Grid:
    values: Array
    axes: list[Axis]
    northward: Mapping[str, float]

    @property
    def reach(self) -> float:
        return float(np.nanmax(np.abs(self.values))) or 1


def _curve(ax: Axes, grid: _Grid) -> None:
    ax.plot(np.asarray(grid.axes[0].labels), grid.values, color=BLUE, linewidth=1, rasterized=True)
    ax.axhline(0, color=GREY, linewidth=0.7, zorder=0)
    text.literal([ax.set_xlabel(_title(grid.axes[0]))])


def _image(ax: Axes, grid: _Grid) -> None:
    """Zero is mid-grey in colour images, and white in the others."""
    values, channels = grid.values / grid.reach, _channels(grid.axes)
    if channels is not None:
        values = np.moveaxis(values, channels, -1)
    values = values[:: _step(values.shape[0]), :: _step(values.shape[1])]
    # A small image keeps its sharp pixels. A large one is resampled to the panel's size.
    style: dict[str, Any] = {"interpolation": "none" if max(values.shape) <= 128 else "antialiased"}
    style["aspect"] = "equal" if _is_compact(*values.shape[:2]) else "auto"
    if channels is None:
        colors = colormaps["RdBu_r"].with_extremes(bad=_MASK)
        ax.imshow(values, colors, vmin=-1, vmax=1, **style)
    else:
        ax.imshow(np.nan_to_num(0.5 + values / 2), **style)
    ax.set_axis_off()


def _map(ax: Axes, grid: _Grid) -> None:
    """Of a grid with further dimensions, the layer that carries most of the component."""
    # Latitude goes up and longitude across; failing those, the last two dimensions do.
    rank = {None: 0, "lat": 1, "lon": 2}
    ranks = [rank[_direction(axis)] for axis in grid.axes]
    if grid.northward:
        steepest = max(grid.northward, key=lambda dim: abs(grid.northward[dim]))
        ranks = [2 * (a.name in grid.northward) - (a.name == steepest) for a in grid.axes]
    order = np.argsort(ranks, kind="stable")
    *others, up, across = (grid.axes[i] for i in order)
    layers = grid.values.transpose(order).reshape(-1, up.size, across.size)
    layer = int(np.nansum(layers**2, axis=(1, 2)).argmax())
    if others:
        where = text.short(Features(tuple(others)).describe(layer).strip("()"))
        where = f"{others[0].name}={where}" if "=" not in where else where
        text.literal([ax.set_title(text.short(where), loc="right", size="small")])
    y, x = _places(up), _places(across)
    rows, columns = slice(None, None, _step(up.size)), slice(None, None, _step(across.size))
    mesh = ax.pcolormesh(
        x[columns],
        y[rows],
        layers[layer, rows, columns],
        cmap=colormaps["RdBu_r"].with_extremes(bad=_MASK),
        vmin=-grid.reach,
        vmax=grid.reach,
        rasterized=True,
    )
    geographic = (_direction(up), _direction(across)) == ("lat", "lon")
    if geographic and _is_compact(np.ptp(y), np.ptp(x)):
        ax.set_aspect("equal")
    southward = grid.northward.get(up.name, 0) * (y[-1] - y[0]) < 0
    if southward or up.attrs.get("positive") == "down" or _is_named(up):
        ax.invert_yaxis()
    ax.spines[:].set_visible(True)
    _label(ax.xaxis, across)
    _label(ax.yaxis, up)
    ax.figure.colorbar(
        mesh, ax.inset_axes((1.02, 0, 0.025, 1)), ticks=MaxNLocator(4, symmetric=True)
    )


def _label(ruler: Ruler, axis: Axis) -> None:
    direction = _direction(axis)
    if direction and _coordinates(axis) is not None and np.abs(_places(axis)).max() <= 720:
        ruler.set_major_locator(MaxNLocator(6, steps=[1, 1.5, 3, 6, 10]))
        ruler.set_major_formatter(lambda degrees, _: _degrees(degrees, _SIDES[direction]))
        return
    if axis.labels is not None and _is_named(axis):
        ticks = np.arange(0, axis.size, -(-axis.size // 8))
        ruler.set_ticks(ticks, [text.short(label, 12) for label in axis.labels[ticks]])
        text.literal(ruler.get_ticklabels())
    ruler.set_label_text(_title(axis))
    text.literal([ruler.label])


def _degrees(degrees: float, sides: str) -> str:
    degrees = (degrees + 180) % 360 - 180
    return f"{abs(degrees):g}°{'' if degrees % 180 == 0 else sides[int(degrees < 0)]}"


def _title(axis: Axis) -> str:
    units = axis.attrs.get("units")
    return text.short(f"{axis.name} ({units})" if units else axis.name, 40)


def _northward(features: Features) -> dict[str, float]:
    """Of a curvilinear grid, the latitude gained in crossing each of its two dimensions."""
    for found in features.coordinates:
        is_plane = len(found.dims) == 2 and min(found.labels.shape) > 1
        if is_plane and _direction(found) == "lat" and found.labels.dtype.kind == "f":
            gains = (np.nansum(np.diff(found.labels, axis=i), axis=i).mean() for i in (0, 1))
            return dict(zip(found.dims, gains, strict=True))
    return {}


def _direction(axis: Axis | Coordinate) -> str | None:
    told = {axis.name.lower(), str(axis.attrs.get("standard_name"))}
    units = str(axis.attrs.get("units")).lower().replace("degrees", "degree")
    for direction, names in _NAMES.items():
        if told & set(names) or units.startswith(f"degree_{_SIDES[direction][0].lower()}"):
            return direction
    return None


def _coordinates(axis: Axis) -> Array | None:
    """The labels, if they are numbers in order. Longitudes may wrap round."""
    if axis.labels is None or axis.labels.dtype.kind not in "fiu":
        return None
    values = axis.labels.astype(np.float64)
    if _direction(axis) == "lon":
        values = np.unwrap(values, period=360)
    steps = np.diff(values)
    return values if (steps > 0).all() or (steps < 0).all() else None


def _is_named(axis: Axis) -> bool:
    """Whether the labels are names to list, and not places on a scale."""
    return axis.labels is not None and _coordinates(axis) is None


def _places(axis: Axis) -> Array:
    coordinates = _coordinates(axis)
    return np.arange(axis.size) if coordinates is None else coordinates


def _channels(axes: list[Axis]) -> int | None:
    """Which of three dimensions holds red, green and blue."""
    if len(axes) == 3:
        for place in (2, 0):
            labels = axes[place].labels
            initials = "rgb" if labels is None else "".join(str(x)[:1].lower() for x in labels)
            if axes[place].size == 3 and initials in ("rgb", "012"):
                return place
    return None


def _step(size: int) -> int:
    return -(-size // _MOST_CELLS)


def _is_compact(height: float, width: float) -> bool:
    """Whether true proportions leave more than a sliver."""
    return bool(max(height, width) <= 6 * min(height, width))
