"""Whether a density drops to nothing from a height, as opposed to fading away or overflowing."""

from __future__ import annotations

import numpy as np

from mhdsl.sampling.evaluate import density
from mhdsl.sampling.target import Target

MOST_PROBES, MOST_EDGES, BISECTIONS = 48, 4, 40
PROBING_NANOSECONDS = 2e7
FADED = 1e4  # in the log density, over the last thousandth of the way to an edge


def has_walls(target: Target) -> bool:
    """Follow lines from where the density is finite to where it is not, and look at the edge."""
    generator, continuous = np.random.default_rng(0), np.arange(target.size) < target.dimension
    count = int(np.clip(PROBING_NANOSECONDS / target.cost, 6, MOST_PROBES))
    points = np.resize(target.starts, (count, target.size))
    widths = np.resize([0.0, 2.0, 10.0], count)[:, None]
    points = np.where(continuous & (widths > 0), widths * generator.uniform(-1, 1, points.shape), points)

    def height(position: np.ndarray) -> float:
        return density(target, target.settings, position)

    heights = np.array([height(point) for point in points])
    finite = np.isfinite(heights)
    if finite.all() or not finite.any():
        return not finite.any() and not target.integers
    inside = points[np.where(finite, heights, -np.inf).argmax()]
    for outside in points[~finite][:MOST_EDGES]:
        step, low, high = np.where(continuous, outside - inside, 0.0), 0.0, 1.0
        if np.isfinite(height(inside + step)):
            continue
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            low, high = (middle, high) if np.isfinite(height(inside + middle * step)) else (low, middle)
        edge = height(inside + low * step)
        if height(inside + 0.999 * low * step) - edge < FADED and edge > -1e100:
            return True
    return False
