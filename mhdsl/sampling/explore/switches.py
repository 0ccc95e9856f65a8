"""Finding the coordinates that are switched on and off, and fitting the jumps of `kernels.switches`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mhdsl.sampling import evaluate, tuning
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
    columns = _joined(indicated, spiked)
    if not 0 < len(columns.coordinates) * target.size <= tuning.MOST_FOR_SWITCHES:
        return plan
    restarted = _restarted(plan, spiked.coordinates)
    columns = _worth_jumps(_fitted(restarted, columns))
    if not len(columns.coordinates):
        return plan
    plan = restarted
    moved = np.union1d(columns.coordinates, columns.indicators[columns.indicators >= 0])
    block = Block(moved, _fitted(plan, columns), unit_metric(len(moved)))
    if plan.context.options.kernel == "auto":
        plan = plan.without(moved)
    for old in (each for each in plan.blocks if isinstance(each.kernel, Gibbs)):
        rest = np.setdiff1d(old.coordinates, moved)
        plan = plan.with_block(old, *([gibbs_block(target, rest)] if len(rest) else []))
    plan = replace(plan, blocks=(block, *plan.blocks), misfit=math.inf)
    note = f"Coordinates that jump between off and on: {len(columns.coordinates):,}."
    return plan.keeping(columns.coordinates[columns.indicators < 0]).noting(note)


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
            columns = _switched(block.kernel)
            plan = plan.with_block(block, replace(block, kernel=_fitted(plan, columns)))
            # What is often cut off from the data stays non-centred, or it would pin the scale of its prior.
            shares = np.mean([_are_cut_off(position, columns) for position in plan.positions], axis=0)
            plan = plan.keeping(columns.coordinates[shares >= 0.5])
    return plan


def _switched(kernel: Switches) -> Columns:
    return _only(kernel.columns, np.arange(kernel.firsts[-1]))


def _only(columns: Columns, chosen: Indices | NDArray[np.bool_]) -> Columns:
    return Columns._make(field[chosen] for field in columns)


def _joined(first: Columns, second: Columns) -> Columns:
    return Columns._make(map(np.concatenate, zip(first, second, strict=True)))


def _plain(coordinates: Indices) -> Columns:
    """With no indicators, and 0 for all else."""
    return Columns(coordinates, np.full(len(coordinates), -1), *np.zeros((6, len(coordinates))))


def _gradients(target: Target, rows: Floats, coordinates: Indices, values: Floats) -> Floats:
    """With one coordinate changed in each row. They are NaN where the density is 0."""
    rows = np.array(np.broadcast_to(rows, (len(coordinates), target.size)))
    rows[np.arange(len(rows)), coordinates] = values
    log_densities, gradients = evaluate.gradients(target, target.settings, rows)
    return np.where(np.isfinite(log_densities)[:, None], gradients, np.nan)


def _indicated(plan: Plan, coordinates: Indices) -> Columns:
    """While a coordinate is off, just one indicator changes its slope."""
    target, columns = plan.target, _plain(coordinates)
    proposed = {int(each) for proposal in target.proposals for each in proposal.coordinates}
    indicators = np.array(sorted(target.indicators.keys() - proposed))
    if not 0 < len(indicators) * target.size <= tuning.MOST_FOR_SWITCHES:
        return _plain(coordinates[:0])
    lows = np.array([target.indicators[indicator] for indicator in indicators])
    for values in lows, lows + 1, *plan.positions[:, indicators]:
        base, others = plan.positions[0].copy(), 2 * lows + 1 - values
        base[indicators] = values
        before = _gradients(target, base, indicators[:1], values[:1])[:, coordinates]
        after = _gradients(target, base, indicators, others)[:, coordinates]
        is_changed = np.abs(after - before) > 1e-9 * np.abs(before)
        is_new = (is_changed.sum(0) == 1) & (columns.indicators < 0)
        which = is_changed.argmax(0)[is_new]
        columns.indicators[is_new] = indicators[which]
        columns.ons[is_new], columns.offs[is_new] = others[which], values[which]
    order = np.argsort(columns.indicators, kind="stable")
    columns = _only(columns, order[columns.indicators[order] >= 0])
    firsts = _firsts(columns)
    # The coordinates of one indicator must be few, and on together.
    sizes, states = np.diff(firsts), np.minimum.reduceat(columns.ons, firsts[:-1])
    is_kept = np.repeat(sizes <= tuning.MOST_FOLLOWED, sizes) & (columns.ons == np.repeat(states, sizes))
    return _only(columns, is_kept)._replace(widths=np.ones(is_kept.sum()))


def _firsts(columns: Columns) -> Indices:
    is_first = (columns.indicators < 0) | (np.diff(columns.indicators, prepend=-1) != 0)
    return np.append(np.flatnonzero(is_first), len(is_first))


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
    return _only(_plain(coordinates)._replace(centers=centers, widths=widths), is_spike & (widths > 0))


def _medians(values: Floats, is_counted: NDArray[np.bool_]) -> Floats:
    """Of each column, or infinity if none is counted."""
    ranked, counts = np.sort(np.where(is_counted, values, np.inf), axis=0), is_counted.sum(0)
    middles: Floats = np.take_along_axis(ranked, np.array([(counts - 1) // 2, counts // 2]), 0).mean(0)
    return middles


def _worth_jumps(kernel: Switches) -> Columns:
    """Not a spike that is wider than the likelihood, nor a group that is about as wide when it is off."""
    columns, roots = _switched(kernel), np.sqrt(kernel.curvature.diagonal())
    values, axes = np.linalg.eigh(kernel.curvature / np.outer(roots, roots))
    marginal = np.sqrt(axes**2 @ (1 / np.fmax(values, tuning.TOLERANCE**2))) / roots
    count, sizes = kernel.firsts[-1], np.diff(kernel.firsts)
    contrasts = np.minimum.reduceat(columns.widths * roots[:count], kernel.firsts[:-1])
    is_worth = np.repeat((sizes == 1) | (contrasts > tuning.NOTABLE_STRETCH), sizes)
    return _only(columns, np.where(columns.indicators < 0, columns.widths < marginal[:count], is_worth))


def _laplace(
    target: Target, rows: Floats, columns: Columns, points: Floats, widths: Floats
) -> tuple[Floats, Floats, Floats]:
    """Along each column, by secants that pass over its spike: the mode, sd and row of the curvature."""
    each, coordinates, gaps = np.arange(len(points)), columns.coordinates, _gaps(columns)
    for _ in range(tuning.MOST_REPEATS):
        low, high = _beside(columns, points - widths, -gaps), _beside(columns, points + widths, gaps)
        behind, ahead = (_gradients(target, rows, coordinates, end) for end in (low, high))
        curvature = (behind - ahead) / (high - low)[:, None]
        bends = curvature[each, coordinates]
        wanted = np.where(bends > 0, bends**-0.5, np.where(bends <= 0, 2 * widths, widths / 8))
        old, widths = widths, np.clip(wanted, widths / 30, widths * 30)
        steps = np.nan_to_num((behind[each, coordinates] - bends * (points - low)) * widths)
        points = points + widths * np.clip(steps, -tuning.FAR_OFF, tuning.FAR_OFF)
        if np.abs(np.log(widths / old)).max(initial=0) < 0.3 and np.abs(steps).max(initial=0) < 1:
            break
    curvature = np.nan_to_num(curvature, posinf=0, neginf=0)
    curvature[each, coordinates] = np.where(bends > 0, bends, widths**-2)
    return points, widths, curvature


def _gaps(columns: Columns) -> Floats:
    """How far from its centre a spike still shapes the density."""
    return np.where(columns.indicators < 0, 2 * tuning.SPIKE_EDGE * columns.widths, 0.0)


def _beside(columns: Columns, points: Floats, gaps: Floats) -> Floats:
    return np.where(np.abs(points - columns.centers) < np.abs(gaps), columns.centers + gaps, points)


def _all_on(position: Floats, columns: Columns) -> Floats:
    """With every indicator on, and as little else changed as can be."""
    position, off = position.copy(), _only(columns, _are_cut_off(position, columns))
    position[off.coordinates], position[off.indicators] = off.neutrals, off.ons
    return position


def _are_cut_off(position: Floats, columns: Columns) -> NDArray[np.bool_]:
    return np.asarray((columns.indicators >= 0) & (position[columns.indicators] != columns.ons))


def _each_on(position: Floats, columns: Columns) -> Floats:
    """A row for each column, in which its own indicator is on."""
    rows = np.tile(position, (len(columns.coordinates), 1))
    for k in np.flatnonzero(_are_cut_off(position, columns)):
        rows[k] = _all_on(position, _only(columns, columns.indicators == columns.indicators[k]))
    return rows


def _secants(target: Target, rows: Floats, coordinates: Indices, low: Floats, high: Floats) -> Floats:
    """Rows of the curvature."""
    change = _gradients(target, rows, coordinates, low) - _gradients(target, rows, coordinates, high)
    return np.nan_to_num(change / (high - low)[:, None], posinf=0, neginf=0)


def _fitted(plan: Plan, columns: Columns) -> Switches:
    """Around the first chain."""
    target, position, firsts = plan.target, plan.positions[0], _firsts(columns)
    rows, columns = _each_on(position, columns), _with_spikes_measured(target, position, columns)
    modes, sds, own = _laplace(
        target, rows, columns, rows[:, columns.coordinates].diagonal(), columns.widths / 10
    )
    columns = columns._replace(anchors=_beside(columns, modes, _gaps(columns)))
    followers, scales = _followers(plan, columns, own * sds[:, None])
    theirs = _secants(target, position, followers, *(position[followers] + np.outer([-0.01, 0.01], scales)))
    is_concave = theirs[:, followers].diagonal() > 0
    columns = _joined(columns, _plain(followers[is_concave]))
    curvature = np.concatenate((own, theirs[is_concave]))[:, columns.coordinates]
    # A column that is cut off shows in no row but its own, so ties between two such need all to be on.
    off = _only(columns, is_off := _are_cut_off(position, columns))
    curvature = np.where(is_off, curvature.T, curvature)
    ends = off.neutrals + np.outer([-1, 1], sds[is_off[: len(sds)]])
    among = _secants(target, _all_on(position, off), off.coordinates, *ends)[:, off.coordinates]
    both = np.ix_(is_off, is_off)
    curvature[both] = np.where(off.indicators[:, None] == off.indicators, curvature[both], among)
    kernel = Switches(columns=columns, firsts=firsts, curvature=(curvature + curvature.T) / 2)
    return _with_indicators_off(target, position, rows, kernel) if columns.indicators[0] >= 0 else kernel


def _with_spikes_measured(target: Target, position: Floats, columns: Columns) -> Columns:
    """A spike's width may depend on other parameters. It pulls hardest just before the slab takes over."""
    if not len((spikes := _only(columns, is_spike := columns.indicators < 0)).coordinates):
        return columns
    coordinates, spans = spikes.coordinates, np.outer(2.0 ** np.arange(-3, 6), spikes.widths)
    secants = (_secants(target, position, coordinates, spikes.centers - s, spikes.centers + s) for s in spans)
    bends = np.array([rows[:, coordinates].diagonal() for rows in secants])
    excess, each = (bends[:-1] - bends[1:]) * spans[:-1] ** 2, np.arange(len(coordinates))  # 0 for a normal
    widths = columns.widths.copy()
    widths[is_spike] = np.where(excess.max(0) > 1, spans[excess.argmax(0), each] / 2, spikes.widths)
    return columns._replace(widths=widths)


