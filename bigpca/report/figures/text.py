"""Names and numbers as they appear in a figure. A user's name is never read as markup."""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.ticker import NullFormatter

from bigpca.model.model import Model
from bigpca.schema import Features

BLUE, ORANGE, GREY = "#2a6fb0", "#d9622b", "#b8bdc4"

# Letters that fit beside a panel.
_WIDTH = 28


def short(value: Any, width: int = _WIDTH) -> str:
    """One printable line. A long one keeps both ends, since names often differ only at one."""
    if isinstance(value, np.datetime64):
        value = np.datetime_as_string(value, unit="auto").replace("T", " ")
    text = str(value)
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[width // 2 + 1 - width :]}"
    return "".join(" " if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in text)


def number(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= value < 1e12 else f"{value:#,.{digits}g}"


def percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 or share == 0 else f"{100 * share:.1g}%"


def component_name(model: Model, component: int) -> str:
    return f"PC{component + 1} ({percent(model.ratio[component])})"


def feature_name(features: Features, column: int) -> str:
    if features.names is not None:
        return short(features.names[column])
    described = features.describe(column)
    return f"feature {described}" if described.isdigit() else short(described.strip("()"))


def literal(texts: Iterable[Text]) -> None:
    """Turn off mathtext and TeX, and add installed fonts for letters that the usual one lacks."""
    for text in texts:
        fonts = {_font_with(letter) for letter in text.get_text() if not letter.isascii()}
        families = [*rcParams["font.family"], *sorted(filter(None, fonts))]
        text.set(parse_math=False, usetex=False, fontfamily=families)


@cache
def _font_with(letter: str) -> str | None:
    if font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_char_index(ord(letter)):
        return None
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        # The last-resort font has a box for every letter.
        if font.style == "normal" and not font.name.startswith("Last Resort"):
            try:
                if FT2Font(font.fname).get_char_index(ord(letter)):
                    return font.name
            except (OSError, RuntimeError):  # Removed since matplotlib listed it, or not scalable.
                continue
    return None


def legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str], **options: Any) -> None:
    # matplotlib drops an entry whose name starts with an underscore, so the names go in afterwards.
    box = ax.legend(handles, ["entry"] * len(names), frameon=False, alignment="left", **options)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(name)
    literal([*box.get_texts(), box.get_title()])


def plain_log_ticks(axis: Axis) -> None:
    """1, 10, 100 and so on, which read more easily than powers and need no mathtext."""
    axis.set_major_formatter(lambda value, _: f"{value:,g}")
    axis.set_minor_formatter(NullFormatter())
