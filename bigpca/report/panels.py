"""A figure as SVG that can stand inside HTML.

Its text stays text, so the browser supplies the letters of any script, and can search for them.
"""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

# Dense parts of a figure are pixels, enough of them for a sharp screen.
_DPI = 170

Box = tuple[float, float, float, float]
"""Left, bottom, width and height, as shares of the figure."""

_STYLE = {
    "svg.fonttype": "none",
    # Without it, the ids inside a figure are random.
    "svg.hashsalt": "bigpca",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#7a818a",
    "axes.linewidth": 0.7,
    "axes.formatter.limits": (-4, 7),
    "xtick.color": "#59616b",
    "ytick.color": "#59616b",
    "xtick.labelcolor": "#30363d",
    "ytick.labelcolor": "#30363d",
}


@contextmanager
def page_style() -> Iterator[None]:
    """The same look whatever the caller's matplotlib settings, which come back afterwards."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        yield


def panel(
    size: tuple[float, float], draw: Callable[..., None], *arguments: Any, box: Box | None = None
) -> Markup:
    """The figure of `draw(ax, *arguments)`, at a size in inches.

    With a `box` the axes lie just there, which lines panels up and takes half the time.
    """
    figure = Figure(size, layout=None if box else "compressed")
    draw(figure.add_axes(box) if box else figure.add_subplot(), *arguments)
    buffer = io.StringIO()
    blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", dpi=_DPI, metadata=blank, transparent=True)
    figure.clear()
    # HTML needs no XML prolog or namespaces, and without a size the figure fills its place.
    _, _, body = buffer.getvalue().partition("<svg ")[2].partition(">")
    return Markup(f'<svg viewBox="0 0 {72 * size[0]:g} {72 * size[1]:g}">{body}')
