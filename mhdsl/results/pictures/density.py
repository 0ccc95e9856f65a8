"""Density curves and frequency bars on a common grid."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mhdsl.results.pictures.panel import Mark, drawable, resolvable
from mhdsl.sampling.target import Floats

BINS = 80
MOST_BARS = 60
FENCE = 6  # interquartile ranges beyond the quartiles; heavy tails are cut there


@dataclass(frozen=True)
class Grid:
    edges: Floats
    bars: bool

    @classmethod
    def covering(cls, values: NDArray[Any]) -> Grid:
        values = drawable(values)
        if not values.size:
            return cls(np.array([-0.5, 0.5]), bars=True)
        low, lower, upper, high = np.quantile(values, [0, 0.25, 0.75, 1])
        whole = bool((values == np.round(values)).all()) and max(-low, high) < 1e12
        if resolvable(lower, upper) and not (whole and high - low < MOST_BARS):
            low, high = max(low, lower - FENCE * (upper - lower)), min(high, upper + FENCE * (upper - lower))
        if whole and high - low < MOST_BARS:
            return cls(np.arange(np.floor(low), np.ceil(high) + 2) - 0.5, bars=True)
        if not resolvable(low, high):
            return cls(low + np.array([-0.5, 0.5]) * max(abs(low), 1), bars=True)
        if whole:  # each bin holds equally many whole numbers
            step = np.ceil((high - low + 1) / BINS)
            return cls(np.arange(np.floor(low), high + step + 1, step) - 0.5, bars=False)
        return cls(np.linspace(low, high, BINS + 1), bars=False)

    def mark(self, values: NDArray[Any], filled: bool = False, **style: Any) -> Mark:
        values = drawable(values)
        width = self.edges[1] - self.edges[0]
        counts = np.histogram(values, len(self.edges) - 1, (self.edges[0], self.edges[-1]))[0]
        heights = counts / (max(values.size, 1) * width)
        if self.bars:
            x, y = np.repeat(self.edges, 2)[1:-1], np.repeat(heights, 2)
        else:
            x, y = self.edges[:-1] + width / 2, _smoothed(heights, counts)
        return Mark("area" if filled else "line", x, y, **style)


def _smoothed(heights: Floats, counts: NDArray[np.intp]) -> Floats:
    """A Gaussian kernel by Silverman's rule, reflected at the ends so that a bound is not blurred."""
    total = max(int(counts.sum()), 1)
    lower, upper = np.searchsorted(counts.cumsum(), [total / 4, total * 3 / 4])
    # The cap keeps separate modes apart.
    bandwidth = np.clip(0.9 * (upper - lower) / 1.34 * total**-0.2, 0.5, len(heights) * 0.15 * total**-0.25)
    reach = int(3 * bandwidth) + 1
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / bandwidth) ** 2)
    return np.asarray(np.convolve(np.pad(heights, reach, "symmetric"), kernel / kernel.sum(), "valid"), float)
