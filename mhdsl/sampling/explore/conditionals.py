"""Fitting the jumps of `kernels.switches`: Laplace's approximation along each coordinate, given the rest."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mhdsl.sampling import evaluate, tuning
from mhdsl.sampling.kernels.switches import Columns, Switches
from mhdsl.sampling.plan import Plan
from mhdsl.sampling.target import Floats, Indices, Target


def fitted(plan: Plan, columns: Columns) -> Switches:
    """Around the first chain."""
    target, position, firsts = plan.target, plan.positions[0], columns.firsts
    rows, columns = each_on(position, columns), _with_spikes_measured(target, position, columns)
    modes, sds, own = _laplace(
        target, rows, columns, rows[:, columns.coordinates].diagonal(), columns.widths / 10
    )
    columns = columns._replace(anchors=columns.beside(modes, columns.gaps))
    followers, scales = _followers(plan, columns, own * sds[:, None])
    theirs = _secants(target, position, followers, *(position[followers] + np.outer([-0.01, 0.01], scales)))
    is_concave = theirs[:, followers].diagonal() > 0
    columns = columns.joined(Columns.plain(followers[is_concave]))
    curvature = np.concatenate((own, theirs[is_concave]))[:, columns.coordinates]
    # A column that is cut off shows in no row but its own, so ties between two such need all to be on.
    off = columns.only(is_off := columns.are_cut_off(position))
    curvature = np.where(is_off, curvature.T, curvature)
    ends = off.neutrals + np.outer([-1, 1], sds[is_off[: len(sds)]])
    among = _secants(target, _all_on(position, off), off.coordinates, *ends)[:, off.coordinates]
    both = np.ix_(is_off, is_off)
    curvature[both] = np.where(off.indicators[:, None] == off.indicators, curvature[both], among)
    kernel = Switches(columns=columns, firsts=firsts, curvature=(curvature + curvature.T) / 2)
    return _with_indicators_off(target, position, rows, kernel) if columns.indicators[0] >= 0 else kernel


def gradients_along(target: Target, rows: Floats, coordinates: Indices, values: Floats) -> Floats:
    """With one coordinate changed in each row. They are NaN where the density is 0."""
    rows = np.array(np.broadcast_to(rows, (len(coordinates), target.size)))
    rows[np.arange(len(rows)), coordinates] = values
    log_densities, gradients = evaluate.gradients(target, target.settings, rows)
    return np.where(np.isfinite(log_densities)[:, None], gradients, np.nan)


def _secants(target: Target, rows: Floats, coordinates: Indices, low: Floats, high: Floats) -> Floats:
    """Rows of the curvature."""
    change = gradients_along(target, rows, coordinates, low) - gradients_along(
        target, rows, coordinates, high
    )
    return np.nan_to_num(change / (high - low)[:, None], posinf=0, neginf=0)


def _laplace(
    target: Target, rows: Floats, columns: Columns, points: Floats, widths: Floats
) -> tuple[Floats, Floats, Floats]:
    """Along each column, by secants that pass over its spike: the mode, sd and row of the curvature."""
    each, coordinates, gaps = np.arange(len(points)), columns.coordinates, columns.gaps
    for _ in range(tuning.MOST_REPEATS):
        low, high = columns.beside(points - widths, -gaps), columns.beside(points + widths, gaps)
        behind, ahead = (gradients_along(target, rows, coordinates, end) for end in (low, high))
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


def _all_on(position: Floats, columns: Columns) -> Floats:
    """With every indicator on, and as little else changed as can be."""
    position, off = position.copy(), columns.only(columns.are_cut_off(position))
    position[off.coordinates], position[off.indicators] = off.neutrals, off.ons
    return position


def each_on(position: Floats, columns: Columns) -> Floats:
    """A row for each column, in which its own indicator is on."""
    rows = np.tile(position, (len(columns.coordinates), 1))
    for k in np.flatnonzero(columns.are_cut_off(position)):
        rows[k] = _all_on(position, columns.only(columns.indicators == columns.indicators[k]))
    return rows


def _with_spikes_measured(target: Target, position: Floats, columns: Columns) -> Columns:
    """A spike's width may depend on other parameters. It pulls hardest just before the slab takes over."""
    if not len((spikes := columns.only(is_spike := columns.indicators < 0)).coordinates):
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
    own = columns.only(each := np.flatnonzero(columns.indicators >= 0))
    rows_on, rows = rows[each], rows[each]
    rows[each, own.indicators] = own.offs
    columns.centers[each], columns.widths[each], _ = _laplace(target, rows, own, own.centers, own.widths)
    # Going off changes the slope of the most tied column as a move to the neutral value would.
    roots = np.sqrt(kernel.curvature.diagonal())
    ties = np.abs(kernel.curvature[each]) / np.outer(roots[each], roots)
    ties[each, each] = ties[:, columns.are_cut_off(position)] = 0.0
    most, sizes = ties.argmax(1), np.diff(kernel.firsts)
    on, off = (gradients_along(target, base, own.coordinates, own.anchors) for base in (rows_on, rows))
    neutrals = own.anchors + (on - off)[each, columns.coordinates[most]] / kernel.curvature[each, most]
    is_known = (ties.max(1) > tuning.SMALLEST_TIE) & (np.repeat(sizes, sizes)[each] == 1)
    columns.neutrals[each] = np.where(is_known & np.isfinite(neutrals), neutrals, own.neutrals)
    return replace(kernel, columns=columns)
