"""A function of one input, with its band."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mhdsl.results.pictures.panel import INK, Mark, Panel, uprights
from mhdsl.sampling.target import Floats

SHOWN_DRAWS, MOST_TICKS = 5, 300
TICK_HEIGHT = 0.03  # as a share of the band's


class Curve(NamedTuple):
    function: str
    title: str
    input: str  # as the model writes it
    grid: Floats
    draws: Floats  # a row for each
    fitted: Floats  # the distinct inputs at which the model reads it


def band(curve: Curve, interval: float) -> Panel:
    """The median and the central interval at each input, a few draws, and a tick at each fitted input."""
    grid, draws = curve.grid, curve.draws[np.isfinite(curve.draws).all(1)]
    if not len(draws):
        return Panel(curve.title, [], curve.input)
    low, median, high = np.quantile(draws, [(1 - interval) / 2, 0.5, (1 + interval) / 2], axis=0)
    ticks = curve.fitted[:: -(-len(curve.fitted) // MOST_TICKS)]
    foot, height = np.full(len(ticks), low.min()), TICK_HEIGHT * (high.max() - low.min())
    marks = [
        Mark("band", np.r_[grid, grid[::-1]], np.r_[low, high[::-1]], opacity=0.25),
        *(Mark("line", grid, draw, opacity=0.3) for draw in draws[:: -(-len(draws) // SHOWN_DRAWS)]),
        Mark("line", grid, median, width=2),
        uprights(ticks, foot - 2 * height, foot - height, colour=INK, opacity=0.5),
    ]
    return Panel(curve.title, marks, curve.input)