def _followers(plan: Plan, columns: Columns, pulls: Floats) -> tuple[Indices, Floats]:
    """The other coordinates whose slopes a step of one sd in some column changes most, and their sds."""
    sds = np.zeros(plan.target.size)
    for block in plan.joint_blocks:
        sds[block.columns] = np.sqrt(block.metric.variances)
    sds[columns.coordinates] = 0.0
    ties = np.abs(pulls * sds).max(0)
    count = min(np.count_nonzero(ties > tuning.SMALLEST_TIE), 4 * tuning.MOST_FOLLOWED)
    chosen = np.argsort(-ties, kind="stable")[:count]
    return chosen, sds[chosen]


def _with_indicators_off(target: Target, position: Floats, rows: Floats, kernel: Switches) -> Switches:
    """Fit the centres, widths and neutral values of the columns that have indicators, which come first."""
    columns = Columns._make(field.copy() for field in kernel.columns)
    own = _only(columns, each := np.flatnonzero(columns.indicators >= 0))
    rows_on, rows = rows[each], rows[each]
    rows[each, own.indicators] = own.offs
    columns.centers[each], columns.widths[each], _ = _laplace(target, rows, own, own.centers, own.widths)
    # Going off changes the slope of the most tied column as a move to the neutral value would.
    roots = np.sqrt(kernel.curvature.diagonal())
    ties = np.abs(kernel.curvature[each]) / np.outer(roots[each], roots)
    ties[each, each] = ties[:, _are_cut_off(position, columns)] = 0.0
    most, sizes = ties.argmax(1), np.diff(kernel.firsts)
    on, off = (_gradients(target, base, own.coordinates, own.anchors) for base in (rows_on, rows))
    neutrals = own.anchors + (on - off)[each, columns.coordinates[most]] / kernel.curvature[each, most]
    is_known = (ties.max(1) > tuning.SMALLEST_TIE) & (np.repeat(sizes, sizes)[each] == 1)
    columns.neutrals[each] = np.where(is_known & np.isfinite(neutrals), neutrals, own.neutrals)
    return replace(kernel, columns=columns)


def switched_pieces(plan: Plan, part: Indices) -> tuple[Indices, list[Indices]]:
    """The part's switched coordinates, and with its indicator each one that has more modes than two."""
    kernel = next((block.kernel for block in plan.blocks if isinstance(block.kernel, Switches)), None)
    if kernel is None:
        return part[:0], []
    target, columns = plan.target, _switched(kernel)
    rows, each = _each_on(plan.positions[0], columns), np.arange(len(columns.coordinates))
    margins = tuning.FAR_OFF * kernel.curvature.diagonal()[each] ** -0.5 + 2 * _gaps(columns)
    is_odd = np.zeros(len(each), bool)
    for start in target.starts[: tuning.SEGMENTS, columns.coordinates]:
        slopes = _gradients(target, rows, columns.coordinates, start)[each, columns.coordinates]
        is_clear = (np.abs(start - columns.anchors) > margins) & (start == _beside(columns, start, margins))
        is_odd |= is_clear & (slopes * (start - columns.anchors) > 0)  # it leads away from the anchor
    pairs = np.column_stack((columns.coordinates, columns.indicators))[
        is_odd & np.isin(columns.coordinates, part)
    ]
    return columns.coordinates, [pair[pair >= 0] for pair in pairs]
