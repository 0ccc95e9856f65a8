"""Searches of the draws for why a run went wrong."""

from __future__ import annotations

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from mhdsl.results.diagnostics import as_columns
from mhdsl.results.examination import Examination
from mhdsl.results.naming import element_name
from mhdsl.results.posterior import Quantity
from mhdsl.sampling.target import Floats

RIDGE_CORRELATION = 0.995
RUNAWAY_SPREAD, RUNAWAY_RATIO = 1e6, 1e18
# Of the distance between the two values. A mode is known far more exactly than a chain's median.
SWAP_TOLERANCE, MODE_SWAP_TOLERANCE = 0.2, 0.02
MOST_SWAP_CANDIDATES = 200
MOST_MODES = 8
FEW_DRAWS = 10  # a count so small says little of a density


def divergence_cluster(examined: Examination, diverging: NDArray[np.bool_]) -> tuple[str, float] | None:
    """The element in whose tail the divergences lie, and its percentile there."""
    found, strongest = None, 0.0
    for quantity in examined.parameters:
        columns = as_columns(examined.draws(quantity.name))
        if quantity.integer or not columns.size:
            continue
        centre = np.median(columns[diverging], axis=0)
        percentile = ((columns < centre).mean((0, 1)) + (columns <= centre).mean((0, 1))) / 2
        index = int(np.abs(percentile - 0.5).argmax())
        # The median of n uniform percentiles has sd 1 / (2 √(n + 2)); the most extreme
        # of k such medians is about √(2 log k) sds out by chance.
        shift = abs(percentile[index] - 0.5)
        strength = shift * 2 * math.sqrt(diverging.sum() + 2) - math.sqrt(2 * math.log(len(centre))) - 2
        if shift > 0.25 and strength > strongest:
            found, strongest = (element_name(quantity, index), float(percentile[index])), strength
    return found


def ridge_partner(examined: Examination, quantity: Quantity, index: int) -> str | None:
    """Another element that moves in step with this one within the chains."""
    own = as_columns(examined.draws(quantity.name))[..., index]
    own = own - own.mean(1, keepdims=True)
    for other in examined.parameters:
        columns = as_columns(examined.draws(other.name))
        columns = columns - columns.mean(1, keepdims=True)
        norms = np.sqrt(np.einsum("cdk,cdk->k", columns, columns) * np.sum(own**2))
        correlation = np.nan_to_num(np.abs(np.einsum("cd,cdk->k", own, columns)) / norms, posinf=0)
        if other is quantity:
            correlation[index] = 0
        if correlation.max(initial=0) > RIDGE_CORRELATION:
            return element_name(other, int(correlation.argmax()))
    return None


def runs_away(examined: Examination, quantity: Quantity, index: int) -> bool:
    """Whether an element that does not settle also ranges over a vast distance, or sinks towards zero."""
    estimates = examined.estimates(quantity.name)
    low, high = sorted([abs(estimates.q5[index]), abs(estimates.q95[index])])
    return bool(estimates.q95[index] - estimates.q5[index] > RUNAWAY_SPREAD or high > low * RUNAWAY_RATIO > 0)


def is_mirrored(examined: Examination, quantity: Quantity, index: int) -> bool:
    """Whether the chains agree on an element's size, and each keeps to one sign."""
    own = as_columns(examined.draws(quantity.name))[..., index]
    means, spread = own.mean(1), own.std(1).mean()
    return bool(np.ptp(np.abs(means)) < 2 * spread < min(means.max(), -means.min()))


def _has_dip(draws: Floats, first: Floats, second: Floats) -> NDArray[np.bool_]:
    """Whether each column's draws thin out between two values, which otherwise differ only by chance."""
    quarters = np.round(4 * (draws - first) / (second - first))
    counts = np.array([np.count_nonzero(quarters == k, axis=(0, 1)) for k in range(5)])
    return np.asarray(2 * (counts[1:4].min(0) + FEW_DRAWS) < np.minimum(counts[0], counts[4]))


def swapped_coordinates(examined: Examination, chains_disagree: bool) -> tuple[int, int] | None:
    """Two coordinates that trade values between modes, or between chains that disagree."""
    run = examined.run
    if not examined.posterior.has_mixture():
        return None
    candidates = np.arange(run.positions.shape[2]) if run.mixed is None else run.mixed
    groups = [] if run.modes is None else [(run.modes, MODE_SWAP_TOLERANCE)]
    if chains_disagree:
        groups.append((np.median(run.positions, axis=1), SWAP_TOLERANCE))
    for centres, tolerance in groups:
        for first, second in itertools.combinations(centres[:MOST_MODES], 2):
            moved = candidates[np.argsort(-np.abs(first - second)[candidates])[:MOST_SWAP_CANDIDATES]]
            moved = moved[_has_dip(run.positions[..., moved], first[moved], second[moved])]
            if not len(moved):
                continue
            before, after = first[moved], second[moved]
            # takes[i, j]: coordinate i moves to where j was. With three components j need not return.
            takes = np.abs(after[:, None] - before) < tolerance * np.abs(before[:, None] - before)
            takes &= np.abs(after - before) > SWAP_TOLERANCE * abs(after[0] - before[0])
            if takes[0].any() and takes[:, 0].any():
                low, high = sorted([int(moved[0]), int(moved[takes[0].argmax()])])
                return low, high
    return None
