"""Whether a prior's spikes are too narrow for a gradient kernel, and what should move with their coordinates.

Both come from the curvature across each spike, which is that of the data and the slab alone.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.kernels.gibbs import Gibbs
from mhdsl.sampling.kernels.spikes import SpikeGibbs
from mhdsl.sampling.metric import unit_metric
from mhdsl.sampling.plan import Block
from mhdsl.sampling.target import Floats, Indices, Spikes, Target


def spike_block(target: Target, block: Block, position: Floats) -> Block | None:
    """For those of the block's coordinates that have spikes. None if its kernel can be left to cross them."""
    spikes = target.spikes
    # With a larger table, a sweep would be beyond the budget.
    if spikes is None or len(spikes.widths) * target.size > 4 * tuning.MOST_NUMBERS:
        return None
    is_own = np.isin(spikes.coordinates, block.coordinates)
    spikes = Spikes(*(column[is_own] for column in vars(spikes).values()))
    spiked, narrow, wide = spikes.coordinates, spikes.widths / 2, 2 * tuning.SPIKE_EDGE * spikes.widths
    if not len(spiked):
        return None
    secants = partial(_curvatures, target, position, spiked)
    added = (secants(spikes.centers, narrow) - secants(spikes.centers, wide))[:, spiked].diagonal()
    # A coordinate in its slab stays there, since the fit may be absurd without it.
    is_in_slab = np.abs(position[spiked] - spikes.centers) > 2 * wide
    across = secants(np.where(is_in_slab, position[spiked], spikes.centers), wide)
    sds = np.zeros(target.size)
    sds[block.coordinates] = np.sqrt(block.metric.variances)
    sds[spiked] = 0.0
    followers = _followers(target, position, across, np.abs(across[:, spiked].diagonal()), sds)
    remaining = across[:, spiked] + followers @ across.T  # the Schur complement
    own = np.abs(remaining.diagonal())
    if not (own + added > tuning.FAR_OFF * own).any():
        return None
    sweep = replace(Gibbs.over(target, spiked, wide), followers=followers, entry=SpikeGibbs.entry)
    partners = np.nan_to_num(-remaining / own, posinf=0.0, neginf=0.0)
    kernel = SpikeGibbs(**vars(sweep), spikes=spikes, partners=partners)
    return Block(spiked, kernel, unit_metric(len(spiked)))


def _curvatures(
    target: Target, position: Floats, coordinates: Indices, centers: Floats, spans: Floats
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
    count = min(np.count_nonzero(ties > tuning.SMALLEST_COUPLING**2), 4 * tuning.MOST_FOLLOWED)
    chosen = np.argsort(-ties, kind="stable")[:count]
    followers, scale = np.zeros_like(across), sds[chosen]
    rows = _curvatures(target, position, chosen, position[chosen], 0.01 * scale)
    block = rows[:, chosen] * np.outer(scale, scale)
    followers[:, chosen] = -(across[:, chosen] * scale) @ np.linalg.pinv(block, 1e-8, hermitian=True) * scale
    return followers
