"""The survival function of censored observations, with no model assumed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling.target import Floats

TOLERANCE = 1e-8
MOST_STEPS = 1000


class Counts(NamedTuple):
    """How many values lie in each run of cells, first..stop - 1."""

    first: NDArray[np.intp]
    stop: NDArray[np.intp]
    number: NDArray[np.intp]

    def probabilities(self, survival: Floats) -> Floats:
        """`survival` is taken before each cell, and after the last."""
        return survival[self.first] - survival[self.stop]


def survival_curve(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The corners (t, P(T > t)) of Turnbull's estimate, for values in (low, high]. Exact ends agree.

    With right censoring alone it is Kaplan and Meier's. The data cannot place a drop within an interval,
    so there the line slopes. The first and last t may be infinite.
    """
    low = np.where(low == high, np.nextafter(high, -np.inf), low)
    # All the probability lies in cells that run from a lower end to an upper one, with no end in between.
    lows, highs = np.unique(low), np.unique(high)
    starts, first = np.unique(lows[np.searchsorted(lows, highs) - 1], return_index=True)
    ends = highs[first]
    runs = np.array([np.searchsorted(starts, low), np.searchsorted(ends, high, "right")])
    runs, count = np.unique(runs, axis=1, return_counts=True)
    counts, survival = Counts(runs[0], runs[1], count), np.linspace(1, 0, len(ends) + 1)
    for _ in range(MOST_STEPS):  # Wellner and Zhan's (1997) hybrid, since either step alone is slow
        previous, survival = survival, _em_step(counts, survival)
        if np.abs(survival - previous).max() < TOLERANCE:
            break
        survival = _isotonic_step(counts, survival)
    return np.column_stack([starts, ends]).ravel(), np.repeat(survival, 2)[1:-1]


def _em_step(counts: Counts, survival: Floats) -> Floats:
    """Share each count among its cells, and take the product-limit estimate.

    A count that reaches the last cell only leaves the risk set, so one step is exact under right censoring.
    """
    first, stop, count = counts
    size = len(survival) - 1
    leaving = np.bincount(first, np.where(stop == size, count, 0), size)
    weights = np.where(stop == size, 0, count / counts.probabilities(survival))
    covering = np.cumsum(np.bincount(first, weights, size + 1) - np.bincount(stop, weights, size + 1))
    events = covering[:-1] * -np.diff(survival)
    at_risk = np.cumsum((events + leaving)[::-1])[::-1] - leaving
    return np.concatenate([[1], np.cumprod(1 - events[:-1] / at_risk[:-1]), [0]])


def _isotonic_step(counts: Counts, survival: Floats) -> Floats:
    """Newton's step with a diagonal Hessian, made monotone, and shortened until the likelihood rises."""
    from scipy.optimize import isotonic_regression

    first, stop, count = counts
    size, current = len(survival), counts.probabilities(survival)
    slope = (np.bincount(first, count / current, size) - np.bincount(stop, count / current, size))[1:-1]
    curvature = np.bincount(np.r_[first, stop], np.tile(count / current**2, 2), size)[1:-1]
    target = isotonic_regression(survival[1:-1] + slope / curvature, weights=curvature, increasing=False).x
    step: Floats = np.pad(np.clip(target, 0, 1) - survival[1:-1], 1)
    while np.abs(step).max() > TOLERANCE:
        proposed = counts.probabilities(survival + step)
        if proposed.min() > 0 and count @ np.log(proposed / current) > 0:
            return survival + step
        step /= 2
    return survival
