"""A few long rows, such as the sum of a whole field, would fill the factor in. Each is cut into short links.

A row r₁ + ... + rₘ becomes the rows rₖ + sₖ - sₖ₋₁, each of weight m, where s₀ = sₘ = 0. The integral over
the new columns s gives the row back, times (2π)^((m - 1) / 2) / m^(m / 2).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mhdsl.ir.sparse.fronts import Entries, order_of_columns

LONG, LINK = 32, 4  # entries
MOST_IN_LONG_ROWS = 4  # entries for each column; with more, the matrix is dense anyway


def with_links(entries: Entries, source_of: Callable[[int], int], most_cost: float) -> tuple[Entries, float]:
    """The entries, and what to add to the log of their integral. `source_of` places a value."""
    lengths = np.bincount(entries.rows)
    is_long = lengths[entries.rows] > LONG
    if not 0 < is_long.sum() <= MOST_IN_LONG_ROWS * entries.size:
        return entries, 0.0
    short = entries._replace(rows=entries.rows[~is_long], columns=entries.columns[~is_long])
    defines = np.where(np.isin(np.arange(len(entries.defines)), entries.rows[is_long]), -1, entries.defines)
    order = order_of_columns(short._replace(defines=defines), most_cost)
    if order is None:
        return entries, 0.0
    rows, ranks, weights = entries.rows.copy(), np.argsort(order), entries.weights.tolist()
    added, size, correction = [], entries.size - 1, 0.0
    for row in np.flatnonzero(lengths > LONG):
        # Columns that are eliminated together share a link, so a front gains few columns.
        own = np.flatnonzero(entries.rows == row)
        own, count = own[np.argsort(ranks[entries.columns[own]])], -(-len(own) // LINK)
        rows[own] = len(weights) + np.arange(len(own)) // LINK
        joints = np.arange(count - 1)
        for side, source in enumerate(map(source_of, (1, -1))):
            added.append(np.broadcast_arrays(len(weights) + joints + side, size + joints, source))
        weights += [count] * count
        size += count - 1
        correction += (count * math.log(count) - (count - 1) * math.log(2 * math.pi)) / 2
    columns = np.where(entries.columns == entries.size - 1, size, entries.columns)
    rows, columns, sources = np.hstack([[rows, columns, entries.sources], *added])
    defines = np.r_[defines, np.full(len(weights) - len(defines), -1)]
    return Entries(rows, columns, sources, size + 1, np.array(weights), defines), correction
