"""Finding the priors that mix a narrow part with a wide one, by simulating each part."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
from sympy import Symbol

from mhdsl.codegen.starts import Starts, components
from mhdsl.model.checked import SampleSite
from mhdsl.sampling.target import Floats, Spikes
from mhdsl.simulation.ancestral import can_simulate

# Between the widest part and a spike. Single moves are slow for many coordinates, and fight recentring.
CONTRAST, CONTRAST_IF_COSTLY, FEW = 5.0, 20.0, 100
OVERLAP = 3.0  # widths; parts that are further apart make separate modes, for the search to find
MOST_STATES = 8
SDS_PER_MEDIAN_DEVIATION = 1.48  # of a normal

Values = dict[Symbol, Floats]


@np.errstate(all="ignore")
def find_spikes(
    maker: Starts,
    starts: Floats,
    constrain: Callable[[Floats], Values],
    from_printed: Callable[[Floats], Floats],
) -> Spikes | None:
    """The narrowest part of each coordinate's prior, if it lies within a much wider one."""
    found, count = [], len(starts)
    parameters = functools.cache(lambda: constrain(starts))
    printed = functools.cache(lambda: maker.coordinates.positions(parameters(), count))
    for block, columns in maker.coordinates.slices.items():
        if block.integer or block.site.distribution.shape:
            continue
        coordinates, parts = np.arange(columns.start, columns.stop), []
        is_recentred = block.site in maker.recentred
        for alone, given in _parts(maker, block.site, count, len(coordinates)):
            positions = printed().copy()
            drawn = maker.simulated_positions(parameters() | given, {block.site: alone}, count)
            positions[:, columns] = drawn[:, columns]
            parts.append((from_printed(positions) if is_recentred else positions)[:, columns])
        if len(parts) > 1:
            contrast = CONTRAST_IF_COSTLY if is_recentred or len(coordinates) > FEW else CONTRAST
            found.append(_narrowest(np.array(parts), coordinates, contrast))
    spiked, *rest = np.hstack([np.empty((4, 0)), *found])
    return Spikes(spiked.astype(np.intp), *rest) if len(spiked) else None


def _parts(maker: Starts, site: SampleSite, count: int, size: int) -> Iterator[tuple[SampleSite, Values]]:
    """Each component of a mixture, or the prior under each value of a discrete unknown that is summed out."""
    yield from ((alone, {}) for alone in components(site))
    joint, evaluator = maker.coordinates.joint, maker.model.evaluator
    for summed in joint.summed:
        symbol = summed.sites[0].variable.symbol
        is_read = symbol in joint.ancestors([site.distribution.dependencies])
        # Coordinates that share an indicator can change state only together, by a jump between modes.
        is_shared = math.prod(evaluator.shape(symbol)) < size
        if is_read and not is_shared and can_simulate(site) and evaluator.is_fixed(summed.low):
            low, states = evaluator.integer(summed.low), evaluator.integer(summed.states)
            for value in range(low, low + min(states, MOST_STATES)):
                yield site, {symbol: np.full((count, *evaluator.shape(symbol)), float(value))}


def _narrowest(parts: Floats, coordinates: Floats, contrast: float) -> Floats:
    """The fields of `Spikes`, from simulated values that are given as (parts, draws, coordinates)."""
    centers = np.median(parts, axis=1)
    widths = SDS_PER_MEDIAN_DEVIATION * np.median(np.abs(parts - centers[:, None]), axis=1)
    narrowest = widths.argmin(0), np.arange(len(coordinates))
    center, width = centers[narrowest], widths[narrowest]
    widest, furthest = widths.max(0), np.abs(centers - center).max(0)
    is_spike = (width > 0) & (widest > contrast * width) & (furthest < OVERLAP * widest)
    return np.array([coordinates, center, width, furthest + widest])[:, is_spike]
