"""Panels that set the data beside its replicates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.results import extras
from mhdsl.results.pictures.density import Grid
from mhdsl.results.pictures.panel import INK, Panel, uprights

OVERLAID = 40
FEWEST_FOR_STATISTICS = 40
STATISTICS: dict[str, Callable[..., Any]] = {
    "mean": np.mean,
    "sd": np.std,
    "smallest": np.min,
    "largest": np.max,
}


def predictive_panels(name: str, observed: NDArray[Any], replicates: NDArray[Any]) -> list[Panel]:
    """The distribution of the data and of some replicates, then of statistics that might tell them apart."""
    present = ~np.isnan(np.ravel(observed))
    data, copies = np.ravel(observed)[present], replicates.reshape(-1, present.size)[:, present]
    if data.size < 2:
        return [_statistic(name, "value", float(value), copies[:, 0]) for value in data]
    shown = copies[extras.spread_draws(len(copies), min(len(copies), OVERLAID))]
    grid = Grid.covering(np.concatenate([data, shown[:4].ravel()]))
    marks = [*(grid.mark(copy, opacity=0.25) for copy in shown), grid.mark(data, colour=INK, width=2)]
    panels = [Panel("Data and replicates", marks, name, y_ticks=False)]
    if len(copies) >= FEWEST_FOR_STATISTICS:
        for title, statistic in STATISTICS.items():
            panels.append(_statistic(name, title, float(statistic(data)), statistic(copies, axis=1)))
    return panels


def _statistic(name: str, title: str, observed: float, replicated: NDArray[Any]) -> Panel:
    spread = Grid.covering(replicated).mark(replicated, filled=True, opacity=0.4)
    line = uprights(np.array([observed]), np.zeros(1), spread.y.max(keepdims=True), colour=INK, width=2)
    above = np.mean(replicated > observed) + np.mean(replicated == observed) / 2
    return Panel(f"{above:.0%} of replicates are higher", [spread, line], f"{title} of {name}", y_ticks=False)
