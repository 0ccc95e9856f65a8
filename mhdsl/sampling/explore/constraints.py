"""Probing for what a gradient cannot see: hard constraints, and jumps in the density."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.explore.tails import follow
from mhdsl.sampling.plan import Block
from mhdsl.sampling.target import Floats, Indices, Target

HALVINGS = 30
ON_THE_WAY = 0.0, 1 / 64, 1 / 8, 1 / 2  # of a step that ends outside, to see if the density has faded first


def find_breaks(target: Target, starts: Floats, steps: Floats, depth: float) -> Floats:
    """How far along each segment the density jumps or stops being finite; NaN if it does neither.

    This bisects towards the part of the rise that the slopes do not explain. For a smooth density that
    part shrinks eightfold with each halving, and for a break it stays. One that is more than `depth`
    below the start's log density is ignored.
    """
    rows, breaks = np.arange(len(starts)), np.full(len(starts), np.nan)

    def at(places: Floats) -> Floats:
        points = starts[rows] + places[:, None] * steps[rows]
        log_densities, gradients = evaluate.gradients(target, target.settings, points)
        return np.array([places, log_densities, np.einsum("ij,ij->i", gradients, steps[rows])])

    def unexplained(low: Floats, high: Floats) -> Floats:
        error = high[1] - low[1] - (high[0] - low[0]) * (low[2] + high[2]) / 2
        return np.where(np.isfinite(high[1]), np.abs(error), np.inf)

    low, high = at(np.zeros(len(rows))), at(np.ones(len(rows)))
    lowest = low[1] - depth
    for _ in range(HALVINGS):
        is_open = (unexplained(low, high) > tuning.SMALLEST_JUMP) & (np.fmax(low[1], high[1]) > lowest[rows])
        if not is_open.any():
            return breaks
        rows, low, high = rows[is_open], low[:, is_open], high[:, is_open]
        middle = at((low[0] + high[0]) / 2)
        is_early = unexplained(low, middle) >= unexplained(middle, high)
        low, high = np.where(is_early, low, middle), np.where(is_early, middle, high)
    breaks[rows] = low[0]
    return breaks


@np.errstate(all="ignore")
def has_hard_constraints(target: Target) -> bool:
    """Whether the density drops to nothing anywhere, as opposed to fading away or overflowing."""
    count = int(np.clip(tuning.LONG_SEARCH_COST / target.cost / 2, tuning.FEWEST_STARTS, 48))
    points = np.resize(target.starts, (count, target.size))
    continuous = np.arange(target.size) < target.dimension
    widths = np.resize([0.0, 2.0, 10.0], count)[:, None]  # of boxes around 0; with none, the start itself
    boxes = widths * np.random.default_rng(0).uniform(-1, 1, points.shape)
    points = np.where(continuous & (widths > 0), boxes, points)
    log_densities = evaluate.densities(target, target.settings, points)
    finite = np.isfinite(log_densities)
    # Kernels must stay off failed arithmetic too, which `failures` reports. But a solver gives up on most
    # wild points, and is at its slowest just before it does.
    outside = points[np.isneginf(log_densities) if target.tolerance else ~finite][:4]
    if not (len(outside) and finite.any()):
        return len(outside) > 0 and not target.integers
    inside = points[np.where(finite, log_densities, -np.inf).argmax()]
    steps = np.where(continuous, outside - inside, 0.0)
    steps = steps[~np.isfinite(evaluate.densities(target, target.settings, inside + steps))]
    steps *= find_breaks(target, np.resize(inside, steps.shape), steps, 1e100)[:, None]
    steps = steps[~np.isnan(steps).any(1)]
    before, edge = follow(target, inside, steps, [0.999, 1.0]).log_densities
    return bool((before - edge < tuning.FADED).any())


def _meet_breaks(target: Target, starts: Floats, steps: Floats) -> NDArray[np.bool_]:
    """Near the mass. Further down there is none, and rounding looks like jumps."""
    is_outside = ~np.isfinite(evaluate.densities(target, target.settings, starts + steps))
    inside = np.where(is_outside[:, None], 0.0, steps)
    depth = tuning.NEGLIGIBLE_DROP + target.size
    are_met = ~np.isnan(find_breaks(target, starts, inside, depth))
    if target.has_hard_constraints and is_outside.any():
        here, *on_the_way = follow(target, starts[is_outside], steps[is_outside], ON_THE_WAY).log_densities
        are_met[is_outside] = ~(np.isfinite(on_the_way) & (on_the_way < here - depth)).any(0)
    return are_met


def is_rough(target: Target, block: Block, positions: Floats, generator: np.random.Generator) -> bool:
    """Whether the block's steps of a typical length from these positions meet a break."""
    steps = block.metric.offsets(generator.standard_normal((tuning.SEGMENTS, len(block.coordinates))))
    starts = np.resize(positions, (tuning.SEGMENTS, target.size))
    return bool(_meet_breaks(target, starts, block.offsets(steps, target.size)).any())


def rough_coordinates(target: Target, block: Block, positions: Floats) -> Indices:
    """Those of the block whose own steps do."""
    each, sds = tuning.SEGMENTS // 2, [2.5, -2.5, 6.0, -6.0]
    coordinates, broken = np.repeat(block.coordinates, each), []
    lengths = np.repeat(np.sqrt(block.metric.variances), each) * np.resize(sds, len(coordinates))
    batches = 1 + len(lengths) * target.size // tuning.MOST_NUMBERS
    for rows in np.array_split(np.arange(len(lengths)), batches):
        steps = np.zeros((len(rows), target.size))
        steps[np.arange(len(rows)), coordinates[rows]] = lengths[rows]
        broken.append(_meet_breaks(target, positions[rows // len(sds) % len(positions)], steps))
    return np.unique(coordinates[np.concatenate(broken)])
