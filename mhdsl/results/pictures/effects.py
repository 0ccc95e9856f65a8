"""Predictions against a predictor, as a matplotlib figure."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from mhdsl.errors import Error
from mhdsl.results.naming import UnknownName, printable
from mhdsl.results.pictures.panel import CHAIN_COLOURS, INK
from mhdsl.results.tidy import OBSERVED, Part

MOST_SERIES = 24
DODGE = 0.5  # of the gap between two labels, shared among the series


def plot_against(part: Part, against: str | None, by: Sequence[str], interval: float) -> Figure:
    """A series for each value of the columns `by`, and for each category."""
    quantity, columns = part.quantity, part.places | part.data
    if not (quantity.axes and quantity.size):
        raise Error(f"`{quantity.name}` has no rows, so it cannot be plotted against anything")
    against = against or next(iter(part.places))
    for name in (against, *by):
        if name not in columns:
            raise UnknownName.among(name, columns, f"the table of `{quantity.name}`")
    keys = [name for name in dict.fromkeys([*by, *list(part.places)[1:]]) if name != against]
    series: dict[str, list[int]] = {}
    for row in np.flatnonzero(~np.isnan(part.estimates["median"])).tolist():
        title = ", ".join(f"{name} = {_label(columns[name][row])}" for name in keys)
        series.setdefault(title, []).append(row)
    if len(series) > MOST_SERIES:
        hint = "predict fewer rows, or plot the table from `to_pandas()` yourself"
        raise Error(f"the plot would have {len(series):,} series; the limit is {MOST_SERIES}", hint=hint)

    figure, axes = pyplot.subplots(figsize=(6.4, 4), layout="constrained")
    x, is_label = _positions(axes, columns[against])
    observed = part.predictors.get(OBSERVED)
    others = [values for name, values in part.predictors.items() if name not in (against, OBSERVED)]
    colours = (
        CHAIN_COLOURS
        if len(series) <= len(CHAIN_COLOURS)
        else pyplot.get_cmap("turbo")(np.linspace(0, 1, len(series)))
    )
    handles = []
    for number, (listed, colour) in enumerate(zip(series.values(), colours, strict=False)):
        rows = np.array(listed)[np.argsort(x[listed], kind="stable")]
        shift = DODGE * ((number + 0.5) / len(series) - 0.5) if is_label else 0
        is_curve = not is_label and len(rows) > 1 and _is_function_of(x[rows], [v[rows] for v in others])
        estimates = {name: values[rows] for name, values in part.estimates.items()}
        handles.append(_draw(axes, x[rows] + shift if is_label else x[rows], estimates, is_curve, colour))
        if observed is not None and not part.has_categories:
            axes.plot(x[rows], observed[rows], ".", color=colour if keys else INK, markersize=3)
    # Labels come from data, where a dollar sign is not mathematics.
    if keys:
        legend = figure.legend(handles, list(series), loc="outside right upper", frameon=False)
        for text in legend.get_texts():
            text.set(parse_math=False, usetex=False)
    what = f"probability of {quantity.name}" if part.has_categories else quantity.name
    axes.set_xlabel(printable(against), parse_math=False, usetex=False)
    axes.set_ylabel(printable(what), parse_math=False, usetex=False)
    if not np.isnan(part.estimates["lower"]).all():
        axes.set_title(f"Mean and {100 * interval:.10g}% interval", fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _label(value: Any) -> str:
    return printable(f"{value:g}" if isinstance(value, float) else str(value))


def _positions(axes: Axes, values: NDArray[Any]) -> tuple[NDArray[Any], bool]:
    """Numbers and dates stand for themselves. Text takes its place in the order in which it comes."""
    if values.dtype.kind not in "UO":
        return values, False
    places = dict(zip(dict.fromkeys(values.tolist()), itertools.count()))
    slant: dict[str, Any] = (
        {"rotation": 60, "ha": "right", "rotation_mode": "anchor"} if len(places) > 6 else {}
    )
    axes.set_xticks(range(len(places)), list(map(_label, places)), parse_math=False, usetex=False, **slant)
    return np.array([places[value] for value in values.tolist()]), True


def _is_function_of(x: NDArray[Any], others: Sequence[NDArray[Any]]) -> bool:
    """Whether a line through the rows means anything: each other predictor is fixed, or moves with x."""

    def is_steady(values: NDArray[Any]) -> bool:
        if values.dtype.kind in "UO":
            return bool(np.all(values == values[0]))
        return bool(np.all(values[1:] >= values[:-1]) or np.all(values[1:] <= values[:-1]))

    return bool(np.all(x[1:] > x[:-1])) and all(map(is_steady, others))


def _draw(
    axes: Axes, x: NDArray[Any], estimates: Mapping[str, NDArray[Any]], is_curve: bool, colour: Any
) -> Any:
    if is_curve:
        axes.fill_between(x, estimates["lower"], estimates["upper"], color=colour, alpha=0.2, linewidth=0)
    else:
        axes.vlines(x, estimates["lower"], estimates["upper"], color=colour, alpha=0.5)
    return axes.plot(x, estimates["mean"], "-" if is_curve else "o", color=colour, markersize=4)[0]
