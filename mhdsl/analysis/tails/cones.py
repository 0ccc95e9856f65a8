"""Questions about all directions at once, answered by linear programming."""

from __future__ import annotations

from typing import Any

import numpy as np

from mhdsl.analysis.tails.verdict import Unsettled
from mhdsl.sampling.target import Floats

MARGIN, EDGE = 1e-6, 1e-11  # beyond the solver's tolerance, and within rounding
ROUNDING = 1e-14  # of a singular value
MOST_SECONDS = 20
CLEARLY_INSIDE = 1 + 100 * MARGIN
MOST_STEPS, STEP_SHARE = 20, 0.9  # of the way to the nearest bound


def stacked(blocks: list[Floats], dimension: int) -> Floats:
    """The distinct rows that are not 0."""
    rows = np.concatenate([np.zeros((0, dimension)), *blocks])
    return np.unique(rows[rows.any(axis=1)] + 0.0, axis=0)


def edges(pieces: list[Floats]) -> list[Floats]:
    """From the first option of each row to its others."""
    return [(options[:, 1:] - options[:, :1]).reshape(-1, options.shape[2]) for options in pieces]


def _balanced(rows: Floats) -> Floats:
    """The same cones, with the coordinates and the rows on one scale."""
    for axis in (1, 0, 1):
        sizes = np.abs(rows).max(axis=axis, keepdims=True, initial=0)
        rows = rows / np.where(sizes > 0, sizes, 1)
    return rows


def _singular_values(rows: Floats) -> Floats:
    """Relative to the largest."""
    values = np.linalg.svd(_balanced(rows), compute_uv=False)
    return np.asarray(values / (values.max(initial=0) or 1))


def _require_gap(values: Floats) -> None:
    """Columns that are collinear leave a gap above rounding. Powers of a year, which are not, leave none."""
    if ((values > ROUNDING) & (values < MARGIN)).any():
        raise Unsettled("Some coordinates are too nearly collinear for the directions to be checked.")


def spans(rows: Floats) -> bool:
    if len(rows) < rows.shape[1]:
        return False
    values = _singular_values(rows)
    if values.min() > ROUNDING:
        return True
    _require_gap(values)
    return False


def encloses(walls: Floats) -> bool:
    """Whether every direction meets a wall."""
    if len(walls) <= walls.shape[1] or not spans(walls):
        return False
    is_symmetric = np.array_equal(walls, -walls[::-1])  # they are sorted
    return is_symmetric or reach(np.zeros(walls.shape[1]), [], _balanced(walls)) > 1 + MARGIN


def _solved(objective: Floats, matrix: Any, right: Floats, low: Floats, high: Floats) -> float | None:
    """The least value of the objective over the solutions, or None if there are none."""
    from scipy.optimize import linprog

    bounds, options = np.column_stack((low, high)), {"time_limit": MOST_SECONDS}
    result = linprog(objective, A_eq=matrix, b_eq=right, bounds=bounds, options=options)
    if result.status not in (0, 2):
        raise Unsettled("The linear program over directions was not solved.")
    return float(result.fun) if result.status == 0 else None


def leaves_opening(walls: Floats) -> bool:
    """Whether some direction leads away from every wall. By Gordan's theorem, no mean of them is then 0."""
    count, dimension = walls.shape
    matrix, right = np.vstack((_balanced(walls).T, np.ones(count))), np.eye(dimension + 1)[-1]
    return _solved(np.zeros(count), matrix, right, np.zeros(count), np.full(count, np.inf)) is None


def reach(linear: Floats, pieces: list[Floats], walls: Floats) -> float:
    """Over 1 if the origin is inside the set of distant gradients, 1 on its edge, and under 1 outside.

    That set is linear + Σ (a mean of each row's pieces) - (any positive sum of walls). From a point c within
    it, the result is a τ for which (1 - τ) c is in it too: the largest, or one clearly over 1. "Inside" is
    relative to its span.
    """
    _require_gap(_singular_values(stacked([walls, *edges(pieces)], len(linear))))
    units = np.abs(linear) + sum(np.abs(options).max(axis=1).sum(axis=0) for options in pieces)
    units[units == 0] = 1.0
    linear, pieces, walls = linear / units, [options / units for options in pieces], walls / units
    walls = walls / np.abs(walls).max(axis=1, keepdims=True, initial=0)
    middle, lows, highs = linear.copy(), [], []
    for options in pieces:
        count, width, _ = options.shape
        middle += options.mean(axis=1).sum(axis=0)
        # Shares move from the first option to the others, and none may fall below 0.
        lows.append(np.full(count * (width - 1), -1 / width))
        highs.append(np.full(count * (width - 1), 1 - 1 / width))
    size = 1 / max(np.abs(walls).sum(axis=0).max(), 1)
    middle -= size * walls.sum(axis=0)
    matrix = np.vstack([*edges(pieces), -size * walls, middle]).T
    scales = np.abs(matrix).max(axis=1, keepdims=True)
    matrix /= np.where(scales > 0, scales, 1)
    low = np.concatenate([*lows, np.full(len(walls), -1.0)])
    high = np.concatenate([*highs, np.full(len(walls), np.inf)])
    # With two options, the bounds see to the first's share.
    if all(options.shape[1] <= 2 for options in pieces) and _walks_past_origin(matrix, low, high):
        return CLEARLY_INSIDE
    return _largest_reach(matrix, low, high, pieces)


def _walks_past_origin(matrix: Floats, low: Floats, high: Floats) -> bool:
    """By affine scaling: each step is the shortest, in units of the room that each variable has left.

    A few steps settle the usual case, in less time than it takes to import a solver.
    """
    columns, middle = matrix[:, :-1], matrix[:, -1]
    point, reached = np.zeros(len(low)), 0.0
    for _ in range(MOST_STEPS):
        room = np.minimum(point - low, high - point)
        direction = room * np.linalg.lstsq(columns * room, -middle)[0]
        speeds = np.maximum(direction / (high - point), direction / (low - point))
        remaining = CLEARLY_INSIDE - reached
        step = remaining / max(1.0, remaining * speeds.max(initial=0) / STEP_SHARE)
        point, reached = point + step * direction, reached + step
        if step == remaining:
            return bool(np.abs(columns @ point + reached * middle).max() < EDGE)
    return False


def _largest_reach(matrix: Floats, low: Floats, high: Floats, pieces: list[Floats]) -> float:
    from scipy import sparse

    sums, firsts = [], [np.zeros(0)]
    for count, width, _ in (options.shape for options in pieces):
        limited = count if width > 2 else 0
        sums.append(sparse.kron(sparse.eye(count), np.ones((1, width - 1))).tocsr()[:limited])
        firsts.append(np.full(limited, 1 / width))
    given, others = np.concatenate(firsts), matrix.shape[1] - sum(part.shape[1] for part in sums)
    shares = sparse.block_diag([*sums, sparse.csr_matrix((0, others))])
    whole = sparse.block_array([[matrix, None], [shares, -sparse.eye(len(given))]])
    low = np.concatenate([low, [0.0], np.full(len(given), -np.inf)])
    high = np.concatenate([high, [2.0], given])
    objective = -1.0 * (np.arange(len(low)) == matrix.shape[1] - 1)
    return -(_solved(objective, whole, np.zeros(whole.shape[0]), low, high) or 0.0)
