import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import bigpca
from bigpca import plots
from bigpca.errors import UsageError
from tests.oracle import decaying, normal, truth
from tests.report.results import result_of

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def ax():
    figure = Figure((4, 3), dpi=60)
    FigureCanvasAgg(figure)
    yield figure.add_subplot()
    figure.canvas.draw()


def color_at(ax, x, y):
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba()).astype(int)
    column, row = ax.transData.transform((x, y)).astype(int)
    return pixels[-1 - row, column, :3]


def test_variance(ax):
    x = decaying(200, 8)
    pca, shares = bigpca.PCA(3).fit(x), truth(x).values / truth(x).values.sum()
    kept, rest = plots.scree(pca, ax).lines
    np.testing.assert_allclose(kept.get_ydata(), shares[:3])
    np.testing.assert_allclose(rest.get_ydata(), shares[2:])
    ax.clear()
    totals = plots.cumulative_variance(pca, ax).lines[0].get_ydata()
    np.testing.assert_allclose(totals, np.cumsum(shares)[:3])


def test_loadings_are_the_largest_correlations_by_name(ax):
    frame = pd.DataFrame(normal(200, 30) @ normal(30, 30, 1)).add_prefix(r"$\x{").add_suffix("$")
    pca = bigpca.PCA(3).fit(frame)
    correlations = frame.corrwith(pd.Series(pca.transform(frame)[:, 1]))
    expected = correlations[correlations.abs().nlargest(5).index].sort_values()
    plots.loadings(pca, 1, ax, top=5)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(expected.index)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected)


def test_a_font_is_found_for_letters_that_the_usual_one_lacks(ax):
    # Of the fonts that come with matplotlib, only STIX has this letter. A missing one would warn.
    frame = pd.DataFrame(normal(20, 2), columns=["\N{MATHEMATICAL FRAKTUR CAPITAL A}", "b"])
    plots.loadings(bigpca.PCA(1).fit(frame), 0, ax)
    assert sorted(len(label.get_fontfamily()) for label in ax.get_yticklabels()) == [1, 2]


def test_points_take_the_colors_of_their_legend_and_arrows_follow_loadings(ax):
    x, kinds = decaying(90, 3), np.array(["_a", "b", "$c$"] * 30)
    pca = bigpca.PCA(3).fit(x)
    scores = pca.transform(x)
    (dots,) = plots.scores(pca, scores, ax, components=(0, 2), color_by=kinds).collections
    rows = [np.flatnonzero((scores[:, [0, 2]] == dot).all(axis=1))[0] for dot in dots.get_offsets()]
    assert sorted(rows) == list(range(90))
    legend = ax.get_legend()
    names = [text.get_text() for text in legend.get_texts()]
    assert names == ["$c$", "_a", "b"]
    for name, handle in zip(names, legend.legend_handles, strict=True):
        (color,) = np.unique(dots.get_facecolor()[kinds[rows] == name, :3], axis=0)
        assert "#" + bytes(np.round(255 * color).astype("u1")).hex() == handle.get_color()
    tips = np.array([text.xy for text in ax.texts if not text.get_text()])
    tips /= 0.7 * np.array([ax.get_xlim()[1], ax.get_ylim()[1]])
    expected = np.corrcoef(x.T, scores[:, [0, 2]].T)[:3, 3:]
    np.testing.assert_allclose(tips, expected[np.argsort(expected[:, 1])], atol=1e-9)


@pytest.mark.parametrize(
    ("labels", "is_scale"),
    [
        (np.where(np.arange(60) % 9, np.arange(60.0), np.nan), True),
        (np.arange(60).astype("datetime64[D]"), True),
        (np.arange(60).astype("timedelta64[h]"), True),
        (np.arange(60) % 11, False),
        (np.arange(60) > 9, False),
        (np.full(60, np.nan), False),
        (np.array([None, "a"] * 30), False),
    ],
)
def test_numbers_and_times_get_a_scale_and_categories_a_legend(ax, labels, is_scale):
    pca = bigpca.PCA(2).fit(normal(60, 20))
    (dots,) = plots.scores(pca, normal(60, 2), ax, color_by=labels).collections
    assert (dots.colorbar is not None, ax.get_legend() is None) == (is_scale, is_scale)


