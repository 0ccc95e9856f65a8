"""Panels that set the data beside its replicates."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from mhdsl.results import extras
from mhdsl.results.diagnostics import circular_mean, unwrapped
from mhdsl.results.pictures.density import Grid
from mhdsl.results.pictures.panel import INK, Mark, Panel, uprights
from mhdsl.results.posterior import Quantity
from mhdsl.results.survival import survival_curve
from mhdsl.sampling.target import Floats

OVERLAID = 40
FEWEST_FOR_STATISTICS = 40
MOST_NAMED_LABELS = 12
SURVIVAL_POINTS = 300
Statistic = Callable[..., Floats]  # (values, axis=)
STATISTICS: dict[str, Statistic] = {"mean": np.mean, "sd": np.std, "smallest": np.min, "largest": np.max}


def predictive_panels(quantity: Quantity, observed: Floats, replicates: Floats) -> list[Panel]:
    """The distribution of the data and of some replicates, then of statistics that might tell them apart."""
    name, present = quantity.name, ~np.isnan(np.ravel(observed))
    values = np.vstack([np.ravel(observed), replicates.reshape(-1, present.size)])[:, present]
    statistics, labels = STATISTICS, quantity.labels or ()
    if labels and not quantity.is_text:
        values, labels = quantity.labelled(values), ()
    elif labels:
        shares = enumerate(labels[: len(STATISTICS)], 1)
        statistics = {f"{label}: share": partial(_share, position) for position, label in shares}
    elif (period := quantity.period) and present.any():
        values = unwrapped(values, circular_mean(values[0], period, axis=0), period)
        statistics = {"circular mean": partial(circular_mean, period=period)}
        statistics["mean resultant length"] = partial(_resultant_length, period)
    data, copies = values[0], values[1:]
    if data.size < 2:
        return [_statistic(f"value of {name}", column) for column in values.T]
    shown = _overlaid(copies)
    grid = Grid.covering(np.concatenate([data, shown[:4].ravel()]))
    marks = [*(grid.mark(copy, opacity=0.25) for copy in shown), grid.mark(data, colour=INK, width=2)]
    names = list(map(str, labels)) if len(labels) <= MOST_NAMED_LABELS else []
    panels = [Panel("Data and replicates", marks, name, y_ticks=False, x_names=names)]
    if len(copies) >= FEWEST_FOR_STATISTICS:
        panels += [_statistic(f"{title} of {name}", f(values, axis=1)) for title, f in statistics.items()]
    return panels


def survival_panel(name: str, intervals: Floats, replicates: Floats) -> Panel:
    """The survival function that censored data implies, over those of uncensored replicates."""
    low, high = intervals.reshape(-1, 2).T
    present = low <= high
    copies = _overlaid(replicates.reshape(-1, present.size))[:, present]
    low, high = low[present], high[present]
    recorded = intervals[np.isfinite(intervals)]
    first, last = (recorded.min(), recorded.max()) if recorded.size else (0, 1)
    times = np.linspace(first, last, SURVIVAL_POINTS)
    marks = [
        Mark("line", times, 1 - np.searchsorted(copy, times, "right") / len(copy), opacity=0.25)
        for copy in np.sort(copies)
    ]
    corners, survival = survival_curve(low, high)
    # Nothing is known beyond the recorded values, so the line ends with them.
    shown = np.isfinite(corners)
    marks.append(Mark("line", corners[shown], survival[shown], INK, width=2))
    method = "Kaplan-Meier" if np.all((low == high) | (high == np.inf)) else "Turnbull"
    return Panel(f"{method} estimate and replicates", marks, name, "share that is larger")


def _overlaid(copies: Floats) -> Floats:
    return copies[extras.spread_draws(len(copies), OVERLAID)]


def _share(position: int, values: Floats, axis: int) -> Floats:
    return np.asarray(np.mean(values == position, axis))


def _resultant_length(period: float, angles: Floats, axis: int) -> Floats:
    return np.asarray(np.abs(np.exp(1j * math.tau * angles / period).mean(axis)))


def _statistic(title: str, values: Floats) -> Panel:
    """The data's value comes first, and then the replicates'."""
    observed, replicated = values[:1], values[1:]
    spread = Grid.covering(replicated).mark(replicated, filled=True, opacity=0.4)
    line = uprights(observed, np.zeros(1), spread.y.max(keepdims=True), colour=INK, width=2)
    above = np.mean(replicated > observed) + np.mean(replicated == observed) / 2
    return Panel(f"{above:.0%} of replicates are higher", [spread, line], title, y_ticks=False)
