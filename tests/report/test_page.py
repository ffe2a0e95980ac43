import subprocess
import sys
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigpca
from bigpca.errors import UsageError
from bigpca.report.page import render
from bigpca.storage.location import Location
from tests.oracle import decaying, normal
from tests.report.results import result_of

pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.words = [], [], {}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        if self.tags and data.strip():
            self.words.setdefault(self.tags[-1], []).append(data)


def test_names_stay_text_and_nothing_is_fetched(tmp_path):
    names = [
        "<script>x</script>",
        r"$\nope{$ and $x$",
        "_hidden",
        "遺伝子",
        "{{ 7 * 7 }}",
        "a&amp;b",
    ]
    frame = pd.DataFrame(decaying(120, 6), columns=names)
    frame["$<b>kind$"] = names * 20
    _, result = result_of(frame, tmp_path, 2, diagnostics=True)
    with matplotlib.rc_context({"text.usetex": True}):
        html = render(result, "$<b>kind$", {"input": "data/<i>.csv", "seconds": 1.5})
        assert matplotlib.rcParams["text.usetex"]
    page = Page(html)
    assert '<meta name="generator" content="bigpca">' in html[:1000]
    assert not {"script", "i", "link", "img"} & set(page.tags)
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert "://" not in html
    # Each name is on two components' bars, an arrow and the legend.
    assert [page.words["text"].count(name) for name in names] == [4] * 6
    assert "$<b>kind$" in page.words["text"]
    assert "$<b>kind$" in page.words["th"]
    assert set(page.words["td"]) & set(names)
    assert "1.50 s" in page.words["td"]
    assert page.words["td"][page.words["td"].index("PC2") + 1] == "pca1"
    assert page.words["span"] == ["of <i>.csv"]


def test_an_unknown_color_lists_the_candidates(tmp_path):
    frame = pd.DataFrame(normal(20, 3), columns=list("abc")).assign(
        **{"cell type": "T", "mean": ""}
    )
    _, result = result_of(frame, tmp_path, 2)
    with pytest.raises(UsageError, match=r"'kind'.*'cell type', 'mean'"):
        render(result, "kind")


def test_a_model_alone_has_convergence_and_no_scores(tmp_path):
    bigpca.PCA(2, svd_solver="gradient").fit(decaying(300, 40)).save(tmp_path / "model.zarr")
    model = Location.of(tmp_path / "model.zarr")
    html = render(model)
    assert Page(html).words["h2"] == ["Variance", "Components", "Convergence", "The fit"]
    assert html == render(model)
    timings = {"Iterating": 250}
    assert (
        "250.00 s" in Page(render(model, summary={"seconds": 251, "timings": timings})).words["td"]
    )
    with pytest.raises(UsageError, match="no scores"):
        render(model, "kind")


def test_one_component_with_dropped_rows(tmp_path):
    x = decaying(15_000, 3)
    x[::5, 0], x[77] = np.nan, [50, 0, 0]
    page = Page(render(result_of(x, tmp_path, 1, missing="drop")[1]))
    assert any("density of all 12,000 rows" in text for text in page.words["p"])
    assert page.words["td"][0] == "77"
    assert "nan" not in page.words["td"]


@pytest.mark.parametrize("k", [1, 2])
def test_constant_data(tmp_path, k):
    _, result = result_of(np.ones((5, 2)), tmp_path, k, diagnostics=True, whiten=True)
    assert "Outliers" in Page(render(result)).words["h2"]


def test_the_size_is_bounded(tmp_path):
    x = decaying(40_000, 80).astype("f4")
    frame = pd.DataFrame(x, columns=[f"{i}" * 500 for i in range(80)])
    frame["name"] = [f"{i:0200}" for i in range(len(x))]
    html = render(result_of(frame, tmp_path, 80, diagnostics=True)[1], "name")
    assert len(html) < 1.5e6
    assert "all others" in Page(html).words["text"]


def test_times_of_another_calendar_get_a_timeline(tmp_path):
    time = xr.Variable(
        "t", 30.0 * np.arange(40), {"units": "days since 1-1-1", "calendar": "360_day"}
    )
    data = xr.DataArray(normal(40, 3), {"t": time}, ("t", "station"))
    assert "t (days since 1-1-1)" in Page(render(result_of(data, tmp_path, 1)[1])).words["text"]


def test_it_loads_neither_pyplot_nor_scikit_learn(tmp_path):
    _, result = result_of(normal(20, 3), tmp_path, 1)
    script = """
import sys
from bigpca.report.page import Location, render
render(Location.of(sys.argv[1]))
print([name for name in ("matplotlib.pyplot", "sklearn") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script, str(result)], text=True) == "[]\n"
