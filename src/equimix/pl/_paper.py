"""Figures as journals ask for them: a column wide, with small type that stays text in PDF and SVG."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import matplotlib.pyplot as plt
from matplotlib import rcParams
from matplotlib.figure import Figure

_P = ParamSpec("_P")
_R = TypeVar("_R")

#: One, one and a half, and two columns, in inches: 89, 120 and 183 mm.
COLUMNS = (3.5, 4.72, 7.2)
# Panels can shrink to this part of their best width. What needs more than that outgrows the page.
_LEAST_SCALE = 0.65
_SCREEN_DPI, _PRINT_DPI = 130, 300
_SIZES = {
    "font.size": 8,
    **dict.fromkeys(("axes.titlesize", "figure.titlesize", "figure.labelsize"), 8),
    **dict.fromkeys(("axes.labelsize", "xtick.labelsize", "ytick.labelsize"), 7),
    **dict.fromkeys(("legend.fontsize", "legend.title_fontsize"), 7),
    **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 0.6),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size", "xtick.major.pad", "ytick.major.pad"), 2.5),
    "axes.titlepad": 4,
    "lines.linewidth": 1,
    "lines.markersize": 4,
}
_EDITABLE_TEXT = {"pdf.fonttype": 42, "ps.fonttype": 42, "svg.fonttype": "none"}


@contextmanager
def _settings(values: Mapping[Any, Any]) -> Iterator[None]:
    """Not ``rc_context``, which also undoes what a notebook's backend sets when the first figure starts it."""
    before = {name: rcParams[name] for name in values}
    rcParams.update(values)
    try:
        yield
    finally:
        rcParams.update(before)


def styled(plot: Callable[_P, _R]) -> Callable[_P, _R]:
    """Draw at print size, unless the user gave axes, which keep the style of their own figure."""

    @wraps(plot)
    def draw(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with _settings(_SIZES if kwargs.get("ax") is None else {}):
            return plot(*args, **kwargs)

    return draw


class PaperFigure(Figure):
    """Matplotlib reads some settings only when it draws or saves, so the figure brings them along."""

    def draw(self, renderer: Any) -> None:
        with _settings(_SIZES):
            super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        resolution = {"savefig.dpi": _PRINT_DPI} if rcParams["savefig.dpi"] == "figure" else {}
        with _settings(_SIZES | _EDITABLE_TEXT | resolution):
            super().savefig(*args, **kwargs)


def new_figure(width: float, height: float) -> Figure:
    """An empty figure of the narrowest column width that holds ``width`` inches."""
    width = next((column for column in COLUMNS if column >= width), max(COLUMNS[-1], _LEAST_SCALE * width))
    return plt.figure(figsize=(width, height), dpi=_SCREEN_DPI, layout="constrained", FigureClass=PaperFigure)