@pytest.mark.parametrize("dims", [("lat", "lon"), ("lon", "lat"), ("lon", "depth", "lat")])
@pytest.mark.parametrize("step", [1, -1])
def test_maps_have_north_up_and_show_the_mask(ax, dims, step):
    places = {"lat": np.arange(-40, 41, 20)[::step], "lon": [340, 350, 0, 10], "depth": [5, 50, 99]}
    coordinates = {"time": np.arange(30), **{dim: places[dim] for dim in dims}}
    shape = [len(values) for values in coordinates.values()]
    data = xr.DataArray(0.01 * normal(30, np.prod(shape[1:])).reshape(shape), coordinates)
    spot = {dim: value for dim, value in {"lat": 40, "lon": 10, "depth": 50}.items() if dim in dims}
    data.loc[spot] = np.arange(30)
    data.loc[{"lat": -40, "lon": 340}] = np.nan
    plots.component(bigpca.PCA(1).fit(data), 0, ax)
    assert (ax.get_xlim(), ax.get_ylim()) == ((335, 375), (-50, 50))
    red, _, blue = color_at(ax, 370, 40)
    assert red > 2 * blue
    assert list(color_at(ax, 340, -40)) == [0x8D, 0x92, 0x99]
    assert color_at(ax, 350, 0).min() > 230
    assert ax.get_title("right") == ("depth=50" if "depth" in dims else "")


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 3), (3, 4, 5)])
def test_images_keep_their_orientation(ax, shape):
    x = normal(50, int(np.prod(shape))).reshape(50, *shape)
    pca = bigpca.PCA(2).fit(xr.DataArray(x))
    expected = pca.components_[1].reshape(shape) / np.abs(pca.components_[1]).max()
    if len(shape) == 3:
        expected = 0.5 + np.moveaxis(expected, shape.index(3), -1) / 2
    np.testing.assert_allclose(plots.component(pca, 1, ax).images[0].get_array(), expected)
    assert ax.yaxis_inverted()


def test_a_masked_grid_without_coordinates_starts_at_the_bottom(ax):
    x = normal(20, 20).reshape(20, 4, 5)
    x[:, 0, 1] = np.nan
    plots.component(bigpca.PCA(1).fit(xr.DataArray(x, dims=("time", "y", "x"))), 0, ax)
    assert ax.get_ylim() == (-0.5, 3.5)
    assert list(color_at(ax, 1, 0)) == [0x8D, 0x92, 0x99]


@pytest.mark.parametrize("dims", [("y", "x"), ("x", "y")])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_curvilinear_grid_has_north_up(ax, dims, sign):
    lat = sign * np.add.outer(10.0 * np.arange(4), np.arange(5))
    data = xr.DataArray(normal(9, 20).reshape(9, 4, 5), {"lat": (("y", "x"), lat)}, ("t", "y", "x"))
    plots.component(bigpca.PCA(1).fit(data.transpose("t", *dims)), 0, ax)
    assert (ax.get_ylabel(), ax.get_ylim()) == ("y", (-0.5, 3.5)[::sign])


def test_a_spectrum_is_a_curve(ax):
    data = xr.DataArray(normal(20, 50), {"nm": np.arange(400, 450)}, ("sample", "nm"))
    pca = bigpca.PCA(1).fit(data)
    curve = plots.component(pca, 0, ax).lines[0].get_xydata()
    np.testing.assert_allclose(curve.T, [data.nm, pca.components_[0]])


def test_a_stored_result_by_its_path(ax, tmp_path):
    frame = pd.DataFrame(decaying(100, 4), pd.date_range("2020", periods=100), list("abcd"))
    result_of(frame, tmp_path, 2, diagnostics=True)
    pca = bigpca.load(path := tmp_path / "out.zarr")
    line = plots.timeline(pca, path, 1, ax).lines[0]
    np.testing.assert_array_equal(line.get_xdata(), frame.index)
    np.testing.assert_allclose(line.get_ydata(), pca.transform(frame)[:, 1], atol=1e-9)
    other = plots.outliers(pca, str(path), ax.figure.add_subplot())
    assert other.get_xlabel() == "Reconstruction error"
    assert len(other.collections[0].get_offsets()) == 100


def test_convergence_on_new_axes():
    from matplotlib import pyplot

    pca = bigpca.PCA(2, svd_solver="gradient").fit(decaying(300, 60))
    ax = plots.convergence(pca)
    pyplot.close(ax.figure)
    residuals = ax.lines[0].get_ydata()
    assert residuals[0] > pca.tol >= residuals[-1]


def test_mistakes_are_named(ax):
    pca = bigpca.PCA(2).fit(normal(20, 3))
    with pytest.raises(UsageError, match="fitted"):
        plots.scree(bigpca.PCA(2), ax)
    with pytest.raises(UsageError, match="no component 2"):
        plots.component(pca, 2, ax)
    with pytest.raises(UsageError, match="does not iterate"):
        plots.convergence(pca, ax)
