"""Finding the coordinates that are switched on and off, and giving them the jumps of `kernels.switches`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import tuning
from mhdsl.sampling.explore.conditionals import each_on, fitted, gradients_along
from mhdsl.sampling.explore.starts import finite_starts, gibbs_block
from mhdsl.sampling.kernels.gibbs import Gibbs
from mhdsl.sampling.kernels.switches import Columns, Switches
from mhdsl.sampling.metric import unit_metric
from mhdsl.sampling.plan import Block, Plan
from mhdsl.sampling.target import Floats, Indices, Target

SDS_PER_MEDIAN_DEVIATION = 1.48  # of a normal


def with_switches(plan: Plan) -> Plan:
    """The jumps take the place of other moves of their coordinates, unless the user chose the kernel."""
    target, coordinates = plan.target, plan.blocks[-1].coordinates
    if not (target.indicators or len(target.mixed)):
        return plan
    indicated = _indicated(plan, coordinates)
    spiked = _spiked(target, np.setdiff1d(np.intersect1d(coordinates, target.mixed), indicated.coordinates))
    columns = indicated.joined(spiked)
    if not 0 < len(columns.coordinates) * target.size <= tuning.MOST_FOR_SWITCHES:
        return plan
    restarted = _restarted(plan, spiked.coordinates)
    columns = _worth_jumps(fitted(restarted, columns))
    if not len(columns.coordinates):
        return plan
    plan = restarted
    moved = np.union1d(columns.coordinates, columns.indicators[columns.indicators >= 0])
    block = Block(moved, fitted(plan, columns), unit_metric(len(moved)))
    if plan.context.options.kernel == "auto":
        plan = plan.without(moved)
    for old in (each for each in plan.blocks if isinstance(each.kernel, Gibbs)):
        rest = np.setdiff1d(old.coordinates, moved)
        plan = plan.with_block(old, *([gibbs_block(target, rest)] if len(rest) else []))
    plan = replace(plan, blocks=(block, *plan.blocks), misfit=math.inf)
    note = f"Coordinates that jump between off and on: {len(columns.coordinates):,}."
    return plan.keeping(columns.coordinates[columns.indicators < 0]).noting(note)


def _indicated(plan: Plan, coordinates: Indices) -> Columns:
    """While a coordinate is off, just one indicator changes its slope."""
    target, columns = plan.target, Columns.plain(coordinates)
    proposed = {int(each) for proposal in target.proposals for each in proposal.coordinates}
    indicators = np.array(sorted(target.indicators.keys() - proposed))
    if not 0 < len(indicators) * target.size <= tuning.MOST_FOR_SWITCHES:
        return Columns.plain(coordinates[:0])
    lows = np.array([target.indicators[indicator] for indicator in indicators])
    for values in lows, lows + 1, *plan.positions[:, indicators]:
        base, others = plan.positions[0].copy(), 2 * lows + 1 - values
        base[indicators] = values
        before = gradients_along(target, base, indicators[:1], values[:1])[:, coordinates]
        after = gradients_along(target, base, indicators, others)[:, coordinates]
        is_changed = np.abs(after - before) > 1e-9 * np.abs(before)
        is_new = (is_changed.sum(0) == 1) & (columns.indicators < 0)
        which = is_changed.argmax(0)[is_new]
        columns.indicators[is_new] = indicators[which]
        columns.ons[is_new], columns.offs[is_new] = others[which], values[which]
    order = np.argsort(columns.indicators, kind="stable")
    columns = columns.only(order[columns.indicators[order] >= 0])
    firsts = columns.firsts
    # The coordinates of one indicator must be few, and on together.
    sizes, states = np.diff(firsts), np.minimum.reduceat(columns.ons, firsts[:-1])
    is_kept = np.repeat(sizes <= tuning.MOST_FOLLOWED, sizes) & (columns.ons == np.repeat(states, sizes))
    return columns.only(is_kept)._replace(widths=np.ones(is_kept.sum()))


def _spiked(target: Target, coordinates: Indices) -> Columns:
    """The starts come from the priors, so they cluster in any spike, and the rest are far and wide."""
    starts, gap = np.sort(target.starts[:, coordinates], axis=0), max(len(target.starts) // 8, 2)
    spans, each = starts[gap:] - starts[:-gap], np.arange(len(coordinates))
    centers, widths = starts[spans.argmin(0) + gap // 2, each], spans.min(0)
    for _ in range(4):  # the cluster grows to the whole spike
        is_near = np.abs(starts - centers) <= 2 * tuning.SPIKE_EDGE * widths
        centers = _medians(starts, is_near)
        widths = np.fmax(widths, SDS_PER_MEDIAN_DEVIATION * _medians(np.abs(starts - centers), is_near))
    if target.mode_starts is not None:  # some are in the slab, however small its weight
        starts = np.concatenate((starts, target.mode_starts[:, coordinates]))
    is_far = np.abs(starts - centers) > 2 * tuning.SPIKE_EDGE * widths
    reaches = _medians(np.abs(starts - centers), is_far)
    spreads = _medians(np.abs(starts - _medians(starts, is_far)), is_far)
    is_spike = (reaches > tuning.SPIKE_CONTRAST * widths) & (reaches < tuning.SPIKE_CONTRAST * spreads)
    return Columns.plain(coordinates)._replace(centers=centers, widths=widths).only(is_spike & (widths > 0))


def _medians(values: Floats, is_counted: NDArray[np.bool_]) -> Floats:
    """Of each column, or infinity if none is counted."""
    ranked, counts = np.sort(np.where(is_counted, values, np.inf), axis=0), is_counted.sum(0)
    middles: Floats = np.take_along_axis(ranked, np.array([(counts - 1) // 2, counts // 2]), 0).mean(0)
    return middles


def _worth_jumps(kernel: Switches) -> Columns:
    """Not a spike that is wider than the likelihood, nor one of a group that is no wider when it is off."""
    columns, roots = kernel.switched, np.sqrt(kernel.curvature.diagonal())
    values, axes = np.linalg.eigh(kernel.curvature / np.outer(roots, roots))
    marginal = np.sqrt(axes**2 @ (1 / np.fmax(values, tuning.TOLERANCE**2))) / roots
    count, sizes = kernel.firsts[-1], np.diff(kernel.firsts)
    is_worth = np.repeat(sizes == 1, sizes) | (columns.widths * roots[:count] > tuning.NOTABLE_STRETCH)
    return columns.only(np.where(columns.indicators < 0, columns.widths < marginal[:count], is_worth))


def _restarted(plan: Plan, spiked: Indices) -> Plan:
    """The first climb led into the spikes, and down any scale that narrows them, so it is undone."""
    if plan.context.options.initial is not None or not len(spiked):
        return plan
    positions = plan.positions.copy()
    starts = np.resize(finite_starts(plan, len(positions)), positions.shape)
    for part in plan.target.unproved_parts:
        if np.isin(part, spiked).any():
            positions[:, part] = starts[:, part]
    return replace(plan, positions=positions)


def refit_switches(plan: Plan) -> Plan:
    """To where the chains now are."""
    for block in plan.blocks:
        if isinstance(block.kernel, Switches):
            columns = block.kernel.switched
            plan = plan.with_block(block, replace(block, kernel=fitted(plan, columns)))
            # What is often cut off from the data stays non-centred, or it would pin the scale of its prior.
            shares = np.mean([columns.are_cut_off(position) for position in plan.positions], axis=0)
            plan = plan.keeping(columns.coordinates[shares >= 0.5])
    return plan


def switched_pieces(plan: Plan, part: Indices) -> tuple[Indices, list[Indices]]:
    """All that the jumps move, and with its indicator each of the part's columns that has further modes."""
    kernel = next((block.kernel for block in plan.blocks if isinstance(block.kernel, Switches)), None)
    if kernel is None:
        return part[:0], []
    target, columns = plan.target, kernel.switched
    rows, each = each_on(plan.positions[0], columns), np.arange(len(columns.coordinates))
    margins = tuning.FAR_OFF * kernel.curvature.diagonal()[each] ** -0.5 + 2 * columns.gaps
    is_odd = np.zeros(len(each), bool)
    for start in target.starts[: tuning.SEGMENTS, columns.coordinates]:
        slopes = gradients_along(target, rows, columns.coordinates, start)[each, columns.coordinates]
        is_clear = (np.abs(start - columns.anchors) > margins) & (start == columns.beside(start, margins))
        is_odd |= is_clear & (slopes * (start - columns.anchors) > 0)  # it leads away from the anchor
    odd = columns.only(is_odd & np.isin(columns.coordinates, part))
    pairs = np.column_stack((odd.coordinates, odd.indicators))
    return np.union1d(columns.coordinates, columns.indicators), [pair[pair >= 0] for pair in pairs]
