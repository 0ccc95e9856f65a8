"""Panels as a matplotlib figure."""

from __future__ import annotations

from collections.abc import Sequence

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mhdsl.errors import Error
from mhdsl.results.inference import Inference
from mhdsl.results.naming import printable
from mhdsl.results.pictures.chains import element_panels, elements
from mhdsl.results.pictures.panel import Panel

MOST_ROWS = 12


def plot(fit: Inference, names: Sequence[str]) -> Figure:
    names = names or fit.summarised[:MOST_ROWS]
    each = max(1, MOST_ROWS // max(len(names), 1))
    rows = [element_panels(element) for name in names if fit.draws for element in elements(fit, name, each)]
    if not rows:
        raise Error("the fit has no draws to plot")
    size = (2.6 * len(rows[0]), 1.8 * len(rows))
    figure, grid = pyplot.subplots(len(rows), len(rows[0]), figsize=size, squeeze=False, layout="constrained")
    for number, (panels, row) in enumerate(zip(rows, grid, strict=True)):
        for panel, axes in zip(panels, row, strict=True):
            draw_panel(panel, axes)
            if number == 0:
                axes.set_title(panel.title, fontsize="medium")
    return figure


def draw_panel(panel: Panel, axes: Axes) -> None:
    for mark in panel.marks:
        if mark.kind == "area":
            axes.fill_between(mark.x, mark.y, color=mark.colour, alpha=mark.opacity, linewidth=0)
        else:
            style = "-" if mark.kind == "line" else "."
            axes.plot(mark.x, mark.y, style, color=mark.colour, alpha=mark.opacity, linewidth=mark.width)
    axes.set(xlim=panel.limits("x"), ylim=panel.limits("y"))
    # Labels come from data, where a dollar sign is not mathematics.
    axes.set_xlabel(printable(panel.x_label), parse_math=False, usetex=False)
    axes.set_ylabel(printable(panel.y_label), parse_math=False, usetex=False)
    axes.spines[["top", "right"]].set_visible(False)
    if not panel.y_ticks:
        axes.set_yticks([])
