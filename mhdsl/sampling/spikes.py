"""Whether a prior's spikes are too narrow for a gradient kernel, and what should move with their coordinates.

Both come from the curvature across each spike, which is that of the data and the slab alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import evaluate
from mhdsl.sampling.frames import Frame
from mhdsl.sampling.target import Floats, Spikes, Target

WITHIN, ACROSS = 0.5, 6.0  # half the span of a secant, in the spike's widths
SHARPER = 3.0  # the curvature within a spike that matters, against that across it
MOST_NUMBERS = 1 << 22  # in a table with a row for each spike; with more, a sweep would be beyond the budget
MOST_FOLLOWERS = 64
SMALLEST_COUPLING = 0.1  # a weaker correlation is not worth following


@dataclass(frozen=True)
class Couplings:
    """Each table has a row for each spike: how far others move when its coordinate moves by 1."""

    spikes: Spikes
    followers: Floats  # for each coordinate; those without a spike all move at once
    partners: Floats  # for each spike; only one of them moves


def couple_spikes(target: Target, free: NDArray[np.intp], position: Floats, frame: Frame) -> Couplings | None:
    """None if the kernel can be left to cross the spikes."""
    spikes = target.spikes
    if spikes is None or len(spikes.widths) * target.size > MOST_NUMBERS:
        return None
    spiked, narrow, wide = spikes.coordinates, WITHIN * spikes.widths, ACROSS * spikes.widths
    secants = partial(_curvatures, target, position, spiked)
    added = (secants(spikes.centers, narrow) - secants(spikes.centers, wide))[:, spiked].diagonal()
    # A coordinate in its slab stays there, since the fit may be absurd without it.
    is_in_slab = np.abs(position[spiked] - spikes.centers) > 2 * wide
    across = secants(np.where(is_in_slab, position[spiked], spikes.centers), wide)
    sds = np.zeros(target.size)
    sds[free] = np.sqrt(frame.variances)
    sds[spiked] = 0.0
    followers = _followers(target, position, across, np.abs(across[:, spiked].diagonal()), sds)
    remaining = across[:, spiked] + followers @ across.T  # the Schur complement
    own = np.abs(remaining.diagonal())
    if not (own + added > SHARPER * own).any():
        return None
    return Couplings(spikes, followers, np.nan_to_num(-remaining / own, posinf=0.0, neginf=0.0))


def _curvatures(
    target: Target, position: Floats, coordinates: NDArray[np.intp], centers: Floats, spans: Floats
) -> Floats:
    """Rows of the Hessian of -log density, by secants, with each coordinate in turn around its centre."""

    def gradients(values: Floats) -> Floats:
        points = np.tile(position, (len(coordinates), 1))
        points[np.arange(len(points)), coordinates] = values
        return evaluate.gradients(target, target.settings, points)[1]

    secants = (gradients(centers - spans) - gradients(centers + spans)) / (2 * spans[:, None])
    return np.nan_to_num(secants, posinf=0.0, neginf=0.0)


def _followers(target: Target, position: Floats, across: Floats, own: Floats, sds: Floats) -> Floats:
    """The coordinates most tied to the spiked ones, by regression. `sds` is 0 for any that cannot follow."""
    ties = np.nan_to_num(np.abs(across) * sds / np.sqrt(own)[:, None]).max(0)
    count = min(np.count_nonzero(ties > SMALLEST_COUPLING), MOST_FOLLOWERS)
    chosen = np.argsort(-ties, kind="stable")[:count]
    followers, scale = np.zeros_like(across), sds[chosen]
    rows = _curvatures(target, position, chosen, position[chosen], 0.01 * scale)
    block = rows[:, chosen] * np.outer(scale, scale)
    followers[:, chosen] = -(across[:, chosen] * scale) @ np.linalg.pinv(block, 1e-8, hermitian=True) * scale
    return followers
