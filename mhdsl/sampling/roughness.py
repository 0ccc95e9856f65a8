"""Looking for what a gradient cannot see near the mass: walls, and jumps in the density."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import evaluate
from mhdsl.sampling.ensemble import Ensemble
from mhdsl.sampling.frames import Frame
from mhdsl.sampling.target import Floats

SEGMENTS = 32
SEGMENTS_FOR_A_COORDINATE = 16
SMALLEST_JUMP = 0.5  # in the log density; HMC takes a smaller one in its stride
HALVINGS = 30
MOST_NUMBERS = 1 << 20  # in the segments that are tried at once


def is_rough(ensemble: Ensemble, positions: Floats, frame: Frame) -> bool:
    """Whether steps of a typical length from these positions meet a wall or a jump."""
    starts = np.resize(positions, (SEGMENTS, positions.shape[1]))
    ends = starts.copy()
    ends[:, ensemble.free] += frame.offsets(
        ensemble.generator.standard_normal((SEGMENTS, ensemble.free_count))
    )
    return bool(_are_broken(ensemble, starts, ends).any())


def rough_coordinates(ensemble: Ensemble, positions: Floats, frame: Frame) -> NDArray[np.intp]:
    """The free coordinates whose own steps do."""
    free, size = ensemble.order[: ensemble.free_count], positions.shape[1]
    coordinates = np.repeat(free, SEGMENTS_FOR_A_COORDINATE)
    lengths = np.repeat(np.sqrt(frame.variances), SEGMENTS_FOR_A_COORDINATE)
    lengths *= np.resize([2.5, -2.5, 6.0, -6.0], len(lengths))
    broken = []
    for rows in np.array_split(np.arange(len(lengths)), 1 + len(lengths) * size // MOST_NUMBERS):
        starts = positions[rows // 4 % len(positions)]
        ends = starts.copy()
        ends[np.arange(len(rows)), coordinates[rows]] += lengths[rows]
        broken.append(_are_broken(ensemble, starts, ends))
    return np.unique(coordinates[np.concatenate(broken)])


def _are_broken(ensemble: Ensemble, starts: Floats, ends: Floats) -> NDArray[np.bool_]:
    """Bisect towards the part of each segment's rise that its slopes do not explain.

    For a smooth density that part shrinks eightfold with each halving. For a jump it stays.
    """
    steps, rows = ends - starts, np.arange(len(starts))

    def at(places: Floats) -> Floats:
        points = starts[rows] + places[:, None] * steps[rows]
        heights, gradients = evaluate.gradients(ensemble.target, ensemble.settings, points)
        return np.array([places, heights, np.einsum("ij,ij->i", gradients, steps[rows])])

    def unexplained(low: Floats, high: Floats) -> Floats:
        error: Floats = high[1] - low[1] - (high[0] - low[0]) * (low[2] + high[2]) / 2
        return np.abs(error)

    low, high = at(np.zeros(len(rows))), at(np.ones(len(rows)))
    broken: NDArray[np.bool_] = ~np.isfinite(high[1]) & ensemble.target.has_walls
    lowest = low[1] - 20 - starts.shape[1]  # further down there is no mass, and rounding looks like jumps
    for _ in range(HALVINGS):
        is_open = (unexplained(low, high) > SMALLEST_JUMP) & np.isfinite(high[1])
        is_open &= np.fmax(low[1], high[1]) > lowest[rows]
        if not is_open.any():
            return broken
        rows, low, high = rows[is_open], low[:, is_open], high[:, is_open]
        middle = at((low[0] + high[0]) / 2)
        is_early = unexplained(low, middle) > unexplained(middle, high)
        low, high = np.where(is_early, low, middle), np.where(is_early, middle, high)
    broken[rows] = True
    return broken
