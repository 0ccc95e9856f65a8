"""Draws from a density on an interval that has no simulator and no distribution function."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
CELLS, REFINEMENTS, CORRECTIONS = 96, 5, 12
ROWS_AT_ONCE = 4096
REACH = 30.0  # the first mesh ends exp(REACH) from 0, or exp(-REACH) from a finite end


def from_density(
    log_density: Callable[[Floats, NDArray[np.intp]], Floats],
    low: Floats,
    high: Floats,
    discrete: bool,
    generator: np.random.Generator,
) -> Floats:
    """One value for each row. `log_density(x, rows)` takes x of shape (points, rows), and needs no constant.

    A mesh is drawn towards the mass, and its histogram then proposes for a few Metropolis-Hastings steps.
    """
    low, high = (np.ceil(low), np.floor(high) + 1) if discrete else (low, high)
    values = np.empty(len(low))
    with np.errstate(all="ignore"):
        for start in range(0, len(low), ROWS_AT_ONCE):
            rows = np.arange(start, min(start + ROWS_AT_ONCE, len(low)))

            def place(t: Floats, rows: NDArray[np.intp] = rows) -> tuple[Floats, Floats]:
                x, log_slope = _stretched(t, low[rows], high[rows])
                x = np.minimum(np.floor(x), high[rows] - 1) if discrete else x
                logs = log_density(x, rows) + log_slope
                return x, np.where(np.isfinite(logs), logs, -np.inf)

            values[rows] = _sample(place, len(rows), generator)
    return values


def _stretched(t: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The point of the interval that a real t stands for, and log dx/dt up to a constant."""
    below, above = np.isfinite(low), np.isfinite(high)
    cases, both_ways = [below & above, below, above], np.logaddexp(t, -t)
    points = [low + (high - low) / (1 + np.exp(-t)), low + np.exp(t), high - np.exp(t)]
    slopes = [-2 * np.logaddexp(t / 2, -t / 2), t, t]
    return np.select(cases, points, np.sinh(t)), np.select(cases, slopes, both_ways)


def _quantiles(nodes: Floats, weights: Floats, levels: Floats) -> tuple[Floats, Floats]:
    """Quantiles of each column's histogram, and its density at them."""
    columns = np.arange(nodes.shape[1])
    shares = np.nan_to_num(weights / weights.sum(0), nan=1 / CELLS)
    totals = np.cumsum(shares, axis=0)
    found = np.searchsorted((totals + 2 * columns).T.ravel(), levels + 2 * columns) - CELLS * columns
    cell = np.clip(found, 0, CELLS - 1), columns
    density = shares[cell] / np.diff(nodes, axis=0)[cell]
    return nodes[1:][cell] - np.nan_to_num((totals[cell] - levels) / density), density


def _sample(
    place: Callable[[Floats], tuple[Floats, Floats]], count: int, generator: np.random.Generator
) -> Floats:
    even = np.linspace(0, 1, CELLS + 1)[:, None]
    nodes = np.repeat(REACH * (2 * even - 1), count, axis=1)
    for remaining in reversed(range(REFINEMENTS)):
        logs = place(nodes)[1]
        heights = np.exp(logs - logs.max(0))
        masses = (heights[1:] + heights[:-1]) * np.diff(nodes, axis=0)
        if remaining:  # the cube root leaves the tails their share of the nodes
            nodes[1:-1] = _quantiles(nodes, np.cbrt(masses), even[1:-1])[0]
    proposals, density = _quantiles(nodes, masses, generator.random((CORRECTIONS, count)))
    points, logs = place(proposals)
    value, log_weight = np.full(count, np.nan), np.full(count, -np.inf)
    for point, proposed in zip(points, logs - np.log(density), strict=True):
        accepted = proposed - log_weight > -generator.standard_exponential(count)
        value, log_weight = np.where(accepted, point, value), np.where(accepted, proposed, log_weight)
    return value
